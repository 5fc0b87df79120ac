//! One pod, or the pods of a gang that must start together.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use super::line::{Line, shape};
use super::suitable::{Source, Suitable};
use super::{QueuedPod, SchedulingQueue};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::cluster::position::Position;
use crate::model::gpu::gpu_count;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::resource_list::CPU;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::parse::{Name, digest};
use crate::quota::waiting;
use crate::scheduling::unschedulable::places_for;

#[derive(Clone)]
pub struct Member {
    pub pod: Arc<Pod>,
    pub suitable: Suitable,
    /// Members that every rule treats alike have the same.
    pub shape: u64,
}

impl Member {
    /// Whether nothing but our rules and its room could keep the pod off this node.
    pub fn may_use(&self, node_info: &NodeInfo) -> bool {
        self.suitable.allows(&node_info.node) && self.pod.constraints().affinity.allows(&node_info.node)
    }
}

#[derive(Clone)]
pub struct Workload {
    /// The UID of a lone pod, or the key of a gang.
    pub key: Name,
    pub position: Position,
    /// The hardest to place come first.
    pub members: Vec<Member>,
}

impl Workload {
    /// The workload of a pod that is in line. There is none while its gang lacks pods, or has a turn already.
    pub fn of(queue: &SchedulingQueue, cluster: &Cluster, uid: &str, now: Time) -> Option<Self> {
        let waiting = queue.waiting.get(uid)?;
        let line = queue.lines.get(&waiting.line?)?;
        let position = cluster.position(&waiting.pod, now);
        let Some(membership) = waiting.pod.gang.as_ref().filter(|_| line.is_gang) else {
            return Some(Self { key: waiting.pod.uid.clone(), position, members: vec![member(waiting, 0)] });
        };
        let missing = cluster.gangs.get(&membership.key)?.missing();
        if missing == 0 || line.len() < missing || queue.turns.contains_key(&membership.key) {
            return None;
        }
        Some(Self { key: membership.key.clone(), position, members: members(queue, cluster, line, missing) })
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

    pub fn is_unasked(&self) -> bool {
        self.members.iter().any(|member| member.suitable.source == Source::Unasked)
    }

    /// Whether the scheduler has listed each node of this plan for its pod.
    pub fn is_sure_of(&self, plan: &Plan) -> bool {
        let is_sure = |member: &Member| match plan.node_of(&member.pod.uid) {
            Some(node) => member.suitable.is_sure_of(node),
            None => !member.suitable.is_in_doubt(),
        };
        self.members.iter().all(is_sure)
    }

    /// The same workload, kept to the nodes that the scheduler has listed.
    pub fn on_sure_nodes(&self) -> Self {
        let mut workload = self.clone();
        for member in &mut workload.members {
            member.suitable = member.suitable.sure_only();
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
        self.shapes().all(|(member, mut lacking)| {
            cluster.node_infos().filter(|one| suits(member, one)).any(|one| {
                let free = |resource: &str| one.capacity(resource) - one.used().get(resource);
                lacking = lacking.saturating_sub(places_for(&member.pod, &one.node, free));
                lacking == 0
            })
        })
    }

    /// Whether there are enough zones, or other domains, for the pods that must each have their own.
    fn has_enough_domains(&self, cluster: &Cluster) -> bool {
        self.shapes().all(|(member, count)| count == 1 || cluster.places_apart(&member.pod, count) == count)
    }

    /// Builds a plan by having `place` find each member a node. Each sees the room of those before it as kept. The
    /// cluster is left as it was.
    pub fn place_all(
        &self,
        cluster: &mut Cluster,
        start: Start,
        now: Time,
        mut place: impl FnMut(&Cluster, &Member) -> Option<Pod>,
    ) -> Option<Plan> {
        if !self.has_enough_domains(cluster) {
            return None;
        }
        let old = cluster.plans.remove(&self.key);
        let empty = Plan::new(self.key.clone(), self.position, start);
        let begins = empty.begins(now);
        cluster.plans.insert(empty);
        let is_whole = self.members.iter().all(|member| {
            let Some(placed) = place(cluster, member) else { return false };
            let planned = waiting::planned(cluster, placed, begins);
            cluster.plans.add_member(&self.key, planned);
            true
        });
        let plan = cluster.plans.remove(&self.key);
        if let Some(old) = old {
            cluster.plans.insert(old);
        }
        if is_whole { plan } else { None }
    }
}

fn member(waiting: &QueuedPod, shape: u64) -> Member {
    Member { pod: waiting.pod.clone(), suitable: waiting.suitable.clone(), shape }
}

/// The oldest pods of a gang's line. Those with the fewest nodes to choose from go first, and then the largest.
fn members(queue: &SchedulingQueue, cluster: &Cluster, line: &Line, count: usize) -> Vec<Member> {
    let mut members: Vec<Member> = Vec::with_capacity(count);
    for waiting in line.uids().take(count).filter_map(|uid| queue.waiting.get(uid)) {
        let own = digest((shape(cluster, &waiting.pod), waiting.pod.limit, &waiting.suitable));
        members.push(member(waiting, own));
    }
    if members.iter().any(|member| member.shape != members[0].shape) {
        let mut choices = HashMap::new();
        members.sort_by_cached_key(|Member { pod, suitable, shape }| {
            let suits = |NodeInfo { node, .. }: &&NodeInfo| {
                suitable.allows(node) && cluster.could_ever_take(pod, node) && cluster.is_open_to(pod, node)
            };
            let nodes = *choices.entry(*shape).or_insert_with(|| cluster.node_infos().filter(suits).count());
            (nodes, Reverse((gpu_count(&pod.amounts), pod.amounts.get(CPU))), *shape)
        });
    }
    members
}
