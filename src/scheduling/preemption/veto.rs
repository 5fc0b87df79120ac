//! Checks the victims that kube-scheduler has chosen on a node.

use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::victims;

/// Whether evicting these victims would let the pod in. An owner may be a victim only of another owner of the
/// same reservation.
pub fn allows(
    cluster: &Cluster,
    pre_filter: &PreFilterState,
    node: &str,
    victim_uids: &[Name],
    is_settled: bool,
    now: Time,
) -> bool {
    let Some(node_info) = cluster.node_info(node) else { return false };
    let is_victim = |pod: &Pod| victim_uids.contains(&pod.uid);
    let mut evicted_owners =
        cluster.timed_pods(node_info, now).filter(|timed| is_victim(timed.pod) && timed.owner_of.is_some());
    evicted_owners.all(|owner| victims::may_preempt(pre_filter.pod(), &owner))
        && pre_filter
            .fit(&node_info.without(is_victim))
            .is_ok_and(|placement| is_settled || !placement.is_contested)
}
