//! A workload is one pod, or the pods of a gang that must start together.

mod domains;
pub mod layout;
pub mod trial;

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use super::line::{Line, shape};
use super::suitable::{Source, Suitable};
use super::{QueuedPod, SchedulingQueue};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::Plan;
use crate::model::cluster::position::Position;
use crate::model::gpu::gpu_count;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::resource_list::CPU;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::parse::{Name, digest};
use crate::scheduling::places::free_places;
use crate::scheduling::topology::confinement::Confinement;
use crate::scheduling::topology::constraint::Tie;

#[derive(Clone)]
pub struct Member {
    pub pod: Arc<Pod>,
    pub suitable: Suitable,
    /// Members that every rule treats alike have the same shape.
    pub shape: u64,
    confinement: Option<Arc<Confinement>>,
    /// Whether it has the keys or the affinity that tie a gang together.
    may_be_tied: bool,
    /// Which of the chooser's places it takes. `None` for a pod that goes beside the others.
    slot: Option<usize>,
}

impl Member {
    fn new(cluster: &Cluster, QueuedPod { pod, suitable, .. }: &QueuedPod, shape: u64, now: Time) -> Self {
        Self {
            pod: pod.clone(),
            suitable: suitable.clone(),
            shape,
            confinement: Confinement::of(cluster, pod, now).map(Arc::new),
            may_be_tied: pod.is_tied(),
            slot: None,
        }
    }

    /// Whether it may use only the domains of its gang.
    pub fn is_confined(&self) -> bool {
        self.confinement.is_some()
    }

    /// A sort key that puts a gang's pods in the order of their indexes, and those without an index last.
    fn order(&self) -> impl Ord + use<> {
        let index = self.pod.gang.as_ref().and_then(|membership| membership.index.clone());
        (index.is_none(), index, self.pod.age())
    }

    /// Whether nothing but our rules and a lack of room could keep the pod off this node.
    pub fn may_use(&self, node_info: &NodeInfo) -> bool {
        self.suitable.allows(&node_info.node)
            && self.pod.constraints().affinity.allows(&node_info.node)
            && self.confinement.as_ref().is_none_or(|confinement| confinement.allows(node_info))
    }
}

#[derive(Clone)]
pub struct Workload {
    /// The UID of a lone pod, or the key of a gang.
    pub key: Name,
    pub position: Position,
    /// The hardest to place come first.
    pub members: Vec<Member>,
    /// What keeps the pods of a gang together.
    pub tie: Tie,
    /// The index of the first member of the shape that the chooser of domains counts.
    lead: usize,
    /// How many places the chooser must find.
    pub slots: usize,
    /// The answer of [`Self::has_enough_domains`]. It takes a look at every node, and is the same for every start.
    enough_domains: OnceCell<bool>,
}

impl Workload {
    /// The workload of a pod that is in line. There is none while its gang lacks pods, or has a turn already.
    pub fn of(queue: &SchedulingQueue, cluster: &Cluster, uid: &str, now: Time) -> Option<Self> {
        let waiting = queue.waiting.get(uid)?;
        let line = queue.lines.get(&waiting.line?)?;
        let position = cluster.position(&waiting.pod, now);
        let membership = if line.is_gang { waiting.pod.gang.as_ref() } else { None };
        let Some(membership) = membership else {
            return Some(Self::new(
                waiting.pod.uid.clone(),
                position,
                vec![Member::new(cluster, waiting, 0, now)],
            ));
        };
        let gang = cluster.gangs.get(&membership.key)?;
        let missing = gang.missing();
        if missing == 0 || line.len() < missing || queue.turns.contains_key(&membership.key) {
            return None;
        }
        let mut workload =
            Self::new(membership.key.clone(), position, gang_members(queue, cluster, line, missing, now));
        let memberships = workload.members.iter().filter_map(|member| member.pod.gang.as_ref());
        let most_tied = memberships.max_by_key(|tied| (tied.locality.is_some(), tied.shared_labels.len()))?;
        let tie = if line.takes_wider_domain(now) {
            Tie::required(cluster, most_tied)
        } else {
            Tie::wanted(cluster, most_tied)
        };
        workload.set_tie(gang, tie);
        Some(workload)
    }

    fn new(key: Name, position: Position, members: Vec<Member>) -> Self {
        Self {
            key,
            position,
            members,
            tie: Tie::default(),
            lead: 0,
            slots: 1,
            enough_domains: OnceCell::new(),
        }
    }

    /// Any of its pods.
    pub fn pod(&self) -> &Arc<Pod> {
        &self.members[0].pod
    }

    pub fn pods(&self) -> Vec<Arc<Pod>> {
        self.members.iter().map(|member| member.pod.clone()).collect()
    }

    pub fn is_lone(&self) -> bool {
        self.key == self.pod().uid
    }

    pub fn shortest_stay(&self) -> Seconds {
        self.members.iter().map(|member| member.pod.stay()).fold(NEVER, Seconds::min)
    }

    pub fn longest_stay(&self) -> Seconds {
        self.members.iter().map(|member| member.pod.stay()).fold(0, Seconds::max)
    }

    /// Whether some pod has hidden constraints, and has not been tried by the scheduler.
    pub fn is_untried(&self) -> bool {
        self.members.iter().any(|member| member.suitable.source == Source::Untried)
    }

    /// Whether the scheduler has listed each node of this plan for its pod.
    pub fn has_listed_nodes_in(&self, plan: &Plan) -> bool {
        let is_on_listed_node = |member: &Member| match plan.node_of(&member.pod.uid) {
            Some(node) => member.suitable.is_listed(node),
            None => !member.suitable.may_suit_unlisted_nodes(),
        };
        self.members.iter().all(is_on_listed_node)
    }

    /// The same workload, kept to the nodes that the scheduler has listed.
    pub fn on_listed_nodes(&self) -> Self {
        let mut workload = self.clone();
        for member in &mut workload.members {
            member.suitable = member.suitable.listed_only();
        }
        workload
    }

    /// The same workload with another time limit.
    pub fn with_limit(&self, limit: Seconds) -> Self {
        let mut workload = self.clone();
        for member in &mut workload.members {
            Arc::make_mut(&mut member.pod).limit = limit;
        }
        workload
    }

    /// One member of each shape, with how many have that shape.
    pub fn shapes(&self) -> impl Iterator<Item = (&Member, usize)> {
        self.members.chunk_by(|a, b| a.shape == b.shape).map(|alike| (&alike[0], alike.len()))
    }

    /// Whether the nodes that `suits` accepts have free room for each shape, by its amounts alone. That spares a
    /// large gang the search for nodes.
    pub fn has_enough_room(&self, cluster: &Cluster, suits: impl Fn(&Member, &NodeInfo) -> bool) -> bool {
        let has_room_for = |member: &Member, count: usize| {
            let mut lacking = count;
            for node_info in cluster.node_infos().filter(|node_info| suits(member, node_info)) {
                lacking = lacking.saturating_sub(free_places(&member.pod, node_info));
                if lacking == 0 {
                    return true;
                }
            }
            false
        };
        self.shapes().all(|(member, count)| has_room_for(member, count))
    }

    /// Whether there are enough zones, or other domains, for the pods that must each have their own.
    pub fn has_enough_domains(&self, cluster: &Cluster) -> bool {
        let has_domains = |(member, count): (&Member, usize)| {
            count == 1 || cluster.places_apart(&member.pod, count) == count
        };
        *self.enough_domains.get_or_init(|| self.shapes().all(has_domains))
    }
}

/// The `count` oldest pods of a gang's line, the hardest to place first, and then by index.
fn gang_members(
    queue: &SchedulingQueue,
    cluster: &Cluster,
    line: &Line,
    count: usize,
    now: Time,
) -> Vec<Member> {
    let mut members: Vec<Member> = Vec::with_capacity(count);
    for waiting in line.uids().take(count).filter_map(|uid| queue.waiting.get(uid)) {
        let member_shape = digest((shape(cluster, &waiting.pod), waiting.pod.limit, &waiting.suitable));
        members.push(Member::new(cluster, waiting, member_shape, now));
    }
    members.sort_by_cached_key(Member::order);
    if members.iter().any(|member| member.shape != members[0].shape) {
        sort_hardest_first(cluster, &mut members);
    }
    members
}

/// The members with the fewest nodes to choose from go first, and then the largest. Each shape stays together.
fn sort_hardest_first(cluster: &Cluster, members: &mut [Member]) {
    let mut nodes_by_shape = HashMap::new();
    for member in &*members {
        nodes_by_shape.entry(member.shape).or_insert_with(|| count_possible_nodes(cluster, member));
    }
    members.sort_by_cached_key(|Member { pod, shape, .. }| {
        let size = (gpu_count(&pod.amounts), pod.amounts.get(CPU));
        (nodes_by_shape[shape], Reverse(size), *shape)
    });
}

fn count_possible_nodes(cluster: &Cluster, Member { pod, suitable, .. }: &Member) -> usize {
    let is_possible = |NodeInfo { node, .. }: &&NodeInfo| {
        suitable.allows(node) && cluster.could_ever_take(pod, node) && cluster.is_open_to(pod, node)
    };
    cluster.node_infos().filter(is_possible).count()
}
