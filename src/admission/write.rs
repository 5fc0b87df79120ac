//! The last stage of admission: puts on the pod what was decided.

use super::claims;
use super::decide::Decision;
use super::decide::routing::{self, Route};
use super::draft::{Draft, NOTE_SEPARATOR};
use super::request::{Admitted, Via};
use crate::api::keys;
use crate::api::objects::{Gate, PodObject};
use crate::model::pod::is_per_node;
use crate::model::pod::pairs::show_pairs;
use crate::model::tres_list::TresList;
use crate::scheduling::why::Reason;

pub fn write(mut draft: Draft, decision: Decision) -> Admitted {
    annotate_from_record(&mut draft);
    let Draft { cluster, request, .. } = draft;
    let pod = draft.pod.clone();
    let (object, edits) = draft.into_parts();

    for (key, value) in edits.annotations {
        object.annotate(key, value);
    }
    if !edits.notes.is_empty() {
        object.annotate(keys::CHANGES, edits.notes.join(NOTE_SEPARATOR));
    }
    if let Some(seconds) = decision.time_limit {
        object.spec.active_deadline_seconds = Some(seconds);
    }
    let is_queued = decision.route.gate.is_some();
    write_route(object, decision.route);

    let needs_stamp = decision.needs_capacity
        || decision.is_expected
        || decision.hides_gpus
        || !edits.notes.is_empty()
        || request.fail_closed.covers(cluster, &pod, request.now)
        || is_per_node(object);
    if needs_stamp || cluster.asks_for_gres(&pod) || claims::has_any(object) || object.has_our_keys() {
        let via = match object.node() {
            Some(_) => Via::Node,
            None if decision.needs_capacity => Via::Either,
            None if routing::could_gain_by_a_node_name(cluster, &pod, request.now) => Via::Either,
            None => Via::Scheduler,
        };
        via.label(object);
    }
    Admitted {
        changes: edits.notes,
        warnings: Vec::from_iter(decision.warning),
        needs_stamp,
        needs_capacity: decision.needs_capacity,
        is_queued,
        is_expected: decision.is_expected,
    }
}

/// Adds the annotations from which the cache will read the same record back.
fn annotate_from_record(draft: &mut Draft) {
    let show = |list: &TresList| show_pairs(list.iter().map(|(tres, amount)| (tres, *amount)));
    let mut traits = draft.pod.traits;
    // A pod that its user made preemptible has the user's own key to say so.
    traits.preemptible &= !draft.user_keys.preemptible;
    let annotations = [
        (keys::NEEDS, show(&draft.pod.constraints().needs)),
        (keys::WANTS, show(&draft.pod.constraints().wants)),
        (keys::TRAITS, traits.to_annotation()),
        (keys::PROMISED_NODE, draft.promised_node.as_deref().unwrap_or_default().to_owned()),
    ];
    for (key, text) in annotations {
        if !text.is_empty() {
            draft.annotate(key, text);
        }
    }
}

fn write_route(object: &mut PodObject, route: Route) {
    if let Some(scheduler) = route.scheduler {
        object.spec.scheduler_name = Some(scheduler);
    }
    if let Some(gates) = &mut object.spec.scheduling_gates {
        gates.retain(|gate| gate.name != keys::QUEUED);
    }
    if let Some(refusal) = route.gate {
        object.spec.scheduling_gates.get_or_insert_default().push(Gate { name: keys::QUEUED.into() });
        object.annotate(keys::QUEUED, refusal.to_string());
        object.annotate(keys::REASON, Reason::from(refusal).to_annotation());
    }
}
