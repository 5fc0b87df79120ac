//! The webhook for Jobs, Deployments and the like. It writes into a pod template who submitted it, and
//! says at once if the pods would be refused.
//!
//! A Job's pods are created by a controller, so the API server cannot say whose they are. Whoever
//! last changed the template is, and no template reaches a controller without passing here.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::lookups::{administers_nodes, await_watch, catch_up};
use super::review::{Approval, Decision, Denial, Request};
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::grammar::{Invalid, listed};
use crate::operator::Operator;
use crate::rules::admit::{self, Missing, Refused};
use crate::rules::pod_keys::PodKeys;
use crate::rules::victims;

pub async fn review(operator: &Operator, request: &Request<'_>) -> Decision {
    if request.user_info.acts_for_others() {
        return Ok(Approval::default());
    }
    let path =
        if request.kind.kind == "CronJob" { "/spec/jobTemplate/spec/template" } else { "/spec/template" };
    let field = path[1..].replace('/', ".");
    let original: Value = request.object()?;
    let mut object = original.clone();
    let Some(template) = object.pointer_mut(path).filter(|template| template.is_object()) else {
        return Ok(Approval::default());
    };
    let old = request.old_object::<Value>()?.and_then(|old| old.pointer(path).cloned());
    catch_up(operator, request).await;
    note_submitter(operator, request, template, old.clone())
        .map_err(|cause| Invalid::new(format!("{field}.metadata"), cause))?;
    if request.kind.kind == "DaemonSet" {
        vouch(operator, request, template).await?;
    }
    let mut warnings = Vec::from_iter(misplaced_keys(&original, template, &field));
    match try_template(operator, request, template).await? {
        Ok(more) => warnings.extend(more),
        Err(Refused { invalid, missing }) => {
            let message = format!("its pods would be refused: {invalid}");
            // An edit that leaves the cause as it was, such as a new image, is let through.
            let is_as_before = match &old {
                Some(old) => {
                    try_template(operator, request, old).await?.is_err_and(|before| before.invalid == invalid)
                }
                None => false,
            };
            if matches!(missing, None | Some(Missing::Edit)) && !is_as_before && !is_held_back(&original) {
                return Err(Denial::Refused(format!("{field}: {message}")));
            }
            if missing != Some(Missing::DefaultRequests) {
                warnings.push(message);
            } else {
                warnings.push(format!("unless a LimitRange adds to them, {message}"));
            }
        }
    }
    Ok(Approval { warnings, ..Approval::changing(&original, &object) })
}

fn note_submitter(
    operator: &Operator,
    request: &Request,
    template: &mut Value,
    mut old: Option<Value>,
) -> Result<(), String> {
    take_annotation(template, keys::SUBMITTER);
    let old = old.as_mut().map(|old| (take_annotation(old, keys::SUBMITTER), old));
    let submitter = match old {
        // What a Job runs cannot change, so it stays its creator's when Kueue or the like edits it.
        Some((submitter, old)) if runs_the_same(old, template) || request.kind.kind == "Job" => submitter,
        _ => {
            let metadata: Option<ObjectMeta> =
                serde_json::from_value(template["metadata"].clone()).map_err(|error| error.to_string())?;
            let user_keys =
                PodKeys::parse(&metadata.unwrap_or_default()).map_err(|invalid| invalid.to_string())?;
            let is_wanted =
                user_keys.reservation.is_some() || operator.lock().cluster.attracts_by_submitter();
            is_wanted.then(|| request.user_info.to_annotation().into())
        }
    };
    if let Some(submitter) = submitter {
        json_patch::merge(template, &json!({"metadata": {"annotations": {keys::SUBMITTER: submitter}}}));
    }
    Ok(())
}

/// Anyone can make a DaemonSet that names a system-critical class. Only an administrator's may displace an owner.
async fn vouch(operator: &Operator, request: &Request<'_>, template: &mut Value) -> Result<(), Denial> {
    take_annotation(template, keys::VOUCHED);
    let class = template["spec"]["priorityClassName"].as_str().unwrap_or_default();
    if victims::CRITICAL_CLASSES.contains(&class) && administers_nodes(operator, request).await? {
        let signature = operator.peers.sign(&victims::vouched_text(&request.namespace, &request.name));
        json_patch::merge(template, &json!({"metadata": {"annotations": {keys::VOUCHED: signature}}}));
    }
    Ok(())
}

async fn try_template(
    operator: &Operator,
    request: &Request<'_>,
    template: &Value,
) -> Result<Result<Vec<String>, Refused>, Denial> {
    // The API server will say what is wrong with a template that is no pod.
    let Ok(pod) = serde_json::from_value::<PodObject>(template.clone()) else { return Ok(Ok(Vec::new())) };
    let attempt = || {
        let state = operator.lock();
        admit::try_template(&state.cluster, &request.kind.kind, &request.namespace, &pod, state.now)
    };
    match attempt() {
        Err(Refused { missing: Some(missing), .. }) => await_watch(operator, &missing).await?,
        outcome => return Ok(outcome),
    }
    Ok(attempt())
}

/// Whether it makes no pods for now, or another controller may change them or run them elsewhere.
fn is_held_back(workload: &Value) -> bool {
    let job = &workload["spec"]["jobTemplate"]["spec"];
    [&workload["spec"], job].iter().any(|spec| {
        spec["suspend"] == true
            || spec["paused"] == true
            || spec["replicas"] == 0
            || spec["managedBy"].as_str().is_some_and(|manager| manager != "kubernetes.io/job-controller")
    })
}

/// A workload's own metadata does not reach its pods.
fn misplaced_keys(workload: &Value, template: &Value, field: &str) -> Option<String> {
    let has = |object: &Value, key: &str| {
        let lists = ["annotations", "labels"].iter().filter_map(|list| object["metadata"][list].as_object());
        lists.flat_map(|list| list.keys()).any(|given| given.eq_ignore_ascii_case(key))
    };
    let misplaced: Vec<_> = keys::SET_BY_USER
        .iter()
        .filter(|key| {
            (has(workload, key) || has(&workload["spec"]["jobTemplate"], key)) && !has(template, key)
        })
        .collect();
    (!misplaced.is_empty()).then(|| {
        format!("{} has no effect where it is; put it in {field}.metadata.annotations", listed(misplaced))
    })
}

/// Leaves the template as if it had never had it.
fn take_annotation(template: &mut Value, key: &str) -> Option<Value> {
    let metadata = template.get_mut("metadata")?.as_object_mut()?;
    let annotations = metadata.get_mut("annotations")?.as_object_mut()?;
    let value = annotations.remove(key);
    if annotations.is_empty() {
        metadata.remove("annotations");
    }
    value
}

/// `kubectl rollout restart` changes the template, but not what it runs.
fn runs_the_same(old: &Value, new: &Value) -> bool {
    let [old, new] = [old, new].map(|template| {
        let mut template = template.clone();
        take_annotation(&mut template, keys::VOUCHED);
        take_annotation(&mut template, "kubectl.kubernetes.io/restartedAt");
        template
    });
    old == new
}
