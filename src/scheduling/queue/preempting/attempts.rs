//! One attempt to make room for a whole workload on given terms. A tied gang first has each domain priced, and then
//! evicts only in the cheapest.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::parse::time::Time;
use crate::parse::{Name, digest};
use crate::quota::check::Pools;
use crate::quota::usage::Usage;
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::places::places_for;
use crate::scheduling::preemption::attempt::{Attempt, Patience, Request, Victims};
use crate::scheduling::preemption::candidates::Candidates;
use crate::scheduling::preemption::shortage::{Relief, Shortage};
use crate::scheduling::queue::workload::layout::{Among, Layout};
use crate::scheduling::queue::workload::trial::Trial;
use crate::scheduling::queue::workload::{Member, Workload};
use crate::scheduling::topology::chooser::{self, Site};
use crate::scheduling::topology::constraint::{Area, Tie};
use crate::scheduling::victims::Cost;

/// The result of one attempt.
pub struct Outcome {
    pub plan: Plan,
    pub victims: Victims,
    pub cost: Cost,
    /// When the pods in the way will be gone.
    pub until: Option<Time>,
}

/// What one attempt may count on.
#[derive(Clone, Copy)]
pub struct Terms<'t> {
    pub patience: Patience,
    pub start: Time,
    pub relief: &'t Relief,
    pub only: Option<&'t BTreeSet<usize>>,
    pub written_off: &'t BTreeSet<usize>,
}

/// A search for one workload. It borrows the cluster mutably to try plans out, and leaves it as it was.
pub struct Search<'a> {
    pub cluster: &'a mut Cluster,
    pub usage: &'a Usage,
    pub workload: &'a Workload,
    pub candidates: &'a Candidates,
    pub shortage: &'a Shortage<'a>,
    pub now: Time,
    /// How many attempts it has made.
    pub attempts: usize,
}

impl<'a> Search<'a> {
    /// Whether the nodes would have the amounts for each shape, if all had gone who could by this time.
    pub fn has_enough_room(&self, at: Time) -> bool {
        let Workload { tie, slots, .. } = self.workload;
        let has_room = |(member, count)| {
            let sites = self.sites_for(member, &Tie::default(), at);
            sites.iter().map(|site| site.places).fold(0, usize::saturating_add) >= count
        };
        let has_domains =
            || chooser::most_places(&self.sites_for(self.workload.lead(), tie, at), tie.constraint) >= *slots;
        self.workload.shapes().all(has_room) && (tie.is_none() || has_domains())
    }

    /// The nodes that such a pod may use, in order of name, with their places once all have gone who could by this time.
    fn sites_for(&self, member: &Member, tie: &Tie, at: Time) -> Vec<Site<()>> {
        let mut sites = Vec::new();
        for site in &self.candidates.sites {
            let Some(node_info) = self.cluster.node_info(&site.node) else { continue };
            if !member.may_use(node_info) || !tie.constraint.admits_now(node_info) {
                continue;
            }
            let gone = site.occupants.iter().filter(|occupant| self.candidates.gone_by(occupant) <= at);
            let places = places_for(&member.pod, &node_info.node, |resource| {
                let freed: i64 = gone.clone().map(|occupant| occupant.pod.amounts.get(resource)).sum();
                node_info.capacity(resource) - node_info.used().get(resource) + freed
            });
            sites.extend(Site::new(node_info, tie, places, ()));
        }
        sites
    }

    pub fn attempt(&mut self, terms: Terms) -> Option<Outcome> {
        let Self { workload, now, .. } = *self;
        self.attempts += 1;
        if !workload.has_enough_domains(self.cluster) {
            return None;
        }
        if workload.tie.is_none() {
            return self.attempt_in(&Layout::default(), terms).ok();
        }
        let constraint = workload.tie.constraint;
        let by_area = self.sites_by_area();
        let placer = self.placer(terms);
        let mut trial = Trial::new(self.cluster, workload, Start::At(terms.start), now);
        let mut offers = Vec::new();
        for sites in &by_area {
            offers.extend(placer.price(&mut trial, sites));
        }
        drop(trial);
        for round in 0..workload.rounds(self.cluster) {
            let shares = chooser::choose(&offers, workload.slots, constraint)?;
            let layout = Layout::new(workload, self.cluster, &offers, &shares, round);
            match self.attempt_in(&layout, terms) {
                Ok(outcome) => return Some(outcome),
                Err(failed_area) => {
                    let dearest =
                        offers.iter().rposition(|offer| Some(offer.area(constraint)) == failed_area)?;
                    offers.remove(dearest);
                }
            }
        }
        None
    }

    /// The sites of each area that could ever have room for the gang, or for one of its segments.
    fn sites_by_area(&self) -> Vec<Vec<Site<()>>> {
        let Workload { tie, slots, .. } = self.workload;
        let mut by_area = BTreeMap::<_, Vec<_>>::new();
        for site in self.sites_for(self.workload.lead(), tie, Time::MAX) {
            by_area.entry(site.area(tie.constraint)).or_default().push(site);
        }
        let least = tie.constraint.segment().unwrap_or(*slots);
        by_area.into_values().filter(|sites| chooser::most_places(sites, tie.constraint) >= least).collect()
    }

    /// The error is the area in which a pod found no node, if the pod is tied to one.
    fn attempt_in(&mut self, layout: &Layout, terms: Terms) -> Result<Outcome, Option<Area>> {
        let Self { workload, now, .. } = *self;
        let placer = self.placer(terms);
        let mut attempt = placer.begin(self.cluster);
        let mut unplaced = HashMap::<_, usize>::new();
        for member in &workload.members {
            *unplaced.entry((member.shape, layout.spot_of(member).allowed.id)).or_default() += 1;
        }
        let mut trial = Trial::new(self.cluster, workload, Start::At(terms.start), now);
        let plan = trial.place(&workload.members, |cluster, member| {
            let among = layout.spot_of(member).allowed;
            let count = unplaced.get_mut(&(member.shape, among.id))?;
            *count -= 1;
            placer.place(&mut attempt, cluster, member, &among, *count + 1)
        });
        let placed = plan.pods().len();
        match workload.members.get(placed) {
            Some(member) => Err(layout.spot_of(member).area),
            None => {
                Ok(Outcome { plan, cost: attempt.cost(), until: attempt.until, victims: attempt.victims })
            }
        }
    }

    fn placer<'t>(&self, terms: Terms<'t>) -> Placer<'t>
    where
        'a: 't,
    {
        let Self { usage, workload, candidates, now, .. } = *self;
        // The pools do not know of the victims, so the relief answers for them.
        let is_relieved = self.shortage.is_in_pools() && !terms.relief.gone.is_empty();
        let pools = if is_relieved { Pools::Ignored } else { Pools::Later { usage, now } };
        Placer { workload, candidates, terms, pools, now }
    }
}

/// Clears nodes for pods on one set of terms.
struct Placer<'t> {
    workload: &'t Workload,
    candidates: &'t Candidates,
    terms: Terms<'t>,
    pools: Pools<'t>,
    now: Time,
}

impl<'t> Placer<'t> {
    fn begin(&self, cluster: &Cluster) -> Attempt<'t> {
        let Terms { patience, start, relief, only, written_off } = self.terms;
        let mut attempt = Attempt::new(cluster, self.candidates, patience, start);
        attempt.only = only;
        attempt.written_off = written_off.clone();
        attempt.until = relief.until;
        for (&unit, cause) in &relief.victims {
            attempt.evict(unit, cause.clone());
        }
        attempt
    }

    /// `count` is how many such pods still need one of these nodes, this one included.
    fn place(
        &self,
        attempt: &mut Attempt,
        cluster: &Cluster,
        member: &Member,
        among: &Among,
        count: usize,
    ) -> Option<Pod> {
        let Terms { start, relief, .. } = self.terms;
        let pod = &member.pod;
        let pre_filter =
            &PreFilterState::with(cluster, pod, start, self.pools).ok()?.evicting(&relief.gone, self.now);
        let is_tied = self.workload.ties(member);
        // An anti-affinity may hold for a whole zone, and then no eviction on one node would satisfy it.
        let may_use = &|node_info: &NodeInfo| {
            member.may_use(node_info)
                && (!is_tied || self.workload.tie.constraint.admits_now(node_info))
                && cluster.surely_selects(pod, &node_info.node)
                && !cluster.has_any_neighbour_in_way(pod, node_info)
        };
        let key = digest((member.shape, among.id));
        attempt.place(&Request { cluster, pre_filter, key, nodes: among.nodes.as_deref(), count, may_use })
    }

    /// What it costs to clear one area for the gang, or for each further segment of it. Each offer is a site with room
    /// for that many pods, and has its cost for a class.
    fn price(&self, trial: &mut Trial, sites: &[Site<()>]) -> Vec<Site<Cost>> {
        let workload = self.workload;
        let constraint = workload.tie.constraint;
        let nodes: Vec<Name> = sites.iter().map(|site| site.node.clone()).collect();
        let among = Among::only(0, nodes);
        let places = constraint.segment().unwrap_or(workload.slots);
        let tied: Vec<_> = workload.members.iter().filter(|member| workload.ties(member)).collect();
        let pods_in_offer = constraint.segment().unwrap_or(tied.len());
        let mut attempt = self.begin(trial.cluster);
        let mut totals = vec![attempt.cost()];
        let mut placed = 0;
        trial.place(tied.iter().copied(), |cluster, member| {
            let pod =
                self.place(&mut attempt, cluster, member, &among, pods_in_offer - placed % pods_in_offer)?;
            placed += 1;
            if placed.is_multiple_of(pods_in_offer) || placed == tied.len() {
                totals.push(attempt.cost());
            }
            Some(pod)
        });
        let Site { node, location, cell, .. } = &sites[0];
        let mut offers = Vec::new();
        // A segment can be had only after those before it, so it is never offered for less.
        let mut class = Cost::default();
        for pair in totals.windows(2) {
            class = class.max(pair[1].since(pair[0]));
            offers.push(Site { node: node.clone(), location: location.clone(), cell: *cell, places, class });
        }
        offers
    }
}
