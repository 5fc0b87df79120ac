//! Finds a *witness* that a workload can start: a time, a node for each pod, and room in each of its pools and
//! budgets then. Of the earliest witnesses, it takes the one that keeps the fewest GPUs idle until then.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::candidate::{Ask, Candidate, Wish, ends};
use super::records::Bottleneck;
use super::workload::{Member, Workload};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::cluster::room::{Room, first_in_all};
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};
use crate::quota::check::{Pools, QuotaCheck};
use crate::quota::usage::Usage;
use crate::scheduling::fit::PreFilterState;

/// So many of the times at which something ends are tried one by one. Later ones are tried in growing steps.
const ONE_BY_ONE: usize = 16;

pub struct Search<'a> {
    pub cluster: &'a mut Cluster,
    pub usage: &'a Usage,
    pub workload: &'a Workload,
    pub now: Time,
}

impl Search<'_> {
    /// The earliest witness that starts before `too_late`. With `only`, just those nodes are tried.
    pub fn earliest(&mut self, too_late: Time, only: Option<&BTreeSet<Name>>) -> (Option<Plan>, Bottleneck) {
        let Self { workload, now, .. } = *self;
        let pools = QuotaCheck::rooms(self.cluster, self.usage, &workload.pods(), now);
        let Some(not_before) =
            first_in_all(&pools, now + 1, workload.shortest_stay()).filter(|&at| at < too_late)
        else {
            return (None, Bottleneck::Unknown);
        };
        let wish = Wish { key: &workload.key, position: workload.position, not_before, too_late, now };
        if let Some(plan) = self.in_place_of_another(wish) {
            return (Some(plan), Bottleneck::Pools);
        }
        let found = self.on_nodes(only, wish, &pools);
        let start = found.as_ref().and_then(Plan::later).unwrap_or(NEVER);
        let has_room = |(room, needs): &(Room, i128)| {
            room.least(now + 1, start.saturating_add(workload.longest_stay()) - now) >= *needs
        };
        (found, if pools.iter().all(has_room) { Bottleneck::Nodes } else { Bottleneck::Unknown })
    }

    /// A lone pod that waits for its pools can often take the very room of the pod whose end it waits for.
    fn in_place_of_another(&mut self, wish: Wish) -> Option<Plan> {
        let Wish { not_before: at, now, .. } = wish;
        let [member] = &self.workload.members[..] else { return None };
        if at == now + 1 {
            return None;
        }
        let cluster = &*self.cluster;
        let ask = Ask::new(&member.pod, 1);
        let wish = Wish { too_late: at + 1, ..wish };
        let freed_then = cluster.node_infos().filter(|node_info| {
            ask.is_possible_on(node_info, wish) && ends(cluster, node_info, now).any(|end| end == at)
        });
        let found = freed_then.filter_map(|node_info| Candidate::new(cluster, node_info, &ask, wish));
        let ideal = Vec::from_iter(found.filter(|candidate| candidate.idled(at) == 0));
        self.at(at, &HashMap::from([(member.shape, ideal)]))
    }

    fn node_infos(&self, only: Option<&BTreeSet<Name>>) -> Vec<&NodeInfo> {
        match only {
            Some(nodes) => nodes.iter().filter_map(|node| self.cluster.node_info(node)).collect(),
            None => self.cluster.node_infos().collect(),
        }
    }

    fn on_nodes(
        &mut self,
        only: Option<&BTreeSet<Name>>,
        wish: Wish,
        pools: &[(Room, i128)],
    ) -> Option<Plan> {
        let workload = self.workload;
        let (member, count) = workload.shapes().next()?;
        // Like pods can mostly start as soon as enough nodes have room, and they never can sooner.
        if count == workload.members.len() {
            let (start, candidates) = self.soonest(member, count, only, wish)?;
            if let Some(plan) = self.at(start, &HashMap::from([(member.shape, candidates)])) {
                return Some(plan);
            }
        }
        self.among(only, wish, pools)
    }

    /// When the nodes first have room for so many like pods, and which nodes do. Those found rule out later ones.
    fn soonest(
        &self,
        member: &Member,
        count: usize,
        only: Option<&BTreeSet<Name>>,
        mut wish: Wish,
    ) -> Option<(Time, Vec<Candidate>)> {
        let ask = Ask::new(&member.pod, count);
        let mut found = Vec::new();
        let mut places = BTreeMap::<Time, usize>::new();
        let mut start = None;
        for node_info in self.node_infos(only) {
            if ask.is_possible_on(node_info, wish)
                && member.may_use(node_info)
                && let Some(candidate) = Candidate::new(self.cluster, node_info, &ask, wish)
            {
                *places.entry(candidate.from).or_default() += candidate.most_places(&ask);
                found.push(candidate);
                let mut so_far = 0;
                start = places.iter().find_map(|(&from, more)| {
                    so_far += more;
                    (so_far >= count).then_some(from)
                });
                wish.too_late = start.map_or(wish.too_late, |start| start + 1);
            }
        }
        Some((start?, found))
    }

    /// Tries each time at which something ends on a node or in a pool.
    fn among(&mut self, only: Option<&BTreeSet<Name>>, wish: Wish, pools: &[(Room, i128)]) -> Option<Plan> {
        let Self { workload, now, .. } = *self;
        let stay = workload.shortest_stay();
        let node_infos = self.node_infos(only);
        let mut candidates = HashMap::new();
        for (member, count) in workload.shapes() {
            let ask = Ask::new(&member.pod, count);
            let possible = node_infos.iter().filter(|node_info| ask.is_possible_on(node_info, wish));
            let usable = possible.filter(|node_info| member.may_use(node_info));
            let found = usable.filter_map(|node_info| Candidate::new(self.cluster, node_info, &ask, wish));
            candidates.insert(member.shape, Vec::from_iter(found));
        }
        let firsts = candidates.values().map(|nodes| nodes.iter().map(|candidate| candidate.from).min());
        let first = firsts.collect::<Option<Vec<_>>>()?.into_iter().max()?;
        let mut times: Vec<_> = pools.iter().flat_map(|(room, _)| room.changes()).collect();
        for candidate in candidates.values().flatten() {
            let on_node = self.cluster.node_info(&candidate.node).into_iter();
            let ends = on_node.flat_map(|node_info| ends(self.cluster, node_info, now));
            times.extend(ends.filter(|&end| end > candidate.from).chain([candidate.from]));
        }
        times.retain(|&at| first <= at && at < wish.too_late && first_in_all(pools, at, stay) == Some(at));
        times.sort_unstable();
        times.dedup();
        earliest(&times, |at| self.at(at, &candidates))
    }

    /// The plan with its nodes as they are, if it is still a witness.
    pub fn confirm(&mut self, plan: &Plan) -> Option<Plan> {
        let Self { usage, now, .. } = *self;
        let at = plan.later().filter(|&at| at > now)?;
        self.workload.place_all(self.cluster, Start::At(at), now, |cluster, member| {
            let pre_filter =
                PreFilterState::with(cluster, &member.pod, at, Pools::Later { usage, now }).ok()?;
            place(cluster, member, &pre_filter, plan.node_of(&member.pod.uid)?, at, now)
        })
    }

    /// Puts each pod on the node where it idles the least, of those that have room at this time.
    fn at(&mut self, at: Time, candidates: &HashMap<u64, Vec<Candidate>>) -> Option<Plan> {
        let Self { usage, workload, now, .. } = *self;
        let old: HashSet<_> =
            self.cluster.plans.get(&workload.key).iter().flat_map(|plan| plan.nodes()).cloned().collect();
        let mut open = HashMap::new();
        for (member, count) in workload.shapes() {
            let mut nodes: Vec<_> =
                candidates[&member.shape].iter().filter(|one| one.places(at) > 0).collect();
            let places = nodes.iter().map(|one| one.places(at)).fold(0, usize::saturating_add);
            // Members with claims may share GPUs.
            if places < count && member.pod.claims.is_none() {
                return None;
            }
            nodes.sort_by_cached_key(|one| (one.idled(at), !old.contains(&one.node)));
            open.insert(member.shape, nodes.into_iter().peekable());
        }
        workload.place_all(self.cluster, Start::At(at), now, |cluster, member| {
            let pre_filter =
                PreFilterState::with(cluster, &member.pod, at, Pools::Later { usage, now }).ok()?;
            let open = open.get_mut(&member.shape)?;
            // A node that has no room for one pod has none for the next of the same shape.
            loop {
                if let Some(placed) = place(cluster, member, &pre_filter, &open.peek()?.node, at, now) {
                    return Some(placed);
                }
                open.next();
            }
        })
    }

    /// Whether the nodes would have room for all the pods, once every pod with a time limit has gone.
    pub fn has_nodes(&mut self) -> bool {
        let now = self.now;
        let staying = |node_info: &NodeInfo| node_info.without(|other| other.gone_by(now) != NEVER);
        let plan = self.workload.place_all(self.cluster, Start::Now, now, |cluster, member| {
            let pre_filter = PreFilterState::with(cluster, &member.pod, now, Pools::Ignored).ok()?;
            let mut usable = cluster.node_infos().filter(|node_info| member.may_use(node_info));
            usable.find_map(|node_info| fit(cluster, &pre_filter, &staying(node_info), now))
        });
        plan.is_some()
    }
}

/// The pod on this node at the time `at`, if it fits there then.
fn place(
    cluster: &Cluster,
    member: &Member,
    pre_filter: &PreFilterState,
    node: &Name,
    at: Time,
    now: Time,
) -> Option<Pod> {
    let node_info = cluster.node_info(node)?;
    if !member.may_use(node_info) {
        return None;
    }
    let timed_pods = cluster.timed_pods(node_info, now);
    let gone: Vec<_> = timed_pods.filter(|timed| timed.until <= at && !timed.is_stuck(now)).collect();
    let then = node_info.without(|other| gone.iter().any(|timed| timed.pod.uid == other.uid));
    fit(cluster, pre_filter, &then, at)
}

/// The pod on the node as that will be at the time `at`, if it fits.
fn fit(cluster: &Cluster, pre_filter: &PreFilterState, then: &NodeInfo, at: Time) -> Option<Pod> {
    if pre_filter.lacks(then).is_some() {
        return None;
    }
    Some(pre_filter.fit(then).ok()?.on(cluster, &then.node.name, at))
}

/// What `attempt` finds at the first of these times. Past the first few, it assumes that a time that suits is
/// followed only by others that do.
fn earliest<T>(times: &[Time], mut attempt: impl FnMut(Time) -> Option<T>) -> Option<T> {
    let mut failed = 0;
    let mut index = 0;
    let found = loop {
        if let Some(found) = attempt(*times.get(index)?) {
            break found;
        }
        failed = index + 1;
        index = if failed < ONE_BY_ONE { failed } else { (2 * failed).min(times.len() - 1).max(failed) };
    };
    let skipped = &times[failed..index];
    let first = skipped.partition_point(|&at| attempt(at).is_none());
    skipped.get(first).and_then(|&at| attempt(at)).or(Some(found))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_earliest_time_that_suits_is_found_among_any_number() {
        for count in 0..100 {
            let times: Vec<_> = (0..count).collect();
            for first in 0..=count {
                let found = super::earliest(&times, |at| (at >= first).then_some(at));
                assert_eq!(found, (first < count).then_some(first));
            }
        }
    }
}
