//! When one node will have room for a pod, going by the pod's amounts alone. Holds, headroom and limits may still
//! refuse the pod.

use crate::model::cluster::Cluster;
use crate::model::cluster::position::Position;
use crate::model::cluster::room::{Room, first_in_all};
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::gpu::{gpu_count, is_gpu};
use crate::model::node_info::{Hold, NodeInfo, PodState};
use crate::model::pod::Pod;
use crate::model::reservation::Flag;
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};

/// Which workload looks for room, and between which times it may start.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// The key of the workload's own plan. The room that this plan keeps counts as free.
    pub key: &'a str,
    pub position: Position,
    pub not_before: Time,
    pub too_late: Time,
    pub now: Time,
}

/// What a pod needs of any node.
pub struct PodNeeds<'a> {
    pod: &'a Pod,
    /// How many such pods might share a node.
    count: usize,
    gpu_count: i64,
    /// The GPUs come first, as they rule out the most nodes.
    amounts: Vec<Amount<'a>>,
}

struct Amount<'a> {
    resource: &'a str,
    needs: i128,
    is_gpu: bool,
}

impl<'a> PodNeeds<'a> {
    pub fn new(pod: &'a Pod, count: usize) -> Self {
        let amount = |(resource, needs): (&'a Name, i64)| Amount {
            resource,
            needs: needs.into(),
            is_gpu: is_gpu(resource),
        };
        let mut amounts: Vec<_> = pod.amounts.iter().map(amount).collect();
        amounts.sort_by_key(|amount| !amount.is_gpu);
        Self { pod, count, gpu_count: gpu_count(&pod.amounts), amounts }
    }

    /// A quick test, which spares most nodes the work of [`Candidate::new`].
    pub fn is_possible_on(&self, node_info: &NodeInfo, query: Query) -> bool {
        let node = &node_info.node;
        let may_get_other_gpus = || node.has_dra() && !node.installed.covers(&self.pod.amounts);
        node_info.gpu_outlook().soonest(self.gpu_count) < query.too_late || may_get_other_gpus()
    }
}

/// A node that will have room for a pod in time.
pub struct Candidate {
    pub node: Name,
    /// The first time from which the node has room for the pod's whole stay.
    pub from: Time,
    /// Each resource that may run short, with what one pod needs of it. The GPUs come first.
    rooms: Vec<(Room, i128)>,
}

impl Candidate {
    /// `None` if the node will not have room before the query's `too_late`.
    pub fn new(cluster: &Cluster, node_info: &NodeInfo, pod_needs: &PodNeeds, query: Query) -> Option<Self> {
        let Query { key, position, not_before, too_late, now } = query;
        let node = &node_info.node;
        let contender = cluster.contender_on(&node.name, pod_needs.pod, position);
        let kept = cluster.plans.on(&node.name);
        let kept: Vec<_> =
            kept.filter(|kept| kept.plan.key != key && contender.is_behind(kept.plan)).collect();
        let mut rooms = Vec::new();
        let mut from = not_before;
        for &Amount { resource, needs, is_gpu } in &pod_needs.amounts {
            let free = i128::from(node_info.capacity(resource) - node_info.used().get(resource));
            let amount = |pod: &Pod| i128::from(pod.amounts.get(resource));
            let planned = || kept.iter().map(|kept| amount(kept.pod)).sum::<i128>();
            let is_plenty = !is_gpu && free - planned() >= needs * pod_needs.count as i128;
            // A claim's GPUs may turn out to be of another resource.
            let is_served_otherwise =
                || !node.installed.has(resource) && cluster.could_ever_take(pod_needs.pod, node);
            if is_plenty || is_served_otherwise() {
                continue;
            }
            let mut steps = Vec::with_capacity(node_info.pods().len() + 2 * kept.len());
            steps.extend(leaving(cluster, node_info, now).map(|timed| (timed.until, amount(timed.pod))));
            for kept in &kept {
                steps.extend(Room::taken(kept.plan.begins(now), kept.pod.stay(), amount(kept.pod)));
            }
            rooms.push((Room::new(now, free, steps), needs));
            from = first_in_all(&rooms, from, pod_needs.pod.stay()).filter(|&from| from < too_late)?;
        }
        Some(Self { node: node.name.clone(), from, rooms })
    }

    /// The most such pods that could start here at this time.
    pub fn places(&self, at: Time) -> usize {
        if at < self.from {
            return 0;
        }
        let places = self.rooms.iter().map(|(room, needs)| (room.at(at) / needs).max(0) as usize);
        places.min().unwrap_or(usize::MAX)
    }

    /// The most of these pods that could start here at any time. Pods with claims may share GPUs.
    pub fn most_places(&self, pod_needs: &PodNeeds) -> usize {
        if pod_needs.pod.claims.is_some() {
            return pod_needs.count;
        }
        let places = self.rooms.iter().map(|(room, needs)| (room.most() / needs) as usize);
        places.fold(pod_needs.count, usize::min)
    }

    /// The GPU-seconds that would be left idle if the pod's room were kept from `at`. For a pod without GPUs, it
    /// counts the first resource that may run short.
    pub fn idled(&self, at: Time) -> i128 {
        self.rooms.first().map_or(0, |(room, needs)| room.idled(*needs, at))
    }
}

/// The pods whose end a plan can count on.
fn leaving<'a>(
    cluster: &'a Cluster,
    node_info: &'a NodeInfo,
    now: Time,
) -> impl Iterator<Item = TimedPod<'a>> {
    let timed_pods = cluster.timed_pods(node_info, now);
    timed_pods.filter(move |timed| {
        timed.until != NEVER && !timed.is_stuck(now) && timed.state != PodState::Nominated
    })
}

/// The times at which a waiting pod may get room on the node: a pod, a plan or a reservation ends, or a magnetic
/// reservation starts.
pub fn times_room_opens<'a>(
    cluster: &'a Cluster,
    node_info: &'a NodeInfo,
    now: Time,
) -> impl Iterator<Item = Time> {
    let of_pods = leaving(cluster, node_info, now).map(|timed| timed.until);
    let kept = cluster.plans.on(&node_info.node.name);
    let of_plans = kept.map(move |kept| kept.pod.gone_by(kept.plan.begins(now)).saturating_add(1));
    of_pods.chain(of_plans).chain(times_holds_open_room(node_info, now))
}

pub fn times_holds_open_room(node_info: &NodeInfo, now: Time) -> impl Iterator<Item = Time> {
    node_info.holds().iter().flat_map(move |hold| times_hold_opens_room(hold, now))
}

/// The start of the hold's next occurrence, if that may draw pods in, and the time at which the occurrence is released.
fn times_hold_opens_room(hold: &Hold, now: Time) -> impl Iterator<Item = Time> {
    let window = hold.assignment.schedule.windows(now).next();
    let magnetic_start = match window {
        Some(window) if now < window.start && hold.reservation.has(Flag::Magnetic) => Some(window.start),
        _ => None,
    };
    let release = window.map(|window| window.released);
    magnetic_start.into_iter().chain(release)
}
