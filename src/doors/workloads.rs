//! Writes into a workload's pod template who submitted it.
//!
//! A Job's pods are created by a controller, so the API server cannot say whose they are. Whoever
//! last changed the template is, and no template reaches a controller without passing here.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::review::{Approval, Decision, Request};
use crate::api::keys;
use crate::grammar::Invalid;
use crate::operator::Operator;
use crate::rules::pod_keys::PodKeys;

pub fn review(operator: &Operator, request: &Request) -> Decision {
    if request.user_info.acts_for_others() {
        return Ok(Approval::default());
    }
    let path =
        if request.kind.kind == "CronJob" { "/spec/jobTemplate/spec/template" } else { "/spec/template" };
    let original: Value = request.object()?;
    let mut object = original.clone();
    let Some(template) = object.pointer_mut(path).filter(|template| template.is_object()) else {
        return Ok(Approval::default());
    };
    take_annotation(template, keys::SUBMITTER);
    let mut old: Option<Value> = request.old_object()?;
    let old = old
        .as_mut()
        .and_then(|old| old.pointer_mut(path))
        .map(|old| (take_annotation(old, keys::SUBMITTER), old));
    let submitter = match old {
        // What a Job runs cannot change, so it stays its creator's when Kueue or the like edits it.
        Some((submitter, old)) if runs_the_same(old, template) || request.kind.kind == "Job" => submitter,
        _ => {
            let field = format!("{}.metadata", &path.replace('/', ".")[1..]);
            let metadata: Option<ObjectMeta> = serde_json::from_value(template["metadata"].clone())
                .map_err(|error| Invalid::new(&field, error.to_string()))?;
            // A bad key would otherwise show only as a controller's failure to create pods.
            let user_keys = PodKeys::parse(&metadata.unwrap_or_default())
                .map_err(|invalid| Invalid::new(&field, invalid.to_string()))?;
            let is_wanted =
                user_keys.reservation.is_some() || operator.lock().cluster.attracts_by_submitter();
            is_wanted.then(|| request.user_info.to_annotation().into())
        }
    };
    if let Some(submitter) = submitter {
        json_patch::merge(template, &json!({"metadata": {"annotations": {keys::SUBMITTER: submitter}}}));
    }
    Ok(Approval::changing(&original, &object))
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
        take_annotation(&mut template, "kubectl.kubernetes.io/restartedAt");
        template
    });
    old == new
}
