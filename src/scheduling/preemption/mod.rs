//! Makes room for a waiting pod by evicting others. [`super::victims`] says which of them go first.
//!
//! Our scheduler never preempts, since it knows nothing of reservations, gangs, limits or DRA's devices. An owner
//! takes back what its reservation has lent, and any pod may preempt by priority: on a node, or [`in_pool`] if a
//! limit blocks it. Pods that we do not govern are helped in [`system`]. Nobody is evicted for a pod that could not
//! start afterwards.

mod in_pool;
pub(crate) mod system;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::evictions::Cause;
use super::fit::PreFilterState;
use super::refusal::Refusal;
use super::victims::{self, PdbProtected};
use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::{OVERDUE, TimedPod};
use crate::model::gangs::Gang;
use crate::model::node_info::{NodeInfo, PodState};
use crate::model::pod::Pod;
use crate::model::reservation::assignment::ReservationInfo;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::quota::check::Pools;
use crate::quota::usage::Usage;

/// The cheapest victims are sought on at most so many of the nodes where evictions would help, since each node costs
/// a search.
const MAX_CANDIDATES: usize = 64;

#[derive(Clone, Debug)]
pub struct Victim {
    pub pod: Arc<Pod>,
    pub cause: Cause,
}

impl Victim {
    /// Whether it is still on its node, and not terminating.
    pub fn stays(&self, cluster: &Cluster) -> bool {
        let on_node = self.pod.node.as_ref().and_then(|node| cluster.node_info(node));
        let mut pods = on_node.into_iter().flat_map(|node_info| node_info.pods());
        pods.any(|other| other.pod.uid == self.pod.uid && other.pod.deletion_timestamp.is_none())
    }
}

/// Room for one pod.
pub struct Clearing {
    /// The pod as it will be on its node.
    pub placed: Pod,
    /// Empty if enough pods are leaving already. If one pod of a gang is a victim, all its pods are.
    pub victims: Vec<Victim>,
    /// When the pods in the way will be gone. `None` if there are none.
    pub until: Option<Time>,
}

/// A node with the pods that may be evicted from it.
struct Candidate<'a> {
    node_info: &'a NodeInfo,
    evictable: Vec<TimedPod<'a>>,
    order: SearchOrder,
}

/// Which nodes are searched first. The fields are compared in order, and the lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SearchOrder {
    has_no_leavers: bool,
    cheapest_victim: Option<VictimOrder>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct VictimOrder {
    priority: i32,
    is_in_gang: bool,
}

/// The pod's reservation, if that lends its idle capacity.
fn lender<'a>(cluster: &'a Cluster, pod: &Pod) -> Option<&'a ReservationInfo> {
    let entry = cluster.reservation(pod.constraints().reservation.as_ref()?);
    entry.filter(|entry| entry.reservation.max_start_delay.is_some())
}

/// Whether the pod may preempt by priority. Other schedulers do that for their own pods.
fn preempts_by_priority(pod: &Pod) -> bool {
    pod.constraints().may_preempt && pod.constraints().ours && pod.gang.is_none()
}

/// A quick test of whether the pod could have victims, if no pod has a priority below `lowest`.
pub fn may_evict(cluster: &Cluster, pod: &Pod, lowest: i32) -> bool {
    (pod.priority > lowest && preempts_by_priority(pod))
        || (lender(cluster, pod).is_some() && !pod.constraints().is_vacancy)
}

/// Whether the node has a pod that this one might evict.
pub fn has_victim(cluster: &Cluster, pod: &Pod, node_info: &NodeInfo, now: Time) -> bool {
    let is_lent = lender(cluster, pod).is_some_and(|entry| node_info.hold(&entry.reservation.name).is_some());
    (is_lent && cluster.timed_pods(node_info, now).any(|timed| timed.is_borrower()))
        || (preempts_by_priority(pod) && victims::is_any_on(cluster, pod, node_info, now))
}

/// The pod that needs room.
pub struct Preemptor<'a> {
    pub cluster: &'a Cluster,
    pub usage: &'a Usage,
    pub pod: &'a Arc<Pod>,
    pub pdb_protected: &'a PdbProtected,
    /// The UIDs of the pods that were chosen as victims already.
    pub already_chosen: &'a HashSet<Name>,
    pub now: Time,
}

impl<'a> Preemptor<'a> {
    /// Finds room on a node that the pod `may_use`. With `only`, pods are evicted from just those nodes.
    pub fn make_room(&self, only: Option<&[Name]>, may_use: &dyn Fn(&NodeInfo) -> bool) -> Option<Clearing> {
        let Self { cluster, pod, now, .. } = *self;
        let may_use =
            |node_info: &NodeInfo| may_use(node_info) && cluster.surely_selects(pod, &node_info.node);
        let pre_filter = match PreFilterState::new(cluster, self.usage, pod, now) {
            Ok(pre_filter) => pre_filter,
            Err(Refusal::Limit(_)) if preempts_by_priority(pod) => return self.make_room_in_pool(&may_use),
            Err(_) => return None,
        };
        let nodes: Vec<_> = match (only, pre_filter.confined_to()) {
            (Some(nodes), _) => nodes.iter().filter_map(|node| cluster.node_info(node)).collect(),
            (None, Some(reserved)) => reserved.collect(),
            (None, None) => cluster.node_infos().collect(),
        };
        // Some pods of a gang may need no victims.
        let is_worth_a_look = |node_info: &&NodeInfo| {
            (pod.gang.is_some() || has_victim(cluster, pod, node_info, now) || self.has_leavers(node_info))
                && may_use(node_info)
        };
        let nodes: Vec<_> = nodes.into_iter().filter(is_worth_a_look).collect();
        if let Some(recall) = self.recall_lent_room(&pre_filter, &nodes) {
            return Some(recall);
        }
        if !preempts_by_priority(pod) {
            return None;
        }
        let cause = Cause::Priority { priority: pod.priority };
        self.cheapest(&pre_filter, nodes.into_iter(), &|timed| self.may_preempt(timed.pod), cause)
    }

    /// Evicts borrowers from what the pod's reservation has lent on these nodes.
    fn recall_lent_room(&self, pre_filter: &PreFilterState, node_infos: &[&'a NodeInfo]) -> Option<Clearing> {
        let name = &lender(self.cluster, self.pod)?.reservation.name;
        let is_lent = |node_info: &&NodeInfo| node_info.hold(name).is_some_and(|hold| hold.is_open(self.now));
        let lent = node_infos.iter().copied().filter(is_lent);
        self.cheapest(
            pre_filter,
            lent,
            &|timed| timed.is_borrower(),
            Cause::Recall { reservation: name.clone() },
        )
    }

    fn has_leavers(&self, node_info: &NodeInfo) -> bool {
        node_info.pods().iter().any(|pod_info| self.is_leaving(&pod_info.pod))
    }

    /// Whether the pod will soon be gone without a further eviction. We call such a pod a *leaver*.
    fn is_leaving(&self, pod: &Pod) -> bool {
        let is_stuck = pod.deletion_timestamp.is_some_and(|by| by + OVERDUE < self.now);
        (self.cluster.leaves_soon(pod, self.now) && !is_stuck) || self.already_chosen.contains(&pod.uid)
    }

    /// The pod, and the other running pods of its gang.
    fn with_its_gang(&self, pod: &'a Arc<Pod>) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        let members = self.cluster.gangs.of(pod).into_iter().flat_map(Gang::on_nodes);
        [pod].into_iter().chain(members.filter(|member| member.uid != pod.uid))
    }

    fn may_choose(&self, timed: &TimedPod) -> bool {
        let pod = timed.pod;
        pod.governed
            && timed.state == PodState::Bound
            && pod.deletion_timestamp.is_none()
            && !self.is_leaving(pod)
    }

    fn timed(&self, pod: &'a Arc<Pod>) -> TimedPod<'a> {
        TimedPod::new(pod, PodState::Bound, self.cluster.reservation_of(pod), self.now).as_of(self.now)
    }

    /// Whether priority allows this victim. A gang goes whole, so it must allow each of its pods.
    fn may_preempt(&self, victim: &'a Arc<Pod>) -> bool {
        self.with_its_gang(victim).all(|pod| victims::may_preempt(self.pod, &self.timed(pod)))
    }

    /// Clears the node where that has the lowest [`victims::Cost`]. Only `eligible` pods are evicted.
    fn cheapest<'n: 'a>(
        &self,
        pre_filter: &PreFilterState,
        node_infos: impl Iterator<Item = &'n NodeInfo>,
        eligible: &dyn Fn(&TimedPod<'a>) -> bool,
        cause: Cause,
    ) -> Option<Clearing> {
        let mut candidates: Vec<_> =
            node_infos.map(|node_info| self.candidate(node_info, eligible)).collect();
        candidates.sort_by_key(|candidate| candidate.order);
        let feasible = candidates.into_iter().filter_map(|Candidate { node_info, evictable, .. }| {
            let enough = |chosen: &[TimedPod]| pre_filter.could_start_on(&self.cleared(node_info, chosen));
            let chosen = victims::choose(evictable, self.now, &self.pod.amounts, self.pdb_protected, enough)?;
            Some((node_info, chosen))
        });
        // A node that may be cleared in vain comes last, whatever its cost.
        let (node_info, chosen) = feasible.take(MAX_CANDIDATES).min_by_key(|(node_info, chosen)| {
            (
                self.may_be_in_vain(node_info),
                victims::cost(&self.with_their_gangs(chosen), self.pdb_protected),
            )
        })?;
        self.clearing(pre_filter, node_info, &chosen, cause)
    }

    fn candidate(&self, node_info: &'a NodeInfo, eligible: &dyn Fn(&TimedPod<'a>) -> bool) -> Candidate<'a> {
        let timed_pods = self.cluster.timed_pods(node_info, self.now);
        let evictable: Vec<_> =
            timed_pods.filter(|timed| eligible(timed) && self.may_choose(timed)).collect();
        let order_of = |timed: &TimedPod| VictimOrder {
            priority: timed.pod.priority,
            is_in_gang: timed.pod.gang.is_some(),
        };
        let cheapest_victim = evictable.iter().map(order_of).min();
        let order = SearchOrder { has_no_leavers: !self.has_leavers(node_info), cheapest_victim };
        Candidate { node_info, evictable, order }
    }

    /// The node without its leavers, the chosen victims and the victims' gangs.
    fn cleared(&self, node_info: &NodeInfo, chosen: &[TimedPod]) -> NodeInfo {
        let goes = |pod: &Pod| self.is_leaving(pod) || goes_with(chosen, pod);
        // Room that is being made for a nominated pod is not available to this one.
        node_info.without(goes).with_nominees_present()
    }

    /// The chosen victims with all the running pods of their gangs, in order of UID.
    fn with_their_gangs(&self, chosen: &[TimedPod<'a>]) -> Vec<&'a Arc<Pod>> {
        let mut pods: Vec<_> = chosen.iter().flat_map(|timed| self.with_its_gang(timed.pod)).collect();
        pods.sort_by_key(|pod| &pod.uid);
        pods.dedup_by_key(|pod| &pod.uid);
        pods
    }

    /// Whether an anti-affinity that we cannot see may keep the pod off the node even after the evictions. Most often
    /// a pod of the same namespace is the cause.
    fn may_be_in_vain(&self, node_info: &NodeInfo) -> bool {
        let is_neighbour = |other: &Pod| other.namespace == self.pod.namespace && !other.traits.preemptible;
        self.pod.constraints().diagnosis.unseen.is_some()
            && node_info.pods().iter().any(|pod_info| is_neighbour(&pod_info.pod))
    }

    /// When a pod that is leaving, or is evicted now, will be gone.
    fn gone_by(&self, pod: &Pod) -> Time {
        pod.deletion_timestamp.unwrap_or(self.now + self.cluster.eviction_grace(pod))
    }

    /// When enough leavers will have gone, or `None` if the chosen victims make room by themselves.
    fn last_needed_leaver(
        &self,
        pre_filter: &PreFilterState,
        node_info: &NodeInfo,
        chosen: &[TimedPod],
    ) -> Option<Time> {
        let is_enough = |until: Option<Time>| {
            let is_gone = |pod: &Pod| self.is_leaving(pod) && Some(self.gone_by(pod)) <= until;
            let then = node_info.without(|pod| is_gone(pod) || goes_with(chosen, pod));
            pre_filter.could_start_on(&then.with_nominees_present())
        };
        let leavers = node_info.pods().iter().filter(|pod_info| self.is_leaving(&pod_info.pod));
        let ends: BTreeSet<_> = leavers.map(|pod_info| self.gone_by(&pod_info.pod)).collect();
        if ends.is_empty() || is_enough(None) {
            return None;
        }
        ends.into_iter().find(|&end| is_enough(Some(end)))
    }

    /// The room that the chosen victims make on this node, if the pod may still start once they have gone.
    fn clearing(
        &self,
        pre_filter: &PreFilterState,
        node_info: &NodeInfo,
        chosen: &[TimedPod<'a>],
        cause: Cause,
    ) -> Option<Clearing> {
        let Self { cluster, now, .. } = *self;
        let cleared = self.cleared(node_info, chosen);
        let placed = pre_filter.fit(&cleared).ok()?.on(cluster, &node_info.node.name, now);
        let victims = self.with_their_gangs(chosen);
        let of_victims = victims.iter().map(|pod| self.gone_by(pod));
        let until = of_victims.chain(self.last_needed_leaver(pre_filter, node_info, chosen)).max();
        // A pod that starts later also ends later, which may be too late for a plan or a reservation.
        let start = until.unwrap_or(now).max(now);
        let at_start = PreFilterState::with(cluster, self.pod, start, Pools::Ignored).ok()?;
        if at_start.fit(&cleared).is_err() {
            return None;
        }
        let victims =
            victims.into_iter().map(|pod| Victim { pod: pod.clone(), cause: cause.clone() }).collect();
        Some(Clearing { placed, victims, until })
    }
}

/// Whether the pod is one of these victims, or in a victim's gang.
fn goes_with(chosen: &[TimedPod], pod: &Pod) -> bool {
    chosen.iter().any(|victim| victim.pod.uid == pod.uid || victim.pod.is_in_same_gang(pod))
}
