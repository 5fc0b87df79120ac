//! Chooses where pods make way for one part of a demand, so that the least work is lost.
//!
//! What is vacant counts first. Then one node after another is cleared, each time the node that loses the least for a
//! unit. A gang goes whole, so it is paid for once, and leaves room on all of its nodes.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::allocation::Allocator;
use super::shares::Room;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::pod::Pod;
use crate::model::resource_list::ResourceList;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::reservation::search::Search;
use crate::reservation::survey::Evictable;
use crate::scheduling::victims::{Class, Cost, PdbProtected, choose_pods, lost_work, with_its_gang};

/// Work is multiplied by this before it is divided among units, of which there may be as many as bytes.
const PRECISION: i128 = 1 << 48;

/// What the nodes must have room for.
#[derive(Clone, Copy)]
pub(super) enum Goal {
    /// So many units, on any nodes.
    Units(i64),
    /// So many nodes, with room for `each` units on every one.
    Nodes { count: i64, each: i64 },
}

impl Goal {
    fn wanted(self) -> i64 {
        match self {
            Self::Units(count) | Self::Nodes { count, .. } => count,
        }
    }

    /// How much of what is wanted a node with room for these units provides.
    fn met_by(self, units: i64) -> i64 {
        match self {
            Self::Units(count) => units.min(count),
            Self::Nodes { each, .. } => i64::from(units >= each),
        }
    }

    /// The units that a node should have room for, while so much is `lacking`.
    fn target(self, site: &Site, lacking: i64) -> i64 {
        match self {
            Self::Units(_) => site.cleared.saturating_add(lacking).min(site.most()),
            Self::Nodes { each, .. } => each.min(site.most()),
        }
    }
}

/// A pod that would be evicted, with its gang.
#[derive(Clone, Copy)]
struct Victim<'a> {
    pod: &'a Arc<Pod>,
    class: Class,
    work: i128,
    /// On how many of the sites it leaves room.
    sites: i64,
}

/// The evictions that give one site room for `target` units.
#[derive(Clone)]
struct Step<'a> {
    site: usize,
    /// The units that the site has room for without them.
    from: i64,
    target: i64,
    victims: Vec<Victim<'a>>,
}

/// A node with room for some units.
pub(super) struct Site<'a> {
    room: Room,
    /// It allocates from all that evictions could free.
    allocator: Allocator<'a>,
    /// The units that it has room for once the victims that are chosen so far have gone.
    cleared: i64,
    /// The step that was last worked out for it.
    step: Option<Step<'a>>,
}

impl<'a> Site<'a> {
    pub fn new(room: Room, allocator: Allocator<'a>) -> Self {
        Self { room, allocator, cleared: 0, step: None }
    }

    fn most(&self) -> i64 {
        self.room.most.min(self.allocator.part.units)
    }

    fn evictable(&self) -> Option<&'a Evictable<'a>> {
        self.allocator.candidate.evictable.as_ref()
    }

    fn pods(&self) -> impl Iterator<Item = &'a TimedPod<'a>> + use<'a> {
        self.evictable().into_iter().flat_map(|evictable| &evictable.pods)
    }
}

/// The rooms as they are once the cheapest victims have gone, and what those victims lose.
pub(super) fn clear<'a>(search: &'a Search<'a>, sites: Vec<Site<'a>>, goal: Goal) -> (Vec<Room>, Cost) {
    let mut clearing = Clearing::new(search, sites, goal);
    clearing.keep_own_nodes();
    let kept = clearing.steps.len();
    while let Some(step) = clearing.cheapest_step() {
        clearing.take(step);
    }
    clearing.undo_needless_steps(kept);
    let victims = clearing.steps.iter().flat_map(|step| &step.victims);
    let cost = victims.fold(Cost::default(), |cost, victim| cost.with(victim.class, victim.work));
    let room_of =
        |site: &Site| Room { most: site.cleared, idle: site.room.idle.min(site.cleared), ..site.room };
    (clearing.sites.iter().filter(|site| site.cleared > 0).map(room_of).collect(), cost)
}

struct Clearing<'a> {
    search: &'a Search<'a>,
    sites: Vec<Site<'a>>,
    goal: Goal,
    /// When the victims must be gone.
    start: Time,
    /// By the key of a gang, the sites that it has pods on.
    gang_sites: HashMap<&'a Name, BTreeSet<usize>>,
    /// The UIDs of the victims that are chosen so far.
    gone: HashSet<&'a Name>,
    steps: Vec<Step<'a>>,
}

impl<'a> Clearing<'a> {
    fn new(search: &'a Search<'a>, sites: Vec<Site<'a>>, goal: Goal) -> Self {
        let mut gang_sites = HashMap::<_, BTreeSet<_>>::new();
        for (index, site) in sites.iter().enumerate() {
            for gang in site.pods().filter_map(|timed| timed.pod.gang.as_ref()) {
                gang_sites.entry(&gang.key).or_default().insert(index);
            }
        }
        let start = search.next_start();
        let mut clearing =
            Self { search, sites, goal, start, gang_sites, gone: HashSet::new(), steps: Vec::new() };
        for index in 0..clearing.sites.len() {
            clearing.recount(index);
        }
        clearing
    }

    /// It is negative if there is room to spare.
    fn lacking(&self) -> i64 {
        let met = self.sites.iter().map(|site| self.goal.met_by(site.cleared));
        met.fold(self.goal.wanted(), i64::saturating_sub)
    }

    fn sites_of_gang(&self, pod: &Pod) -> Option<&BTreeSet<usize>> {
        self.gang_sites.get(&pod.gang.as_ref()?.key)
    }

    fn staying_on(&self, site: &Site<'a>) -> Vec<TimedPod<'a>> {
        site.pods().filter(|timed| !self.gone.contains(&timed.pod.uid)).copied().collect()
    }

    /// What is free on the site once the victims that are chosen so far have gone.
    fn available_on(&self, site: &Site<'a>) -> ResourceList {
        let mut available = match site.evictable() {
            Some(evictable) if !self.staying_on(site).is_empty() => evictable.vacant.clone(),
            _ => return site.allocator.available.clone(),
        };
        for timed in site.pods().filter(|timed| self.gone.contains(&timed.pod.uid)) {
            available.add(&timed.pod.amounts);
        }
        available
    }

    fn recount(&mut self, index: usize) {
        let available = self.available_on(&self.sites[index]);
        let site = &mut self.sites[index];
        let allocator = Allocator { available: &available, ..site.allocator };
        let units = allocator.most_units(allocator.upper_bound()).min(site.most());
        site.cleared = site.cleared.max(units);
        site.step = None;
    }

    fn step_to(&self, index: usize, target: i64) -> Step<'a> {
        let cluster = self.search.cluster;
        let site = &self.sites[index];
        let mut needed = site.allocator.allocate(0, target).unwrap_or_default().amounts;
        needed.subtract(&self.available_on(site));
        let staying = self.staying_on(site);
        let unprotected = PdbProtected::new();
        let chosen = choose_pods(cluster, staying.clone(), self.start, &needed, &unprotected, |_| true);
        let mut gangs = HashSet::new();
        let mut victims = Vec::new();
        for timed in chosen.unwrap_or(staying) {
            if timed.pod.gang.as_ref().is_none_or(|gang| gangs.insert(&gang.key)) {
                let mut class = Class::before_hold(cluster, &timed, self.start, &unprotected);
                class.would_reclaim &= !self.is_of_booker(timed.pod);
                victims.push(Victim {
                    pod: timed.pod,
                    class,
                    work: lost_work(cluster, timed.pod, self.start),
                    sites: self.sites_of_gang(timed.pod).map_or(1, BTreeSet::len) as i64,
                });
            }
        }
        Step { site: index, from: site.cleared, target, victims }
    }

    /// Whether the pod is of the team whose guarantee this GpuBooking will fill.
    fn is_of_booker(&self, pod: &Pod) -> bool {
        let teams = &self.search.cluster.teams;
        let team_of = |namespace: &str| teams.tree.team_of(namespace).id();
        let grant = self.search.reservation.grant.as_ref();
        !teams.is_empty() && grant.is_some_and(|grant| team_of(&grant.namespace) == team_of(&pod.namespace))
    }

    /// An edited reservation stays where it has an allocation or pods, whatever that costs.
    fn keep_own_nodes(&mut self) {
        for index in 0..self.sites.len() {
            let site = &self.sites[index];
            let target = site.room.previous.max(site.room.used_by_owners).min(site.most());
            if target > site.cleared {
                self.take(self.step_to(index, target));
            }
        }
    }

    /// `None` if nothing is lacking, or no eviction would help.
    fn cheapest_step(&mut self) -> Option<Step<'a>> {
        let lacking = self.lacking();
        if lacking <= 0 {
            return None;
        }
        for index in 0..self.sites.len() {
            let site = &self.sites[index];
            let target = self.goal.target(site, lacking);
            if self.goal.met_by(target) <= self.goal.met_by(site.cleared) {
                self.sites[index].step = None;
            } else if site.step.as_ref().is_none_or(|step| step.target != target) {
                self.sites[index].step = Some(self.step_to(index, target));
            }
        }
        let steps = self.sites.iter().filter_map(|site| site.step.as_ref());
        steps.min_by_key(|step| (self.cost_of_a_unit(step, lacking), Reverse(step.target))).cloned()
    }

    /// A gang's work is spread over as many of its nodes as are needed.
    fn cost_of_a_unit(&self, step: &Step, lacking: i64) -> Cost {
        let gain = self.goal.met_by(step.target) - self.goal.met_by(step.from);
        let mut cost = Cost::default();
        for victim in &step.victims {
            let units = gain.saturating_mul(victim.sites).min(lacking);
            cost = cost.with(victim.class, victim.work * PRECISION / i128::from(units));
        }
        cost
    }

    fn take(&mut self, step: Step<'a>) {
        let mut changed = BTreeSet::from([step.site]);
        for Victim { pod, .. } in &step.victims {
            self.gone.extend(with_its_gang(self.search.cluster, pod).map(|member| &member.uid));
            changed.extend(self.sites_of_gang(pod).into_iter().flatten());
        }
        self.sites[step.site].cleared = step.target;
        for index in changed {
            self.recount(index);
        }
        self.steps.push(step);
    }

    /// A late, large victim may leave so much room that earlier ones can stay. The first `kept` steps are not undone.
    fn undo_needless_steps(&mut self, kept: usize) {
        let mut spare = self.lacking().saturating_neg();
        for at in (kept..self.steps.len()).rev() {
            let step = &self.steps[at];
            let site = &mut self.sites[step.site];
            let gain = self.goal.met_by(site.cleared) - self.goal.met_by(step.from);
            let is_on_one_site = step.victims.iter().all(|victim| victim.sites == 1);
            let is_last_there = || self.steps[at + 1..].iter().all(|later| later.site != step.site);
            if gain <= spare && is_on_one_site && is_last_there() {
                site.cleared = step.from;
                spare -= gain;
                self.steps.remove(at);
            }
        }
    }
}
