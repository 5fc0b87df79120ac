//! The [`Run`] of a pod that has a node: until when it is funded, when it is gone, and what it counts for.

use super::booked;
use super::ledger::{Counts, PLAUSIBLE_TIMES, Run};
use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::parse::time::{NEVER, Time};

/// The run of a placed pod under one policy.
pub fn run_under(cluster: &Cluster, policy: &str, pod: &Pod, now: Time) -> Run {
    let counts = if booked::pays_for(cluster, pod, policy, now) { Counts::Held } else { Counts::Both };
    Run { funded_until: funded_until(pod, now), gone_by: if_plausible(pod.gone_by(now)), counts }
}

/// When a placed pod's funding ends. A time limit that was added after the pod started does not count as funded,
/// since no budget was checked for it.
pub fn funded_until(pod: &Pod, now: Time) -> Option<Time> {
    let funded_for = pod.charge.as_ref().map_or(pod.limit, |charge| charge.funded_for);
    if funded_for == NEVER {
        return None;
    }
    let start = pod.started.unwrap_or(now);
    if_plausible(start.saturating_add(funded_for.min(pod.limit)))
}

/// Drops a time, such as [`NEVER`], for which the stored shard would be refused as damaged.
fn if_plausible(time: Time) -> Option<Time> {
    PLAUSIBLE_TIMES.contains(&time).then_some(time)
}
