//! The namespace's waiting pods, each with why it waits.

use std::sync::Arc;

use maud::{Markup, html};

use crate::api::objects::PodObject;
use crate::model::gpu::gpu_count;
use crate::plugin::connection::snapshot::Snapshot;
use crate::plugin::pod_display::{self, Waiting};
use crate::plugin::ui::app::App;
use crate::plugin::ui::words::{Clock, count};
use crate::scheduling::refusal::Refusal;

const MOST_PODS: usize = 20;

/// The user's own come first.
pub fn list(app: &App, snapshot: &Snapshot, clock: &Clock, objects: &[PodObject]) -> Markup {
    let cluster = &snapshot.cluster;
    let mut pods: Vec<_> =
        objects.iter().map(|object| (Arc::new(cluster.parse_pod(object)), object)).collect();
    pods.sort_by_key(|(pod, _)| (pod.user != app.user, pod.created));
    html! {
        @if pods.is_empty() { p.muted { "No pod of this namespace waits." } }
        ul.rows {
            @for (pod, object) in pods.iter().take(MOST_PODS) {
                @let waiting = pod_display::waiting(cluster, pod, object);
                @let advice = waiting.reason.iter().flat_map(|reason| reason.advice(cluster, pod, snapshot.now));
                li.yours[pod.user == app.user] {
                    details {
                        summary {
                            b { (pod.name) } " (" (count(gpu_count(&pod.amounts), "GPU")) ") " (why(&waiting, clock))
                            @if let Some(plan) = snapshot.plan_of(&pod.uid) { ", and is planned for " (clock.time(plan.start)) }
                            "."
                        }
                        p.muted { (clock.localize(&waiting.text)) }
                        @for help in advice { p.muted { (clock.localize(&format!("what would help: {help}"))) } }
                    }
                }
            }
        }
        @if pods.len() > MOST_PODS { p.muted { "More wait. Run kubectl gres queue for all of them." } }
    }
}

/// The operator's own words for the reason are shown below this.
fn why(waiting: &Waiting, clock: &Clock) -> String {
    match waiting.reason.as_ref().map(|reason| &reason.refusal) {
        Some(Refusal::NotStarted { start, .. }) => {
            return format!("waits for its booking, at {}", clock.time(*start));
        }
        Some(Refusal::Ended { .. }) => return "is for a booking that is over".into(),
        Some(Refusal::Limit(exceeded)) if exceeded.is_at_once() => {
            return "waits for room under a limit".into();
        }
        Some(Refusal::Limit(_)) => return "is held back by a budget or a limit".into(),
        _ => {}
    }
    let plain = match waiting.word {
        "Resources" => "waits for free GPUs, CPUs or memory",
        "Priority" => "waits for its turn",
        "Reservation" => "waits for room in its booking",
        "ReservationDeleted" => "is for a booking that no longer exists",
        "ReqNodeNotAvail" => "would run into a booking or into maintenance",
        "GangIncomplete" => "waits for the other pods of its job",
        "QuotaGuarantee" => "would take GPUs that another team owns",
        "BadConstraints" | "PartitionConfig" => "fits no node",
        _ => "waits",
    };
    plain.into()
}
