//! The webhook for Jobs, Deployments and the like. It writes into a pod template who submitted it, and says
//! at once if the pods would be refused.
//!
//! A Job's pods are created by a controller, so the API server cannot say which user they belong to. We take
//! that to be whoever last changed the template. No template reaches a controller without passing here.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::lookups::{administers_nodes, await_claims, await_watch, catch_up};
use super::review::{Approval, Decision, Request};
use crate::admission::named_user;
use crate::admission::request::{Missing, Pass, Refused};
use crate::admission::template;
use crate::admission::workload::{
    WOULD_BE_REFUSED, incomplete_gang, is_held_back, misplaced_keys, runs_the_same, surge, take_annotation,
};
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::cache::denial::Denial;
use crate::model::cluster::Cluster;
use crate::model::pod::user_keys::PodKeys;
use crate::parse::Invalid;
use crate::runtime::context::Context;
use crate::scheduling::victims;

pub async fn review(ctx: &Context, request: &Request<'_>) -> Decision {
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
    catch_up(ctx, request).await;
    note_submitter(ctx, request, template, old.clone())
        .map_err(|cause| Invalid::new(format!("{field}.metadata"), cause))?;
    // An edit that leaves the template alone, such as a new annotation on the DaemonSet, keeps its signature.
    if request.kind.kind == "DaemonSet" && old.as_ref() != original.pointer(path) {
        vouch(ctx, request, template).await?;
    }
    let mut warnings = Vec::new();
    warnings.extend(misplaced_keys(&original, template, &field));
    warnings.extend(incomplete_gang(&request.kind.kind, &original, template));
    match try_template(ctx, request, template, surge(&original)).await? {
        Ok(more) => warnings.extend(more),
        Err(Refused { invalid, missing }) => {
            let message = format!("{WOULD_BE_REFUSED}{invalid}");
            // An edit is let through if the old template was refused for the same reason, as when only
            // the image changes.
            let is_as_before = is_refused_for(ctx, request, old.as_ref(), &invalid).await?;
            // An object that is only missing may be created before the pods are.
            let is_certain = matches!(missing, None | Some(Missing::Edit));
            if is_certain && !is_as_before && !is_held_back(&original) {
                return Err(Denial::Refused(format!("{field}: {message}")));
            }
            if missing == Some(Missing::DefaultRequests) {
                warnings.push(format!("unless a LimitRange adds to them, {message}"));
            } else {
                warnings.push(message);
            }
        }
    }
    Ok(Approval { warnings, ..Approval::changing(&original, &object) })
}

/// Whether there is a template, and its pods would be refused for this very reason.
async fn is_refused_for(
    ctx: &Context,
    request: &Request<'_>,
    template: Option<&Value>,
    reason: &Invalid,
) -> Result<bool, Denial> {
    let Some(template) = template else { return Ok(false) };
    let outcome = try_template(ctx, request, template, None).await?;
    Ok(outcome.is_err_and(|refused| refused.invalid == *reason))
}

/// Sets the template's submitter, whatever the request itself wrote there. If the template runs the same as the `old`
/// template, the old submitter stays.
fn note_submitter(
    ctx: &Context,
    request: &Request,
    template: &mut Value,
    mut old: Option<Value>,
) -> Result<(), String> {
    take_annotation(template, keys::SUBMITTER);
    let old_submitter = old.as_mut().and_then(|old| take_annotation(old, keys::SUBMITTER));
    let pod: PodObject = serde_json::from_value(template.clone()).unwrap_or_default();
    let cache = ctx.lock();
    let cluster = cache.cluster();
    // What a Job runs cannot change, so its creator stays the submitter when Kueue or the like edits it. But an
    // editor may not name another user in a hub's name.
    let keeps_submitter = old.as_ref().is_some_and(|old| {
        runs_the_same(old, template) || (request.kind.kind == "Job" && names_same_users(cluster, old, &pod))
    });
    let submitter = if keeps_submitter {
        old_submitter
    } else if needs_submitter(cluster, request, template, &pod)? {
        Some(request.user_info.to_annotation().into())
    } else {
        None
    };
    if let Some(submitter) = submitter {
        json_patch::merge(template, &json!({"metadata": {"annotations": {keys::SUBMITTER: submitter}}}));
    }
    Ok(())
}

/// Whether both templates name the same user in the key of each hub, as the policies' `userFrom` lists them.
fn names_same_users(cluster: &Cluster, old: &Value, new: &PodObject) -> bool {
    let mut hubs = cluster.policies().flat_map(|policy| &policy.pods).flat_map(|rules| &rules.user_from);
    let old: ObjectMeta = serde_json::from_value(old["metadata"].clone()).unwrap_or_default();
    hubs.all(|hub| named_user(&old, &hub.key) == named_user(&new.metadata, &hub.key))
}

/// Whether any rule could depend on who submitted the template. An error says what is wrong with its metadata.
fn needs_submitter(
    cluster: &Cluster,
    request: &Request,
    template: &Value,
    pod: &PodObject,
) -> Result<bool, String> {
    let metadata: Option<ObjectMeta> =
        serde_json::from_value(template["metadata"].clone()).map_err(|error| error.to_string())?;
    let user_keys = PodKeys::parse(&metadata.unwrap_or_default()).map_err(|invalid| invalid.to_string())?;
    Ok(user_keys.reservation.is_some()
        || cluster.attracts_by_submitter()
        || template::is_counted(cluster, &request.kind.kind, &request.namespace, pod))
}

/// Signs the template of a system-critical DaemonSet if its author administers nodes. Anyone can name a
/// system-critical priority class, so only pods with this signature may displace a reservation's owner.
async fn vouch(ctx: &Context, request: &Request<'_>, template: &mut Value) -> Result<(), Denial> {
    take_annotation(template, keys::VOUCHED);
    let class = template["spec"]["priorityClassName"].as_str().unwrap_or_default();
    if victims::CRITICAL_CLASSES.contains(&class) && administers_nodes(ctx, request).await? {
        let signature = ctx.peers.sign(&victims::vouched_text(&request.namespace, &request.name));
        json_patch::merge(template, &json!({"metadata": {"annotations": {keys::VOUCHED: signature}}}));
    }
    Ok(())
}

/// The warnings that the template's pods would get, or why they would be refused. The outer error says that we could
/// not find out.
async fn try_template(
    ctx: &Context,
    request: &Request<'_>,
    template: &Value,
    surge: Option<usize>,
) -> Result<Result<Vec<String>, Refused>, Denial> {
    // If the template is not a valid pod, the API server's own validation will say why.
    let Ok(pod) = serde_json::from_value::<PodObject>(template.clone()) else { return Ok(Ok(Vec::new())) };
    await_claims(ctx, &request.namespace, &pod).await?;
    let attempt = || {
        let cache = ctx.lock();
        template::try_template(
            cache.cluster(),
            &request.kind.kind,
            &request.namespace,
            &pod,
            surge,
            &cache.admission_request(&request.user_info, Pass::First),
        )
    };
    let outcome = attempt();
    if let Err(Refused { missing: Some(missing), .. }) = &outcome {
        await_watch(ctx, missing).await?;
        return Ok(attempt());
    }
    Ok(outcome)
}
