//! One attempt to clear a node for each pod of a workload.
//!
//! Every node is priced by the amounts that it lacks, which is mere arithmetic. Only the cheapest is put to the fit
//! function, and only if that refuses is the node searched with it. So a gang of hundreds costs about one look at each
//! running pod.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet};
use std::sync::Arc;

use super::candidates::{Candidates, Occupant, Site, Unit};
use super::cover::Cover;
use crate::model::cluster::Cluster;
use crate::model::cluster::entitlement::Entitlement;
use crate::model::gpu::gpu_count;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::scheduling::evictions::Cause;
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::fit::placement::Placement;
use crate::scheduling::victims::{self, Candidate, Cost};

/// Once so many nodes have been searched with the fit function, the next that will do is taken.
const MAX_SEARCHES: usize = 64;

/// Whose leaving an attempt counts on.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// The leavers, and victims that may be evicted now.
    AtOnce,
    /// The leavers, and victims once their minimum runtime is over.
    AfterMinRuntime,
    /// All who end, or can be evicted, by this time.
    Until(Time),
}

impl Patience {
    pub fn sees_end_of(self, occupant: &Occupant) -> bool {
        match self {
            Self::AtOnce | Self::AfterMinRuntime => occupant.is_leaver,
            Self::Until(start) => occupant.ends <= start,
        }
    }

    pub fn can_evict(self, unit: &Unit, now: Time) -> bool {
        match self {
            Self::AtOnce => unit.evictable_from <= now,
            Self::AfterMinRuntime => true,
            Self::Until(start) => unit.evicted_by <= start,
        }
    }
}

/// The units to evict, by their indexes.
pub type Victims = BTreeMap<usize, Cause>;

/// One pod that needs a node.
pub struct Request<'a> {
    pub cluster: &'a Cluster,
    pub pre_filter: &'a PreFilterState<'a>,
    /// Pods with the same key are alike, and may use the same nodes.
    pub key: u64,
    /// The only nodes to try, in order of name, or `None` to try all.
    pub nodes: Option<&'a [Name]>,
    /// How many pods of this shape still need a node, this one included.
    pub count: usize,
    pub may_use: &'a dyn Fn(&NodeInfo) -> bool,
}

/// A site, and what it was last found to cost. The fields are compared in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Offer {
    /// An anti-affinity that we cannot see may keep the pod off the node even after the evictions.
    may_be_in_vain: bool,
    cost: Cost,
    /// How many of the pod's GPUs are free already, and would stay idle until its start.
    idled: i64,
    site: usize,
    /// The amounts alone do not tell what this node needs.
    needs_search: bool,
}

/// The victims that would clear one site.
struct Choice {
    victims: Vec<(usize, Cause)>,
    cost: Cost,
}

/// Whether these victims, each with its cause, make enough room.
type Enough<'e, A> = dyn Fn(&A, &[(usize, Cause)]) -> bool + 'e;

/// On what grounds a pod may evict on one site, beside its priority.
#[derive(Clone, Copy)]
struct Grounds<'g> {
    /// The reservation that takes back what it has lent.
    lender: Option<&'g Name>,
    entitlement: Option<&'g Entitlement>,
}

/// A unit that may be evicted.
struct Allowed<'u> {
    unit: &'u Candidate<usize>,
    cause: Cause,
}

pub struct Attempt<'c> {
    candidates: &'c Candidates,
    patience: Patience,
    /// When the workload is taken to start.
    start: Time,
    /// The only units that may be chosen, if not all.
    pub only: Option<&'c BTreeSet<usize>>,
    /// The units that count as losing no work.
    pub written_off: BTreeSet<usize>,
    cover: Cover<'c>,
    pub victims: Victims,
    /// When the pods in the way will be gone. `None` while there are none.
    pub until: Option<Time>,
    /// For each key of a request, the sites that may still do, the cheapest first.
    offers: HashMap<u64, BinaryHeap<Reverse<Offer>>>,
    searches: usize,
}

impl<'c> Attempt<'c> {
    pub fn new(cluster: &Cluster, candidates: &'c Candidates, patience: Patience, start: Time) -> Self {
        Self {
            candidates,
            patience,
            start,
            only: None,
            written_off: BTreeSet::new(),
            cover: Cover::new(cluster, candidates),
            victims: Victims::new(),
            until: None,
            offers: HashMap::new(),
            searches: 0,
        }
    }

    pub fn evict(&mut self, unit: usize, cause: Cause) {
        self.cover.take(unit);
        self.victims.insert(unit, cause);
        self.until = self.until.max(Some(self.candidates.units[unit].evicted_by));
    }

    /// The cost of all the victims.
    pub fn cost(&self) -> Cost {
        let units = self.victims.keys().map(|&index| &self.candidates.units[index]);
        units.fold(Cost::default(), |cost, unit| cost.with(unit.class, unit.work))
    }

    /// Clears the cheapest node for one pod, and returns the pod as it will be there.
    pub fn place(&mut self, request: &Request) -> Option<Pod> {
        let mut offers = match self.offers.remove(&request.key) {
            Some(offers) => offers,
            None => self.first_offers(request),
        };
        let placed = loop {
            let Reverse(offer) = offers.pop()?;
            let rival = offers.peek().map(|&Reverse(rival)| rival);
            match self.try_offer(request, offer, rival) {
                Some(Ok((choice, placement))) => {
                    break self.accept(request, offer, choice, &placement, &mut offers);
                }
                Some(Err(dearer)) => offers.push(Reverse(dearer)),
                None => {}
            }
        };
        self.offers.insert(request.key, offers);
        Some(placed)
    }

    fn first_offers(&mut self, request: &Request) -> BinaryHeap<Reverse<Offer>> {
        let mut offers = BinaryHeap::new();
        let candidates = self.candidates;
        let indexes: Vec<_> = match request.nodes {
            Some(nodes) => nodes.iter().filter_map(|node| candidates.index_of(node)).collect(),
            None => (0..candidates.sites.len()).collect(),
        };
        for index in indexes {
            if let Some(offer) = self.free_offer(request, index)
                && let Some(choice) = self.clear(request, &candidates.sites[index], &|_, _| true)
            {
                offers.push(Reverse(Offer { cost: choice.cost, ..offer }));
            }
        }
        offers
    }

    /// An offer that costs nothing, so that its site is priced again before any other. `None` if the pod cannot use the
    /// site.
    fn free_offer(&self, request: &Request, site: usize) -> Option<Offer> {
        let pod = request.pre_filter.pod();
        let node_info = request.cluster.node_info(&self.candidates.sites[site].node)?;
        if !request.pre_filter.may_ever_take(node_info) || !(request.may_use)(node_info) {
            return None;
        }
        // Most often a pod of the same namespace is the cause.
        let is_neighbour = |other: &Pod| other.namespace == pod.namespace && !other.traits.preemptible;
        let may_be_in_vain = pod.constraints().diagnosis.unseen.is_some()
            && node_info.pods().iter().any(|pod_info| is_neighbour(&pod_info.pod));
        let idled = match self.patience {
            Patience::Until(_) => gpu_count(&pod.amounts).min(node_info.gpu_outlook().free()),
            // The start is still open, and free GPUs allow the earliest.
            Patience::AtOnce | Patience::AfterMinRuntime => 0,
        };
        Some(Offer { may_be_in_vain, cost: Cost::default(), idled, site, needs_search: false })
    }

    /// Prices a site afresh. The error is its new offer, if that is dearer than the `rival`. `None` if it will not do.
    fn try_offer(
        &mut self,
        request: &Request,
        mut offer: Offer,
        rival: Option<Offer>,
    ) -> Option<Result<(Choice, Placement), Offer>> {
        let site = &self.candidates.sites[offer.site];
        if !offer.needs_search {
            let choice = self.clear(request, site, &|_, _| true)?;
            offer.cost = choice.cost;
            if rival.is_some_and(|rival| rival < offer) {
                return Some(Err(offer));
            }
            if let Some(placement) = self.fit(request, site, &choice.victims, Time::MAX) {
                return Some(Ok((choice, placement)));
            }
        }
        let fits = |attempt: &Self, victims: &[(usize, Cause)]| {
            attempt.fit(request, site, victims, Time::MAX).is_some()
        };
        let choice = self.clear(request, site, &fits)?;
        self.searches += 1;
        let offer = Offer { cost: choice.cost, needs_search: true, ..offer };
        if self.searches < MAX_SEARCHES && rival.is_some_and(|rival| rival < offer) {
            return Some(Err(offer));
        }
        let placement = self.fit(request, site, &choice.victims, Time::MAX)?;
        Some(Ok((choice, placement)))
    }

    fn accept(
        &mut self,
        request: &Request,
        offer: Offer,
        choice: Choice,
        placement: &Placement,
        offers: &mut BinaryHeap<Reverse<Offer>>,
    ) -> Pod {
        let Candidates { sites, units, .. } = self.candidates;
        let site = &sites[offer.site];
        let mut relieved = BTreeSet::from([&site.node]);
        for (unit, cause) in choice.victims {
            relieved.extend(units[unit].pods.iter().filter_map(|pod| pod.node.as_ref()));
            self.evict(unit, cause);
        }
        self.until = self.until.max(self.last_needed_end(request, site));
        for node in relieved {
            if request.nodes.is_none_or(|nodes| nodes.binary_search(node).is_ok())
                && let Some(index) = self.candidates.index_of(node)
            {
                offers.extend(self.free_offer(request, index).map(Reverse));
            }
        }
        placement.on(request.cluster, &site.node, self.start)
    }

    /// When enough pods will have ended by themselves, or `None` if the victims make the room without them.
    fn last_needed_end(&self, request: &Request, site: &Site) -> Option<Time> {
        let ending = site.occupants.iter().filter(|occupant| self.patience.sees_end_of(occupant));
        let ends: BTreeSet<_> = ending.map(|occupant| occupant.ends).collect();
        if ends.is_empty() || self.fit(request, site, &[], Time::MIN).is_some() {
            return None;
        }
        let last = ends.last().copied();
        ends.into_iter().find(|&end| Some(end) == last || self.fit(request, site, &[], end).is_some())
    }

    /// Whether the occupant goes in any case: it ends in time, or has been chosen for another pod of the workload.
    fn is_gone(&self, occupant: &Occupant, ends_by: Time) -> bool {
        (self.patience.sees_end_of(occupant) && occupant.ends <= ends_by)
            || occupant.unit.is_some_and(|unit| self.victims.contains_key(&unit))
    }

    /// How the pod would run on the site without these further victims, and without the pods that end by `ends_by`.
    fn fit(
        &self,
        request: &Request,
        site: &Site,
        victims: &[(usize, Cause)],
        ends_by: Time,
    ) -> Option<Placement> {
        let is_victim = |occupant: &Occupant| victims.iter().any(|(unit, _)| occupant.unit == Some(*unit));
        let gone =
            site.occupants.iter().filter(|occupant| self.is_gone(occupant, ends_by) || is_victim(occupant));
        let gone: HashSet<_> = gone.map(|occupant| &occupant.pod.uid).collect();
        // Room that is being made for a nominated pod is not available to this one.
        let cleared = request
            .cluster
            .node_info(&site.node)?
            .without(|pod| gone.contains(&pod.uid))
            .with_nominees_present();
        if request.pre_filter.lacks(&cleared).is_some() {
            return None;
        }
        let placement = request.pre_filter.fit(&cleared).ok()?;
        let is_recall = victims.iter().any(|(_, cause)| matches!(cause, Cause::Recall { .. }));
        (!is_recall || placement.inside == site.lender).then_some(placement)
    }

    /// The cheapest victims that free the amounts which the pod lacks on the site, and are `enough` besides.
    fn clear(&mut self, request: &Request, site: &Site, enough: &Enough<Self>) -> Option<Choice> {
        let lacking = self.lacking(request, site)?;
        let needed: Vec<_> = lacking.iter().map(|(_, amount)| *amount).collect();
        let mut units = self.units_on(request, site, &lacking);
        // Most nodes fail here, before the slower question of who may be evicted.
        let freed_by_all = |resource: usize| units.iter().map(|unit| unit.frees[resource]).sum::<i64>();
        if needed.iter().enumerate().any(|(resource, &amount)| freed_by_all(resource) < amount) {
            return None;
        }
        let entitlement =
            self.candidates.rights.entitlement_on(request.cluster, request.pre_filter.pod(), &site.node);
        // If the reservation has no room for the pod, the pod may still have other grounds.
        for lender in site.lender.iter().map(Some).chain([None]) {
            let grounds = Grounds { lender, entitlement };
            units.sort_by_key(|unit| (unit.class, unit.work));
            let cheapest = self.allowed(request.cluster, site, grounds, &units);
            if let Some(choice) = self.choose(&cheapest, &needed, enough) {
                return Some(choice);
            }
            if cheapest.len() == units.len() {
                continue;
            }
            // A team can spare only some of its pods, and its cheapest will not do.
            units.sort_by_key(|unit| Reverse(self.candidates.units[unit.victim].gpus));
            let largest = self.allowed(request.cluster, site, grounds, &units);
            if let Some(choice) = self.choose(&largest, &needed, enough) {
                return Some(choice);
            }
        }
        None
    }

    fn choose(&self, allowed: &[Allowed], needed: &[i64], enough: &Enough<Self>) -> Option<Choice> {
        let with_causes = |chosen: &[usize]| {
            Vec::from_iter(chosen.iter().map(|&at| (allowed[at].unit.victim, allowed[at].cause.clone())))
        };
        let options = allowed.iter().enumerate().map(|(at, Allowed { unit, .. })| Candidate {
            victim: at,
            frees: unit.frees.clone(),
            ..**unit
        });
        let chosen = victims::choose(options.collect(), needed, |chosen| enough(self, &with_causes(chosen)))?;
        let units = chosen.iter().map(|&at| allowed[at].unit);
        let cost = units.fold(Cost::default(), |cost, unit| cost.with(unit.class, unit.work));
        Some(Choice { victims: with_causes(&chosen), cost })
    }

    /// What the site would lack of the pod's amounts at the start if nobody more were evicted. `None` if the node is
    /// gone.
    fn lacking(&self, request: &Request, site: &Site) -> Option<Vec<(Name, i64)>> {
        let Request { cluster, pre_filter, .. } = *request;
        let node_info = cluster.node_info(&site.node)?;
        let Ok(pod) = cluster.pod_on_empty(pre_filter.pod(), &node_info.node) else {
            return Some(Vec::new());
        };
        let gone = site.occupants.iter().filter(|occupant| self.is_gone(occupant, Time::MAX));
        let contender =
            pre_filter.position().map(|position| cluster.contender_on(&site.node, &pod, position));
        let kept: Vec<&Arc<Pod>> = (cluster.plans.on(&site.node))
            .filter(|kept| kept.pod.uid != pod.uid && contender.is_some_and(|own| own.is_behind(kept.plan)))
            .filter(|kept| kept.is_there_at(self.start, self.candidates.now))
            .map(|kept| kept.pod)
            .collect();
        let mut lacking = Vec::new();
        // Only the fit function can tell what a pod needs that may share its GPUs.
        let is_counted =
            |resource: &Name| pod.devices(resource).is_empty() && node_info.node.installed.has(resource);
        for (resource, asked) in pod.amounts.iter().filter(|(resource, _)| is_counted(resource)) {
            let freed: i64 = gone.clone().map(|occupant| occupant.pod.amounts.get(resource)).sum();
            let promised: i64 = kept.iter().map(|kept| kept.amounts.get(resource)).sum();
            let free = node_info.capacity(resource) - node_info.used().get(resource) + freed - promised;
            if asked > free {
                lacking.push((resource.clone(), asked.saturating_sub(free)));
            }
        }
        Some(lacking)
    }

    /// The units on the site that could be evicted in time, each with what it would free of what is lacking.
    fn units_on(&self, request: &Request, site: &Site, lacking: &[(Name, i64)]) -> Vec<Candidate<usize>> {
        let mut units: Vec<Candidate<usize>> = Vec::new();
        for occupant in site.occupants.iter().filter(|occupant| !self.is_gone(occupant, Time::MAX)) {
            let Some(index) = occupant.unit else { continue };
            let unit = &self.candidates.units[index];
            if !self.patience.can_evict(unit, self.candidates.now)
                || self.only.is_some_and(|only| !only.contains(&index))
            {
                continue;
            }
            let frees = lacking.iter().map(|(resource, _)| occupant.pod.amounts.get(resource));
            if let Some(same_gang) = units.iter_mut().find(|known| known.victim == index) {
                same_gang.frees =
                    same_gang.frees.iter().zip(frees).map(|(known, more)| known + more).collect();
            } else {
                let work = self.work_for(request, index, &occupant.pod);
                units.push(Candidate { victim: index, class: unit.class, work, frees: frees.collect() });
            }
        }
        units
    }

    /// The part of a unit's lost work that one pod answers for. What the unit frees beyond this pod's needs serves the
    /// pods that follow, as far as there are any.
    fn work_for(&self, request: &Request, index: usize, on_site: &Pod) -> i128 {
        if self.written_off.contains(&index) {
            return 0;
        }
        let unit = &self.candidates.units[index];
        let asked = gpu_count(&request.pre_filter.pod().amounts);
        let here = gpu_count(&on_site.amounts).min(asked);
        let useful = unit.gpus.min(asked.saturating_mul(request.count as i64));
        if request.count == 1 || here == 0 {
            return unit.work;
        }
        unit.work * i128::from(here) / i128::from(useful)
    }

    /// Those of the units that may all be evicted together, taken in order.
    fn allowed<'u>(
        &mut self,
        cluster: &Cluster,
        site: &Site,
        Grounds { lender, entitlement }: Grounds,
        units: &'u [Candidate<usize>],
    ) -> Vec<Allowed<'u>> {
        let mut allowed = Vec::new();
        for candidate in units {
            let index = candidate.victim;
            let is_lent_to = |occupant: &Occupant| occupant.unit == Some(index) && occupant.is_borrower;
            let cause = match lender {
                Some(lender) if site.occupants.iter().any(is_lent_to) => {
                    Some(Cause::Recall { reservation: lender.clone() })
                }
                _ => self.cause_for(cluster, entitlement, index),
            };
            if let Some(cause) = cause {
                self.cover.take(index);
                allowed.push(Allowed { unit: candidate, cause });
            }
        }
        for _ in &allowed {
            self.cover.give_back();
        }
        allowed
    }

    /// Why the unit may be evicted beside the victims so far, for a guarantee or else for a priority.
    pub fn cause_for(
        &self,
        cluster: &Cluster,
        entitlement: Option<&Entitlement>,
        index: usize,
    ) -> Option<Cause> {
        let Candidates { units, rights, .. } = self.candidates;
        let unit = &units[index];
        if let Some(entitlement) = entitlement
            && self.cover.may_reclaim(cluster, entitlement, unit)
        {
            let quota = cluster.teams.tree.teams[entitlement.stake.team()].name()?.clone();
            return Some(Cause::Reclaim { quota });
        }
        if !self.cover.may_preempt(cluster, unit) {
            return None;
        }
        let Pod { priority, namespace, .. } = &*rights.pod;
        Some(if rights.is_for_system() {
            Cause::System { priority: *priority, namespace: namespace.clone() }
        } else {
            Cause::Priority { priority: *priority, namespace: namespace.clone() }
        })
    }
}
