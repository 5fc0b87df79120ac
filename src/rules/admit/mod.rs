//! Edits a new pod: turns its keys into real requests, adds what policies demand, picks its
//! tiers and sends it to our scheduler.
//!
//! Every step raises the pod to a target rather than adding to it, and what we wrote before is
//! discarded first. So a second pass, or a copy of an admitted pod, gains nothing twice.

mod draft;
mod gres;
mod tiers;

use std::sync::Arc;

use self::draft::Draft;
use super::Cluster;
use super::access::Submitter;
use super::catalog::show_tres;
use super::cluster::Entry;
use super::fit::{Applicant, Placement};
use super::node::Node;
use super::pod::{self, Pod};
use super::pod_keys::PodKeys;
use super::refusal::Refusal;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::grammar::time::{Seconds, Time};
use crate::grammar::{Invalid, Name, duration, listed, quoted};

/// A reservation is about to be booked for so long after it is made.
const FRESH: Seconds = 60;

pub struct Request<'a> {
    pub user: &'a Submitter,
    /// The API server is calling again for a pod that we have just edited.
    pub second_pass: bool,
    pub now: Time,
}

#[derive(Debug, Default)]
pub struct Admitted {
    /// What was changed and by which rule.
    pub changes: Vec<String>,
    /// The pod must be stamped, to find its tier promise or to keep it governed.
    pub needs_stamp: bool,
    pub picked_tier: bool,
}

/// What the pod refers to, and a watch may not have shown yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Missing {
    Namespace(Name),
    Reservation(Name),
    Gres,
}

#[derive(Debug)]
pub struct Refused {
    pub invalid: Invalid,
    pub missing: Option<Missing>,
}

impl From<Invalid> for Refused {
    fn from(invalid: Invalid) -> Self {
        Self { invalid, missing: None }
    }
}

impl Missing {
    fn because(self, invalid: Invalid) -> Refused {
        Refused { invalid, missing: Some(self) }
    }
}

pub fn admit(cluster: &Cluster, object: &mut PodObject, request: &Request) -> Result<Admitted, Refused> {
    let namespace = Name::from(object.metadata.namespace.as_deref().unwrap_or_default());
    // A kubelet runs its static pods whatever becomes of their mirrors.
    let is_mirror =
        object.annotation(pod::MIRROR).is_some() && request.user.username.starts_with("system:node:");
    if cluster.settings.exempts(&namespace) || is_mirror {
        return Ok(Admitted::default());
    }
    let user_keys = PodKeys::parse(&object.metadata)?;
    let mut draft = Draft::new(cluster, object, &user_keys, request)?;
    tiers::take_back(&mut draft);
    let is_daemon =
        draft.object.controller_kind() == Some("DaemonSet") && request.user.is_controller(&["daemon-set"]);
    if is_daemon && user_keys == PodKeys::default() && !cluster.asks_for_gres(&draft.amounts()) {
        return Ok(Admitted::default());
    }
    if !cluster.policies.is_empty() && !cluster.namespaces.contains_key(&namespace) {
        let invalid =
            Invalid::new("metadata.namespace", format!("there is no namespace {}", quoted(&namespace)));
        return Err(Missing::Namespace(namespace).because(invalid));
    }
    identify(&mut draft, &user_keys, request.user);
    if let Some(name) = &user_keys.reservation {
        join(&mut draft, name)?;
    }
    limit_time(&mut draft, user_keys.time);
    gres::add_listed(&mut draft, &user_keys.gres)?;
    let is_selected = gres::add_minimums(&mut draft)?;
    let picked_tier = tiers::pick(&mut draft)?;

    let pod = Arc::new(draft.pod());
    let concerns_us = is_selected || user_keys != PodKeys::default() || cluster.asks_for_gres(&pod.amounts);
    if let Some(node) = draft.object.node().map(Name::from) {
        let placement = place_directly(cluster, &pod, &node, request.now)?;
        if let Some(site) = cluster.site(&node).filter(|site| concerns_us || !site.holds().is_empty()) {
            for (key, value) in placement_annotations(cluster, &pod, &site.node, &placement) {
                draft.object.annotate(key, value);
            }
        }
    } else if concerns_us || could_meet_a_hold(cluster, &pod, request.now) {
        adopt(&mut draft);
    }
    let changes = draft.finish();
    let needs_stamp = picked_tier || !changes.is_empty() || pod::is_per_node(object);
    Ok(Admitted { changes, needs_stamp, picked_tier })
}

/// Records who submitted the pod, if a reservation could want to know.
fn identify(draft: &mut Draft, user_keys: &PodKeys, user: &Submitter) {
    let submitter = if user.acts_for_others() {
        draft.earlier(keys::SUBMITTER).map(str::to_owned)
    } else {
        (user_keys.reservation.is_some() || draft.cluster.attracts_by_submitter())
            .then(|| user.to_annotation())
    };
    if let Some(submitter) = submitter {
        draft.object.annotate(keys::SUBMITTER, submitter);
    }
}

fn join(draft: &mut Draft, name: &Name) -> Result<(), Refused> {
    let (cluster, now, pod) = (draft.cluster, draft.now, draft.pod());
    let refuse = |cause: String| {
        let is_open = |entry: &&Entry| {
            entry.reservation.access.objection(&pod).is_none() && entry.next_window(now).is_some()
        };
        let open = listed(cluster.reservations().filter(is_open).map(|entry| &entry.reservation.name));
        Invalid::new(keys::RESERVATION, format!("{cause}; reservations open to this pod: {open}"))
    };
    let Some(entry) = cluster.reservation(name) else {
        return Err(Missing::Reservation(name.clone())
            .because(refuse(format!("there is no reservation {}", quoted(name)))));
    };
    if let Some(objection) = entry.reservation.access.objection(&pod) {
        return Err(refuse(format!("access denied to reservation {name}: {objection}")).into());
    }
    if entry.reservation.lets_go() {
        draft.object.annotate(keys::NO_HOLD, "true");
    } else if entry.next_window(now).is_none() {
        return Err(refuse(format!("reservation {name} has ended")).into());
    }
    Ok(())
}

/// Of two time limits, the shorter wins.
fn limit_time(draft: &mut Draft, limit: Option<Seconds>) {
    let Some(limit) = limit.map(|limit| limit.min(i32::MAX.into())) else { return };
    if draft.object.spec.active_deadline_seconds.is_none_or(|own| own > limit) {
        draft.object.spec.active_deadline_seconds = Some(limit);
        draft.note(format!(
            "set activeDeadlineSeconds to {limit} ({}: {})",
            keys::TIME,
            duration::show(limit)
        ));
    }
}

/// A pod that names its node meets no scheduler, so it cannot wait.
fn place_directly(cluster: &Cluster, pod: &Arc<Pod>, node: &Name, now: Time) -> Result<Placement, Invalid> {
    let refuse =
        |refusal: Refusal| Invalid::new("spec.nodeName", format!("the pod may not run on {node}: {refusal}"));
    Applicant::new(cluster, pod, now).and_then(|applicant| applicant.fit_named(node)).map_err(refuse)
}

/// What a pod is told when it gets its node.
pub fn placement_annotations(
    cluster: &Cluster,
    pod: &Pod,
    node: &Node,
    placement: &Placement,
) -> Vec<(String, String)> {
    let held = cluster.catalog.name_amounts(&pod.amounts, node);
    let mut annotations =
        vec![(keys::ALLOC_TRES.to_owned(), show_tres(held.iter().map(|(tres, amount)| (tres, *amount))))];
    annotations
        .extend(placement.inside.iter().map(|name| (keys::IN_RESERVATION.to_owned(), name.to_string())));
    annotations
}

fn could_meet_a_hold(cluster: &Cluster, pod: &Pod, now: Time) -> bool {
    cluster.held_sites().any(|site| pod.wishes().affinity.selects(&site.node))
        || cluster
            .reservations()
            .any(|entry| entry.booking.is_none() && now < entry.reservation.created + FRESH)
}

fn adopt(draft: &mut Draft) {
    let settings = &draft.cluster.settings;
    let scheduler = &mut draft.object.spec.scheduler_name;
    let may_adopt = |name: &str| {
        name == "default-scheduler" || settings.adopt_schedulers.iter().any(|listed| listed == name)
    };
    if scheduler.as_deref().is_none_or(may_adopt) {
        *scheduler = Some(settings.scheduler.to_string());
    }
}
