//! Finds a *witness* that a workload can start: a time, a node for each pod, and room in each of its pools and
//! budgets then. Of the earliest witnesses, it takes the one that keeps the fewest GPUs idle until then.

pub(super) mod candidate;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use self::candidate::{Candidate, PodNeeds, Query, times_room_opens};
use super::records::Bottleneck;
use super::workload::layout::Among;
use super::workload::{Member, Workload};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::cluster::room::{Room, first_in_all};
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};
use crate::quota::check::{Pools, QuotaCheck};
use crate::quota::guarantee::Prospect;
use crate::quota::usage::Usage;
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::places::{free_places, places_for};
use crate::scheduling::topology::chooser::{Site, most_places};

/// So many of the possible start times are tried one by one. Later times are tried in growing steps.
const ONE_BY_ONE: usize = 16;

type CandidatesByShape = HashMap<u64, Vec<Candidate>>;

/// A search for one workload. It borrows the cluster mutably to try plans out, and leaves it as it was.
pub struct Search<'a> {
    pub cluster: &'a mut Cluster,
    pub usage: &'a Usage,
    pub workload: &'a Workload,
    pub now: Time,
}

impl Search<'_> {
    /// The earliest witness that starts before `too_late`, and what decides its start. With `only`, just those nodes
    /// are tried.
    pub fn earliest(&mut self, too_late: Time, only: Option<&BTreeSet<Name>>) -> (Option<Plan>, Bottleneck) {
        let Self { workload, now, .. } = *self;
        let mut pools = QuotaCheck::rooms(self.cluster, self.usage, &workload.pods(), now);
        pools.extend(self.rooms_in_guarantees());
        let first_in_pools = first_in_all(&pools, now + 1, workload.shortest_stay());
        let Some(not_before) = first_in_pools.filter(|&at| at < too_late) else {
            return (None, Bottleneck::Unknown);
        };
        let query = Query { key: &workload.key, position: workload.position, not_before, too_late, now };
        if let Some(plan) = self.in_place_of_another(query) {
            return (Some(plan), Bottleneck::Pools);
        }
        let found = self.on_nodes(only, query, &pools);
        let start = found.as_ref().and_then(Plan::later).unwrap_or(NEVER);
        let has_room = |(room, needs): &(Room, i128)| {
            *needs > 0 && room.least(now + 1, start.saturating_add(workload.longest_stay()) - now) >= *needs
        };
        let bottleneck = if pools.iter().all(has_room) { Bottleneck::Nodes } else { Bottleneck::Unknown };
        (found, bottleneck)
    }

    /// What the guarantees leave the workload, as if that were more pools. If it can choose among stocks, it needs no
    /// certain amount of any, and the rooms only say at which times to try.
    fn rooms_in_guarantees(&self) -> Vec<(Room, i128)> {
        let prospects = Prospect::all(self.cluster, self.workload.pod(), self.now);
        let has_choice = prospects.len() > 1;
        let rooms = prospects.into_iter().flat_map(|prospect| prospect.rooms);
        rooms.map(|(room, needs)| (room, if has_choice { i128::MIN } else { needs })).collect()
    }

    /// A shortcut for a lone pod that waits for its pools. It can often take the very room of the pod whose end it
    /// waits for, and then leaves no GPU idle.
    fn in_place_of_another(&mut self, query: Query) -> Option<Plan> {
        let Query { not_before: at, now, .. } = query;
        let [member] = &self.workload.members[..] else { return None };
        if at == now + 1 {
            return None;
        }
        let cluster = &*self.cluster;
        let pod_needs = PodNeeds::new(&member.pod, 1);
        let query = Query { too_late: at + 1, ..query };
        let freed_then = cluster.node_infos().filter(|node_info| {
            pod_needs.is_possible_on(node_info, query)
                && times_room_opens(cluster, node_info, now).any(|time| time == at)
        });
        let found = freed_then.filter_map(|node_info| Candidate::new(cluster, node_info, &pod_needs, query));
        let ideal: Vec<_> = found.filter(|candidate| candidate.idled(at) == 0).collect();
        self.starting_at(at, &HashMap::from([(member.shape, ideal)]))
    }

    fn node_infos(&self, only: Option<&BTreeSet<Name>>) -> Vec<&NodeInfo> {
        match only {
            Some(nodes) => nodes.iter().filter_map(|node| self.cluster.node_info(node)).collect(),
            None => self.cluster.node_infos().collect(),
        }
    }

    /// The earliest witness, going by when nodes have room. Each of the `pools` comes with what the workload needs of
    /// it.
    fn on_nodes(
        &mut self,
        only: Option<&BTreeSet<Name>>,
        query: Query,
        pools: &[(Room, i128)],
    ) -> Option<Plan> {
        let workload = self.workload;
        let (member, count) = workload.shapes().next()?;
        // Pods of one shape can mostly start as soon as enough nodes have room, and they never can sooner.
        if count == workload.members.len() && workload.tie.is_none() {
            let (start, candidates) = self.soonest_for_one_shape(member, count, only, query)?;
            if let Some(plan) = self.starting_at(start, &HashMap::from([(member.shape, candidates)])) {
                return Some(plan);
            }
        }
        self.at_each_change(only, query, pools)
    }

    /// When the nodes first have room for `count` pods of one shape, and which nodes do. Once enough places are
    /// found, the nodes that would have room only later are skipped.
    fn soonest_for_one_shape(
        &self,
        member: &Member,
        count: usize,
        only: Option<&BTreeSet<Name>>,
        mut query: Query,
    ) -> Option<(Time, Vec<Candidate>)> {
        let pod_needs = PodNeeds::new(&member.pod, count);
        let mut found = Vec::new();
        let mut places = BTreeMap::<Time, usize>::new();
        let mut start = None;
        for node_info in self.node_infos(only) {
            if pod_needs.is_possible_on(node_info, query)
                && member.may_use(node_info)
                && let Some(candidate) = Candidate::new(self.cluster, node_info, &pod_needs, query)
            {
                *places.entry(candidate.from).or_default() += candidate.most_places(&pod_needs);
                found.push(candidate);
                start = first_time_with(&places, count);
                if let Some(start) = start {
                    query.too_late = start + 1;
                }
            }
        }
        Some((start?, found))
    }

    /// Tries each time at which room comes free on a node or in a pool.
    fn at_each_change(
        &mut self,
        only: Option<&BTreeSet<Name>>,
        query: Query,
        pools: &[(Room, i128)],
    ) -> Option<Plan> {
        let candidates = self.candidates_by_shape(only, query);
        let first = first_time_for_every_shape(&candidates)?;
        let mut times: Vec<_> = pools.iter().flat_map(|(room, _)| room.changes()).collect();
        for candidate in candidates.values().flatten() {
            if let Some(node_info) = self.cluster.node_info(&candidate.node) {
                times.extend(
                    times_room_opens(self.cluster, node_info, self.now).filter(|&at| at > candidate.from),
                );
            }
            times.push(candidate.from);
        }
        let stay = self.workload.shortest_stay();
        times.retain(|&at| first <= at && at < query.too_late && first_in_all(pools, at, stay) == Some(at));
        times.sort_unstable();
        times.dedup();
        let too_early = times.partition_point(|&at| !self.may_have_domains(&candidates, at));
        earliest(&times[too_early..], |at| self.starting_at(at, &candidates))
    }

    /// Whether a tied gang's domains could have room for it by this time. Once that is so, it stays so.
    fn may_have_domains(&self, candidates: &CandidatesByShape, at: Time) -> bool {
        let workload = self.workload;
        if workload.tie.is_none() {
            return true;
        }
        let pod_needs = PodNeeds::new(&workload.lead().pod, workload.slots);
        let open = candidates[&workload.lead().shape].iter().filter(|candidate| candidate.from <= at);
        let sites = self.sites(open, |candidate| candidate.most_places(&pod_needs));
        most_places(&sites, workload.tie.constraint) >= workload.slots
    }

    /// The candidates of a gang's leading shape, for the chooser of domains.
    fn sites<'c>(
        &self,
        candidates: impl Iterator<Item = &'c Candidate>,
        places: impl Fn(&Candidate) -> usize,
    ) -> Vec<Site<()>> {
        let Workload { tie, .. } = self.workload;
        let pod = &self.workload.lead().pod;
        let site = |candidate: &Candidate| {
            let node_info =
                self.cluster.node_info(&candidate.node).filter(|node| tie.constraint.admits_now(node))?;
            let when_empty = places_for(pod, &node_info.node, |resource| node_info.capacity(resource)).max(1);
            // Pods with claims may share GPUs.
            let places = if pod.may_claim_gpus() { when_empty } else { places(candidate).min(when_empty) };
            Site::new(node_info, tie, places, ())
        };
        candidates.filter_map(site).collect()
    }

    fn candidates_by_shape(&self, only: Option<&BTreeSet<Name>>, query: Query) -> CandidatesByShape {
        let node_infos = self.node_infos(only);
        let mut candidates = HashMap::new();
        for (member, count) in self.workload.shapes() {
            let pod_needs = PodNeeds::new(&member.pod, count);
            let possible = node_infos.iter().filter(|node_info| pod_needs.is_possible_on(node_info, query));
            let usable = possible.filter(|node_info| member.may_use(node_info));
            let found =
                usable.filter_map(|node_info| Candidate::new(self.cluster, node_info, &pod_needs, query));
            candidates.insert(member.shape, found.collect());
        }
        candidates
    }

    /// The plan with its nodes as they are, if it is still a witness.
    pub fn confirm(&mut self, plan: &Plan) -> Option<Plan> {
        let Self { usage, now, .. } = *self;
        let at = plan.later().filter(|&at| at > now)?;
        if !self.workload.is_together_in(self.cluster, plan) {
            return None;
        }
        self.workload.place_all(self.cluster, Start::At(at), now, |cluster, member| {
            let pre_filter =
                PreFilterState::with(cluster, &member.pod, at, Pools::Later { usage, now }).ok()?;
            place(cluster, member, &pre_filter, plan.node_of(&member.pod.uid)?, at, now)
        })
    }

    /// The witness that starts at this time, if there is one. Each pod goes on the node where it leaves the fewest
    /// GPUs idle, and among equals on a node of the workload's old plan.
    fn starting_at(&mut self, at: Time, candidates: &CandidatesByShape) -> Option<Plan> {
        let Self { usage, workload, now, .. } = *self;
        let old_plan = self.cluster.plans.get(&workload.key);
        let old_nodes: HashSet<_> = old_plan.into_iter().flat_map(Plan::nodes).cloned().collect();
        let mut best_first = HashMap::new();
        for (member, count) in workload.shapes() {
            let mut nodes: Vec<_> =
                candidates[&member.shape].iter().filter(|candidate| candidate.places(at) > 0).collect();
            let places = nodes.iter().map(|candidate| candidate.places(at)).fold(0, usize::saturating_add);
            // Members with claims may share GPUs.
            if places < count && member.pod.claims.is_none() {
                return None;
            }
            nodes.sort_by_cached_key(|candidate| (candidate.idled(at), !old_nodes.contains(&candidate.node)));
            best_first.insert(member.shape, nodes);
        }
        // A node that has no room for one pod has none for the next pod of the same shape, so it is not tried again.
        let mut full_nodes = HashMap::<_, usize>::new();
        let mut place_among = |cluster: &Cluster, member: &Member, among: &Among| {
            let pre_filter =
                PreFilterState::with(cluster, &member.pod, at, Pools::Later { usage, now }).ok()?;
            let full = full_nodes.entry((member.shape, among.id)).or_default();
            loop {
                let node = match &among.nodes {
                    Some(nodes) => nodes.get(*full)?,
                    None => &best_first[&member.shape].get(*full)?.node,
                };
                if let Some(placed) = place(cluster, member, &pre_filter, node, at, now) {
                    return Some(placed);
                }
                *full += 1;
            }
        };
        if workload.needs_domains(self.cluster) {
            let sites = self
                .sites(best_first[&workload.lead().shape].iter().copied(), |candidate| candidate.places(at));
            return workload.place_in_domains(self.cluster, Start::At(at), now, sites, &mut place_among);
        }
        workload.place_all(self.cluster, Start::At(at), now, |cluster, member| {
            place_among(cluster, member, &Among::default())
        })
    }

    /// Whether the nodes would have room for all the pods, once every pod with a time limit has gone, and those that
    /// `may_go` besides.
    pub fn has_nodes(&mut self, may_go: fn(&Pod) -> bool) -> bool {
        let now = self.now;
        let staying =
            |node_info: &NodeInfo| node_info.without(|other| other.gone_by(now) != NEVER || may_go(other));
        let mut place_among = |cluster: &Cluster, member: &Member, among: &Among| {
            let pre_filter = PreFilterState::with(cluster, &member.pod, now, Pools::Ignored).ok()?;
            let mut usable = among.node_infos(cluster).filter(|node_info| member.may_use(node_info));
            usable.find_map(|node_info| fit(cluster, &pre_filter, &staying(node_info), now))
        };
        let workload = self.workload;
        let plan = if workload.tie.is_none() {
            workload.place_all(self.cluster, Start::Now, now, |cluster, member| {
                place_among(cluster, member, &Among::default())
            })
        } else {
            let lead = workload.lead();
            let site = |node_info: &NodeInfo| {
                Site::new(node_info, &workload.tie, free_places(&lead.pod, &staying(node_info)), ())
            };
            let sites = self
                .cluster
                .node_infos()
                .filter(|node_info| lead.may_use(node_info))
                .filter_map(site)
                .collect();
            workload.place_in_domains(self.cluster, Start::Now, now, sites, &mut place_among)
        };
        plan.is_some()
    }
}

/// The first time by which there are `count` places, given how many `places` are added at each time.
fn first_time_with(places: &BTreeMap<Time, usize>, count: usize) -> Option<Time> {
    let mut so_far = 0;
    for (&from, more) in places {
        so_far += more;
        if so_far >= count {
            return Some(from);
        }
    }
    None
}

/// The first time by which each shape has a node with room.
fn first_time_for_every_shape(candidates: &CandidatesByShape) -> Option<Time> {
    let mut latest = None;
    for of_shape in candidates.values() {
        let first = of_shape.iter().map(|candidate| candidate.from).min()?;
        latest = latest.max(Some(first));
    }
    latest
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

/// What `attempt` finds at the first of these times at which it succeeds.
///
/// Past the first few times, it assumes that a success is followed only by successes. So it doubles the index until an
/// attempt succeeds, and then bisects the times that it has skipped.
pub(super) fn earliest<T>(times: &[Time], mut attempt: impl FnMut(Time) -> Option<T>) -> Option<T> {
    let mut after_failure = 0;
    let mut index = 0;
    let found = loop {
        if let Some(found) = attempt(*times.get(index)?) {
            break found;
        }
        after_failure = index + 1;
        index = if after_failure < ONE_BY_ONE {
            after_failure
        } else {
            (2 * after_failure).min(times.len() - 1).max(after_failure)
        };
    };
    let skipped = &times[after_failure..index];
    let first = skipped.partition_point(|&at| attempt(at).is_none());
    let earlier = skipped.get(first).and_then(|&at| attempt(at));
    Some(earlier.unwrap_or(found))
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
