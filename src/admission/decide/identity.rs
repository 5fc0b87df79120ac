//! Records who submitted a pod, and which user it belongs to.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::admission::draft::Draft;
use crate::api::keys;
use crate::model::pod::account::MAX_USER;
use crate::model::pod::submitter::Submitter;
use crate::parse::{Invalid, Name};

/// Records the pod's submitter if a reservation could want to know, and its user if a policy counts the pod.
pub fn identify(draft: &mut Draft) -> Result<(), Invalid> {
    let creator = draft.request.user;
    let inherited = draft.earlier(keys::SUBMITTER).and_then(Submitter::from_annotation);
    let submitter = if creator.acts_for_others() { inherited.as_ref() } else { Some(creator) };
    let Some(submitter) = submitter else { return Ok(()) };
    if creator.acts_for_others()
        || draft.user_keys.reservation.is_some()
        || draft.cluster.attracts_by_submitter()
    {
        let annotation = submitter.to_annotation();
        draft.pod_mut().constraints_mut().submitter = Submitter::from_annotation(&annotation).map(Box::new);
        draft.annotate(keys::SUBMITTER, annotation);
    }
    let Some(user) = user_to_count(draft, submitter).map(Name::from) else { return Ok(()) };
    if user.len() > MAX_USER {
        let cause = format!("the name of the pod's user has more than {MAX_USER} bytes");
        return Err(Invalid::new(keys::USER, cause));
    }
    draft.annotate(keys::USER, user.as_str());
    draft.pod_mut().user = user;
    Ok(())
}

/// The user whose pod it is, if a policy has limits for it. A hub, such as JupyterHub, makes pods for others and
/// names the user on each. A pod on which it names nobody is the hub's own.
fn user_to_count<'a>(draft: &'a Draft, submitter: &'a Submitter) -> Option<&'a str> {
    let rules: Vec<_> = draft.cluster.policies_for(&draft.pod).map(|(_, rules)| rules).collect();
    if rules.iter().all(|rules| rules.limits.is_none()) {
        return None;
    }
    let hubs = rules.iter().flat_map(|rules| &rules.user_from);
    let hubs: Vec<_> = hubs.filter(|hub| hub.set_by.contains(&submitter.username)).collect();
    if hubs.is_empty() {
        return submitter.person().map(Name::as_str);
    }
    let named = hubs.iter().find_map(|hub| named_user(&draft.object().metadata, &hub.key));
    Some(named.unwrap_or(&submitter.username))
}

/// The user that a hub's annotation or label names.
pub fn named_user<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    let values = metadata.annotations.iter().chain(&metadata.labels).filter_map(|values| values.get(key));
    values.map(|user| user.trim()).find(|user| !user.is_empty())
}
