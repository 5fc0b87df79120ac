//! Says who must leave, and keeps track of the evictions that are under way.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::Cache;
use crate::model::node_info::PodInfo;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::Seconds;
use crate::scheduling::broken_gangs::BrokenGangs;
use crate::scheduling::evictions::{Cause, Eviction};
use crate::scheduling::fit;
use crate::scheduling::preemption::system::{Author, Cleared, Clearing, SystemPod};
use crate::scheduling::queue::QueuedPod;
use crate::scheduling::redirect;

/// How long after its victims' grace period the room is kept for a system pod.
const TIME_TO_BIND: Duration = Duration::from_secs(20);

/// What to do for a pod whose scheduler needs help.
#[derive(Default)]
pub struct Steps {
    /// The node to write to the pod's `status.nominatedNodeName`. An empty name clears that.
    pub nominated_node: Option<Name>,
    pub evictions: Vec<Eviction>,
}

impl Cache {
    /// The pods that their scheduler may not be able to place without our help: those that it keeps trying on nodes
    /// that we refuse, and system pods. The highest priority comes first, and then the oldest.
    pub fn pods_that_need_help(&self) -> Vec<Arc<Pod>> {
        let needs_help = |waiting: &&QueuedPod| {
            (waiting.needs_redirect
                || (!waiting.pod.governed && waiting.is_overdue(self.now.monotonic))
                || self.has_stale_nomination(&waiting.pod))
                && self.stored_as_waiting(&waiting.pod.uid).is_some()
        };
        let mut pods: Vec<_> = self
            .queue
            .pods_needing_attention()
            .filter(needs_help)
            .map(|waiting| waiting.pod.clone())
            .collect();
        pods.sort_unstable_by_key(|pod| (Reverse(pod.priority), pod.age()));
        pods
    }

    /// Whether the pod is nominated for a node on which it cannot start. Our scheduler keeps that node's room for the
    /// pod, and with its own preemption turned off it never gives the room back.
    fn has_stale_nomination(&self, pod: &Arc<Pod>) -> bool {
        let constraints = pod.constraints();
        if !constraints.ours || !pod.governed {
            return false;
        }
        let Some(node) = &constraints.nominated else { return false };
        self.cluster.plans.turn_of(&pod.uid).is_none()
            && !fit::could_start_on(&self.cluster, &self.usage, pod, node, self.now.wall)
    }

    /// Nominates a node for one of the [`Self::pods_that_need_help`], or clears its nomination. For a system pod,
    /// this also chooses the pods to evict from the node.
    pub fn help(&mut self, pod: &Arc<Pod>, author: Author, random: impl FnMut() -> u32) -> Steps {
        let Some(waiting) = self.queue.get_mut(&pod.uid) else { return Steps::default() };
        if !self.assumed_pods.of(&pod.uid).is_empty() {
            return Steps::default();
        }
        let needs_redirect = std::mem::take(&mut waiting.needs_redirect);
        if needs_redirect
            && let Some(node) = redirect::better_node(&self.cluster, &self.usage, pod, self.now.wall, random)
        {
            return Steps { nominated_node: Some(node), evictions: Vec::new() };
        }
        if self.has_stale_nomination(pod) {
            return Steps { nominated_node: Some(Name::default()), evictions: Vec::new() };
        }
        if pod.governed || pod.constraints().gated || !self.leadership.is_settled() {
            return Steps::default();
        }
        self.preempt_for_system_pod(pod, author)
    }

    fn preempt_for_system_pod(&mut self, pod: &Arc<Pod>, author: Author) -> Steps {
        let now = self.now.wall;
        let system_pod = SystemPod { cluster: &self.cluster, pod, pdb_protected: &self.pdb_protected, now };
        let cleared = self.queue.get(&pod.uid).map_or(&[][..], |waiting| &waiting.cleared);
        let Some(Clearing { placed, evictions, until }) = system_pod.make_room(author, cleared) else {
            return Steps::default();
        };
        let nominated_node = placed.node.clone();
        if !evictions.is_empty()
            && let Some(node) = nominated_node.clone()
            && let Some(waiting) = self.queue.get_mut(&pod.uid)
        {
            waiting.cleared.retain(|cleared| cleared.node != node);
            waiting.cleared.push(Cleared { node, unseen: pod.constraints().diagnosis.unseen });
        }
        let until_victims_are_gone = Duration::from_secs((until - now).max(0) as u64);
        self.nominate(placed, until_victims_are_gone + TIME_TO_BIND);
        Steps { nominated_node, evictions }
    }

    /// The evictions that the queue calls for now: of gangs that are not whole, and of the pods that a plan counts
    /// on. Call it once a second.
    pub fn queue_evictions(&mut self) -> Vec<Eviction> {
        if !self.leadership.is_settled() {
            self.broken_gangs = BrokenGangs::default();
            return Vec::new();
        }
        self.order_queue();
        let now = self.now.wall;
        let mut broken = self.broken_gangs.due(&self.cluster, now);
        broken.retain(|pod| !self.evicting.contains(&pod.uid));
        let mut evictions: Vec<_> =
            broken.iter().map(|pod| Eviction::new(&self.cluster, pod, Cause::Gang, now, now)).collect();
        evictions.extend(self.dispatcher().evictions());
        evictions
    }

    /// Notes that an eviction begins. Returns false if the pod is being evicted already.
    pub fn begin_eviction(&mut self, Eviction { pod, cause, .. }: &Eviction) -> bool {
        if let Cause::Start { at, .. } = cause
            && let Some(node) = &pod.node
        {
            self.cluster
                .edit_node(node, |node_info| node_info.evicting_for = node_info.evicting_for.max(*at));
        }
        self.evicting.insert(pod.uid.clone())
    }

    pub fn end_eviction(&mut self, uid: &str) {
        self.evicting.remove(uid);
    }

    /// The pod, if it still runs and nobody is removing it.
    pub fn staying_pod(&self, uid: &str) -> Option<&Arc<Pod>> {
        self.pod(uid).filter(|pod| pod.deletion_timestamp.is_none() && !self.evicting.contains(uid))
    }

    /// Notes that a PodDisruptionBudget has refused the pod's eviction.
    pub fn note_disruption_budget(&mut self, uid: &Name) {
        if self.pdb_protected.insert(uid.clone()) {
            self.dispatcher().note_disruption_budget(uid);
        }
    }

    /// Counts a pod that we have just evicted as terminating, so that no other pod is chosen in its place.
    pub fn note_evicted(&mut self, uid: &Name, grace: Seconds) {
        let began = self.marked_pods.marked_at(uid).unwrap_or(self.now.wall);
        self.cluster.gangs.note_evicted(uid, began);
        let Some(known) = self.pods.get_mut(uid).filter(|known| known.deletion_timestamp.is_none()) else {
            return;
        };
        *known = Arc::new(Pod {
            deletion_timestamp: Some(self.now.wall.saturating_add(grace)),
            ..Pod::clone(known)
        });
        if let Some(node) = &known.node {
            self.cluster.set_pod(node, uid, Some(PodInfo::bound(known)));
        }
        self.account(uid, None);
    }
}
