//! Which waiting pods are told why they wait, and when they are told again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::line::shape;
use super::records::Told;
use super::suitable::Source;
use super::workload::{Member, Workload};
use super::{Dispatcher, QueuedPod};
use crate::model::cluster::plans::Plan;
use crate::model::gangs::MemberState;
use crate::model::node::Node;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::parse::time::Seconds;
use crate::parse::{Name, digest};
use crate::quota::check::Pools;
use crate::scheduling::gate;
use crate::scheduling::refusal::Refusal;
use crate::scheduling::why::{self, Reason};

/// The pods further back keep the reason that they were created with, or each change would take thousands of writes.
const TOLD_OF_A_LINE: usize = 100;
/// How many reasons are worked out in a second. Each may look at every node.
const PER_SECOND: usize = 100;
/// A pod whose amounts or planned start have changed, but not the kind of its reason, is told only this often.
const REFRESH: Seconds = 10;
const REFRESHES_PER_SECOND: usize = 10;

/// A reason to write on a pod, and into an Event.
pub struct Notice {
    pub pod: Arc<Pod>,
    pub reason: Reason,
    /// The reason with the planned start and the advice.
    pub message: String,
}

impl Dispatcher<'_> {
    fn revision(&self) -> u64 {
        self.cluster.revision() + self.queue.agenda.revision
    }

    /// The pods whose reason may have changed.
    fn untold(&self) -> impl Iterator<Item = &QueuedPod> {
        let in_line = self.queue.lines.values().flat_map(|line| line.uids().take(TOLD_OF_A_LINE));
        let in_line = in_line.filter_map(|uid| self.queue.waiting.get(uid)).map(Box::as_ref);
        let others = self.queue.pods().filter(|waiting| waiting.line.is_none());
        in_line.chain(others).filter(|waiting| {
            let constraints = waiting.pod.constraints();
            let is_stored = constraints.arrival.is_some() && !constraints.is_vacancy;
            let is_going = waiting.is_approved || self.cluster.plans.turn_of(&waiting.pod.uid).is_some();
            let is_told = waiting.told.is_some_and(|told| told.revision == Some(self.revision()));
            waiting.pod.governed && is_stored && !constraints.gated && !is_going && !is_told
        })
    }

    pub fn has_untold(&self) -> bool {
        self.untold().next().is_some()
    }

    /// The reasons that are new. Call it once a second. The namespaces take turns, so that one with thousands of
    /// pods keeps no other waiting.
    pub fn notices(&mut self) -> Vec<Notice> {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for waiting in self.untold().filter(|waiting| waiting.is_overdue(self.now.monotonic)) {
            let order = (waiting.told.map(|told| told.checked_at), waiting.pod.age());
            by_namespace.entry(&waiting.pod.namespace).or_default().push((order, &waiting.pod));
        }
        let mut due = Vec::new();
        for pods in by_namespace.values_mut() {
            pods.sort_unstable_by_key(|&(order, _)| order);
            due.extend(
                pods.iter()
                    .take(PER_SECOND)
                    .enumerate()
                    .map(|(rank, &(order, pod))| ((rank, order), pod.clone())),
            );
        }
        due.sort_unstable_by_key(|&(order, _)| order);
        let mut of_gangs = HashMap::new();
        let mut refreshes = 0;
        let pods = due.into_iter().take(PER_SECOND);
        pods.filter_map(|(_, pod)| self.notice(pod, &mut of_gangs, &mut refreshes)).collect()
    }

    fn notice(
        &mut self,
        pod: Arc<Pod>,
        of_gangs: &mut HashMap<(Name, u64), Option<Reason>>,
        refreshes: &mut usize,
    ) -> Option<Notice> {
        let now = self.now.wall;
        let revision = Some(self.revision());
        let reason = match &pod.gang {
            Some(gang) if self.cluster.gangs.starts_whole(&pod) => {
                let kind = (gang.key.clone(), shape(self.cluster, &pod));
                of_gangs.entry(kind).or_insert_with(|| self.reason_of_gang(&pod)).clone()
            }
            _ => self.reason_of(&pod),
        };
        let start = self.cluster.plans.of(&pod.uid).and_then(Plan::later);
        let word = reason.as_ref().map_or("", |reason| reason.refusal.reason());
        let new = Told { word, digest: digest((&reason, start)), at: now, checked_at: now, revision };
        let told = &mut self.queue.waiting.get_mut(&pod.uid)?.told;
        match told {
            Some(old) if old.digest == new.digest || reason.is_none() => {
                *old = Told { checked_at: now, revision, ..*old };
                return None;
            }
            Some(old)
                if old.word == word && (now < old.at + REFRESH || *refreshes >= REFRESHES_PER_SECOND) =>
            {
                *old = Told { checked_at: now, revision: None, ..*old };
                return None;
            }
            Some(old) if old.word == word => *refreshes += 1,
            _ => {}
        }
        *told = Some(new);
        let reason = reason?;
        Some(Notice { message: reason.message(self.cluster, &pod, start, now), pod, reason })
    }

    fn reason_of(&self, pod: &Arc<Pod>) -> Option<Reason> {
        let waiting = self.queue.waiting.get(&pod.uid)?;
        let line = waiting.line.and_then(|key| self.queue.lines.get(&key));
        let pools = if waiting.is_behind_gate() {
            self.queue.at_gate(self.usage)
        } else {
            Pools::Counted(self.usage)
        };
        let is_first = line.is_none_or(|line| line.uids().next() == Some(&pod.uid));
        let is_far_back = waiting.is_behind_gate() && !is_first && self.cluster.plans.of(&pod.uid).is_none();
        if is_far_back {
            let by_rule = gate::for_pod(self.cluster, pools, pod, self.now.wall);
            return Some(by_rule.unwrap_or(Refusal::Queued).into());
        }
        if self.is_tied_to_closed_nodes(waiting) {
            return Some(Refusal::NoOpenNode.into());
        }
        let counted = Pools::Counted(self.usage);
        let by_nodes =
            why::of_pod(self.cluster, counted, pod, &|node| waiting.suitable.allows(node), self.now.wall);
        let at_gate = || gate::for_pod(self.cluster, pools, pod, self.now.wall).map(Reason::from);
        let reason = by_nodes.or_else(at_gate)?;
        // Room under a limit would not help a pod that the scheduler rules out everywhere.
        if matches!(reason.refusal, Refusal::Limit(_)) && waiting.is_ruled_out() {
            return Some(Refusal::Unschedulable { fellow: None }.into());
        }
        Some(reason)
    }

    /// Whether the only nodes that reach the pod's volumes are down, cordoned or tainted.
    fn is_tied_to_closed_nodes(&self, waiting: &QueuedPod) -> bool {
        if waiting.suitable.volumes.is_none() {
            return false;
        }
        let nodes = self.cluster.node_infos().map(|node_info| &node_info.node);
        let mut reaching = nodes.filter(|node| waiting.suitable.reaches_volumes(node)).peekable();
        reaching.peek().is_some() && reaching.all(|node| !self.cluster.is_open_to(&waiting.pod, node))
    }

    /// Whether the node is not ruled out for the pod, or only by something that may pass.
    fn may_ever_use(&self, QueuedPod { pod, suitable, .. }: &QueuedPod, node: &Node) -> bool {
        let is_final = suitable.source == Source::List
            && !pod.constraints().minds_other_pods
            && !pod.constraints().diagnosis.has_neighbours_in_way
            && self.cluster.is_open_to(pod, node);
        if is_final { suitable.allows(node) } else { suitable.reaches_volumes(node) }
    }

    fn reason_of_gang(&mut self, pod: &Arc<Pod>) -> Option<Reason> {
        let waiting = self.cluster.gangs.of(pod)?.those(MemberState::Waiting);
        let fellows = Vec::from_iter(waiting.filter_map(|fellow| self.queue.get(&fellow.uid)));
        let suits = |node: &Node| fellows.iter().any(|fellow| self.may_ever_use(fellow, node));
        let refusal = why::of_gang(self.cluster, Pools::Counted(self.usage), pod, &suits, self.now.wall)?;
        let ruled_out =
            fellows.iter().find(|fellow| fellow.is_ruled_out()).map(|fellow| fellow.pod.name.clone());
        let refusal = match refusal {
            Refusal::GangWaits { .. } | Refusal::Limit(_) if ruled_out.is_some() => {
                Refusal::Unschedulable { fellow: ruled_out }
            }
            Refusal::GangWaits { .. } => self.obstacle_beside_room(pod).unwrap_or(refusal),
            _ => refusal,
        };
        Some(refusal.into())
    }

    /// What keeps a gang waiting although the nodes have room for it, if we can tell.
    fn obstacle_beside_room(&mut self, pod: &Pod) -> Option<Refusal> {
        let line = self.queue.lines.get(&self.queue.get(&pod.uid)?.line?)?;
        let workload = Workload::of(self.queue, self.cluster, &pod.uid, self.now.wall)?;
        if line.obstacles.kept_room && self.lacks_only_its_turn(&workload) {
            return Some(Refusal::Queued);
        }
        let cluster = &*self.cluster;
        let is_open = |Member { pod, .. }: &Member, node_info: &NodeInfo| {
            pod.constraints().affinity.allows(&node_info.node) && cluster.is_open_to(pod, &node_info.node)
        };
        let has_free_port = |member: &Member, node_info: &NodeInfo| {
            is_open(member, node_info) && node_info.taken_port(&member.pod).is_none()
        };
        if !workload.has_enough_room(cluster, is_open) || workload.has_enough_room(cluster, has_free_port) {
            return None;
        }
        let taken_port = |(member, _): (&Member, usize)| {
            let mut open = cluster.node_infos().filter(|node_info| is_open(member, node_info));
            open.find_map(|node_info| node_info.taken_port(&member.pod))
        };
        workload.shapes().find_map(taken_port).map(Refusal::PortTaken)
    }
}
