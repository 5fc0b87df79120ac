//! Which pods wait behind our scheduling gate.
//!
//! A kube-scheduler tries every waiting pod again whenever any pod ends, so a job array that waits
//! for its limit or its reservation would hold up everyone else. Behind a gate it costs nothing.
//! A pod that waits only for free nodes is not gated, since autoscalers must see it.

use std::sync::Arc;

use super::fit::PreFilterState;
use super::refusal::Refusal;
use super::victims;
use crate::model::cluster::Cluster;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::parse::time::Time;
use crate::quota::check::Pools;
use crate::quota::usage::Usage;

/// Until so many pods wait, retrying them costs less than a gate's extra write.
pub const DEPTH: usize = 32;

/// The pod as the gate judges it. On a full cluster a pool's first pods step aside, and without
/// counting them a whole array would pass its limit in turn, and all be left to the scheduler.
pub fn pre_filter<'a>(
    cluster: &'a Cluster,
    usage: &'a Usage,
    pod: &'a Arc<Pod>,
    now: Time,
) -> Result<PreFilterState<'a>, Refusal> {
    PreFilterState::with(cluster, pod, now, Pools::CountedWithSimilarPods(usage))
}

/// What keeps a new pod waiting, if the scheduler could do nothing about it.
pub fn reason(cluster: &Cluster, usage: &Usage, pod: &Arc<Pod>, now: Time) -> Option<Refusal> {
    match pre_filter(cluster, usage, pod, now) {
        Ok(pre_filter) => {
            let reserved_nodes = pre_filter.confined_to()?;
            let refusal = pre_filter.refusal_in_reservation()?;
            (!needs_scheduler(cluster, &pre_filter, reserved_nodes, now)).then_some(refusal)
        }
        Err(refusal) => Some(refusal),
    }
}

/// Whether the scheduler should see the pod even if no node has room: it is not confined to a
/// reservation, can use none of that one's nodes, or might preempt on one of these `sites`.
pub fn needs_scheduler<'a>(
    cluster: &Cluster,
    pre_filter: &PreFilterState,
    mut node_infos: impl Iterator<Item = &'a NodeInfo>,
    now: Time,
) -> bool {
    let might_preempt = |node_info| {
        pre_filter.fit(node_info).is_err_and(|refusal| refusal.is_about_room())
            && victims::is_any_on(cluster, pre_filter.pod(), node_info, now)
    };
    pre_filter.confined_to().is_none_or(|mut reserved_nodes| reserved_nodes.next().is_none())
        || node_infos.any(might_preempt)
}
