//! Which waiting pods are told why they wait, and when they are told again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::line::{Obstacles, Unplanned, shape};
use super::records::LastNotice;
use super::starting::node_search::NodeSearch;
use super::suitable::Source;
use super::workload::{Member, Workload};
use super::{Dispatcher, QueuedPod};
use crate::model::cluster::Cluster;
use crate::model::cluster::entitlement::Entitlement;
use crate::model::cluster::plans::Plan;
use crate::model::cluster::position::Class;
use crate::model::gangs::MemberState;
use crate::model::node::Node;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::pod::{Age, Pod};
use crate::parse::time::{Seconds, Time};
use crate::parse::{Name, digest};
use crate::quota::check::Pools;
use crate::quota::guarantee;
use crate::scheduling::gate;
use crate::scheduling::refusal::Refusal;
use crate::scheduling::topology::chooser::most_places;
use crate::scheduling::topology::shortage::DomainShortage;
use crate::scheduling::why::{self, Reason};

/// So many pods of each line are told. The pods further back keep the reason that they were created with, or each
/// change would take thousands of writes.
const NOTIFIED_OF_A_LINE: usize = 100;
/// How many reasons are worked out in a second. Each may look at every node.
const CHECKS_PER_SECOND: usize = 100;
/// A pod whose amounts or planned start have changed, but not the kind of its reason, is told only this often.
const REFRESH_INTERVAL: Seconds = 10;
const REFRESHES_PER_SECOND: usize = 10;

/// A reason to write on a pod, and into an Event.
pub struct Notice {
    pub pod: Arc<Pod>,
    pub reason: Reason,
    /// The reason with the planned start and the advice.
    pub message: String,
}

/// Which pod's reason is worked out first. The fields are compared in order, and the lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Urgency {
    /// `None` for a pod whose reason was never worked out.
    checked_at: Option<Time>,
    age: Age,
}

/// What the notices of one second share.
#[derive(Default)]
struct Batch {
    /// The reasons of the gangs' pods, by the gang's key and the pod's shape.
    gang_reasons: HashMap<(Name, u64), Option<Reason>>,
    /// How many pods were told new details of the same kind of reason.
    refreshes: usize,
}

impl Dispatcher<'_> {
    /// Rises with every change that could alter a reason.
    fn revision(&self) -> u64 {
        self.cluster.revision() + self.queue.agenda.revision
    }

    /// The pods whose reason may have changed.
    fn pods_to_notify(&self) -> impl Iterator<Item = &QueuedPod> {
        let in_line = self.queue.lines.values().flat_map(|line| line.uids().take(NOTIFIED_OF_A_LINE));
        let in_line = in_line.filter_map(|uid| self.queue.get(uid));
        let others = self.queue.pods().filter(|waiting| waiting.line.is_none());
        in_line.chain(others).filter(|waiting| self.may_need_notice(waiting))
    }

    fn may_need_notice(&self, waiting: &QueuedPod) -> bool {
        let constraints = waiting.pod.constraints();
        let is_stored = constraints.arrival.is_some() && !constraints.is_vacancy;
        let is_starting = waiting.is_approved || self.cluster.plans.turn_of(&waiting.pod.uid).is_some();
        let is_up_to_date =
            waiting.last_notice.is_some_and(|notice| notice.revision == Some(self.revision()));
        waiting.pod.governed && is_stored && !constraints.gated && !is_starting && !is_up_to_date
    }

    pub fn has_pods_to_notify(&self) -> bool {
        self.pods_to_notify().next().is_some()
    }

    /// The reasons that are new. Call it once a second.
    pub fn notices(&mut self) -> Vec<Notice> {
        // A pod that has just started may have filled its team's guarantee, which moves the team's other pods back.
        if !self.cluster.teams.is_empty() {
            self.reorder();
        }
        let mut batch = Batch::default();
        let mut notices = Vec::new();
        for pod in self.pods_to_check() {
            if let Some(notice) = self.notice(pod, &mut batch) {
                notices.push(notice);
            }
        }
        notices
    }

    /// The pods whose reasons are worked out in this second. They are taken from each namespace in rotation, so that a
    /// namespace with thousands of pods keeps no other waiting.
    fn pods_to_check(&self) -> Vec<Arc<Pod>> {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for waiting in self.pods_to_notify().filter(|waiting| waiting.is_overdue(self.now.monotonic)) {
            let checked_at = waiting.last_notice.map(|notice| notice.checked_at);
            let urgency = Urgency { checked_at, age: waiting.pod.age() };
            by_namespace.entry(&waiting.pod.namespace).or_default().push((urgency, &waiting.pod));
        }
        let mut due = Vec::new();
        for pods in by_namespace.values_mut() {
            pods.sort_unstable_by_key(|&(urgency, _)| urgency);
            for (round, &(urgency, pod)) in pods.iter().take(CHECKS_PER_SECOND).enumerate() {
                due.push(((round, urgency), pod.clone()));
            }
        }
        due.sort_unstable_by_key(|&(order, _)| order);
        due.into_iter().take(CHECKS_PER_SECOND).map(|(_, pod)| pod).collect()
    }

    /// Works out the pod's reason, and returns a notice if the pod is to be told now.
    fn notice(&mut self, pod: Arc<Pod>, batch: &mut Batch) -> Option<Notice> {
        let now = self.now.wall;
        let revision = Some(self.revision());
        let reason = match &pod.gang {
            Some(gang) if self.cluster.gangs.starts_whole(&pod) => {
                let kind = (gang.key.clone(), shape(self.cluster, &pod));
                batch.gang_reasons.entry(kind).or_insert_with(|| self.reason_of_gang(&pod)).clone()
            }
            _ => self.reason_of(&pod),
        };
        let reason =
            reason.map(|reason| self.by_guarantee(&pod, &reason.refusal).map_or(reason, Reason::from));
        let start = self.cluster.plans.of(&pod.uid).and_then(Plan::later);
        let word = reason.as_ref().map_or("", |reason| reason.refusal.reason());
        let new =
            LastNotice { word, digest: digest((&reason, start)), written_at: now, checked_at: now, revision };
        let waiting = self.queue.waiting.get_mut(&pod.uid)?;
        if let Some(old) = &mut waiting.last_notice {
            old.checked_at = now;
            if old.digest == new.digest || reason.is_none() {
                old.revision = revision;
                return None;
            }
            if old.word == word {
                if now < old.written_at + REFRESH_INTERVAL || batch.refreshes >= REFRESHES_PER_SECOND {
                    old.revision = None;
                    return None;
                }
                batch.refreshes += 1;
            }
        }
        waiting.last_notice = Some(new);
        let reason = reason?;
        Some(Notice { message: reason.message(self.cluster, &pod, start, now), pod, reason })
    }

    /// Tells a workload that lacks room how it stands with the guarantees, if they decide when it gets that.
    fn by_guarantee(&self, pod: &Pod, refusal: &Refusal) -> Option<Refusal> {
        let cluster = &*self.cluster;
        let now = self.now.wall;
        let lacks_room = matches!(
            refusal,
            Refusal::NoRoom(_) | Refusal::GangWaits { .. } | Refusal::Taken | Refusal::NotEmpty
        );
        if !lacks_room || !self.is_settled {
            return None;
        }
        let is_within = cluster.entitlements(pod, now).iter().any(Entitlement::is_own);
        if !is_within || cluster.position(pod, now).class < Class::Reclaiming {
            return guarantee::check_workload(cluster, pod, now).err().map(Refusal::Guarantee);
        }
        let quota = cluster.teams.tree.team_of(&pod.namespace).quota.as_ref()?;
        let start = cluster.plans.of(&pod.uid).and_then(Plan::later);
        if start.is_some_and(|start| start <= now + quota.reclaim_within) {
            return Some(Refusal::Reclaims { quota: quota.name.clone() });
        }
        let line = self.queue.lines.get(&self.queue.line_key_of(&pod.uid)?)?;
        let was_sought = start.is_some() || matches!(line.unplanned, Unplanned::NoWitness { .. });
        if !was_sought || !pod.constraints().ours {
            return None;
        }
        Some(Refusal::BrokenUp {
            quota: quota.name.clone(),
            reservation: reservation_in_way(cluster, pod, now),
        })
    }

    /// Why a pod that starts by itself waits.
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
        if by_nodes.is_none() && !self.is_settled && waiting.is_behind_gate() {
            return Some(Refusal::Handover.into());
        }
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

    /// Why a pod waits whose gang starts whole.
    fn reason_of_gang(&mut self, pod: &Arc<Pod>) -> Option<Reason> {
        let waiting = self.cluster.gangs.of(pod)?.in_state(MemberState::Waiting);
        let members: Vec<_> = waiting.filter_map(|member| self.queue.get(&member.uid)).collect();
        let suits = |node: &Node| members.iter().any(|member| self.may_ever_use(member, node));
        let refusal = why::of_gang(self.cluster, Pools::Counted(self.usage), pod, &suits, self.now.wall)?;
        // Neither room on nodes nor room under a limit would help if the scheduler rules out a member everywhere.
        if matches!(refusal, Refusal::GangWaits { .. } | Refusal::Limit(_))
            && let Some(ruled_out) = members.iter().find(|member| member.is_ruled_out())
        {
            return Some(Refusal::Unschedulable { fellow: Some(ruled_out.pod.name.clone()) }.into());
        }
        if matches!(refusal, Refusal::GangWaits { .. })
            && let Some(obstacle) = self.obstacle_beside_room(pod)
        {
            return Some(obstacle.into());
        }
        Some(refusal.into())
    }

    /// What keeps a gang waiting although the nodes have room for it, if we can tell.
    fn obstacle_beside_room(&mut self, pod: &Pod) -> Option<Refusal> {
        let line = self.queue.lines.get(&self.queue.line_key_of(&pod.uid)?)?;
        let workload = Workload::of(self.queue, self.cluster, &pod.uid, self.now.wall)?;
        if line.obstacles.kept_room && self.lacks_only_its_turn(&workload) {
            return Some(Refusal::Queued);
        }
        if let Some(shortage) = self.domain_shortage(&workload) {
            return Some(Refusal::NoFreeDomain(Box::new(shortage)));
        }
        if workload.has_enough_room(self.cluster, Member::may_use)
            && let Err(beyond) = guarantee::check_workload(self.cluster, pod, self.now.wall)
        {
            return Some(Refusal::Guarantee(beyond));
        }
        let cluster = &*self.cluster;
        let is_open = |Member { pod, .. }: &Member, node_info: &NodeInfo| {
            pod.constraints().affinity.allows(&node_info.node) && cluster.is_open_to(pod, &node_info.node)
        };
        let has_free_singletons = |member: &Member, node_info: &NodeInfo| {
            is_open(member, node_info) && node_info.taken_singleton(&member.pod).is_none()
        };
        let lacks_only_singletons = workload.has_enough_room(cluster, is_open)
            && !workload.has_enough_room(cluster, has_free_singletons);
        if !lacks_only_singletons {
            return None;
        }
        let taken_singleton = |(member, _): (&Member, usize)| {
            let mut open = cluster.node_infos().filter(|node_info| is_open(member, node_info));
            open.find_map(|node_info| node_info.taken_singleton(&member.pod)).map(Refusal::taken)
        };
        workload.shapes().find_map(taken_singleton)
    }

    /// How far a tied gang's domains are from having room for it, if they have too little.
    fn domain_shortage(&mut self, gang: &Workload) -> Option<DomainShortage> {
        let tie = &gang.tie;
        if tie.is_none() {
            return None;
        }
        let node_search = NodeSearch::new(gang, self.usage, self.approvals(), self.now.wall);
        let mut obstacles = Obstacles::default();
        let sites = node_search.sites(self.cluster, gang, &mut obstacles);
        let cluster = &*self.cluster;
        let places = most_places(&sites, tie.constraint);
        if places >= gang.slots || obstacles.guarantee {
            return None;
        }
        let mut shortage = DomainShortage::new(cluster, tie, &sites, gang.slots, places);
        let lead = &gang.lead().pod;
        let is_closed = |node_info: &&NodeInfo| {
            let affinity = &lead.constraints().affinity;
            let node = &node_info.node;
            affinity.selects(node)
                && !affinity.allows(node)
                && tie.area_of(node_info).is_some()
                && cluster.could_ever_take(lead, node)
        };
        shortage.closed_nodes = cluster.node_infos().filter(is_closed).count();
        let plan = cluster.plans.get(&gang.key);
        shortage.start = plan.and_then(Plan::later);
        let line = self.queue.line_key_of(&gang.pod().uid).and_then(|key| self.queue.lines.get(&key));
        shortage.widens_at = line.and_then(|line| line.widens_at());
        if tie.constraint.segment().is_none() {
            let node_info = plan.and_then(|plan| cluster.node_info(plan.node_of(&lead.uid)?));
            shortage.domain = node_info.and_then(|node_info| tie.domain_name(node_info));
        }
        Some(shortage)
    }
}

/// A reservation that would be open during the pod's stay, on a node that could take the pod.
fn reservation_in_way(cluster: &Cluster, pod: &Pod, now: Time) -> Option<Name> {
    let with_holds = cluster.node_infos().filter(|node_info| !node_info.holds().is_empty());
    let suitable = with_holds.filter(|node_info| cluster.could_ever_take(pod, &node_info.node));
    let opens_in_stay = |hold: &&Hold| hold.opens_before(pod.gone_by(now), now);
    suitable.flat_map(NodeInfo::holds).find(opens_in_stay).map(|hold| hold.reservation.name.clone())
}
