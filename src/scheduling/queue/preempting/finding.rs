//! Finds the plan with evictions by which one workload starts soonest, and of those the cheapest.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::attempts::{Outcome, Search, Terms};
use crate::model::cluster::plans::Plan;
use crate::model::pod::Pod;
use crate::parse::time::{NEVER, Time};
use crate::scheduling::preemption::attempt::{Patience, Victims};
use crate::scheduling::preemption::shortage::Relief;
use crate::scheduling::queue::records::Victim;
use crate::scheduling::queue::witness::candidate::times_holds_open_room;
use crate::scheduling::queue::witness::earliest;
use crate::scheduling::topology::constraint::{Constraint, Tie};

/// To get a gang that asks for no domain into a single one, its victims may lose so many times as much work.
const WORTH_OF_ONE_DOMAIN: i128 = 2;

/// A plan, and the pods that must be evicted for it.
pub struct PlanWithVictims {
    pub plan: Plan,
    /// Empty if enough pods are leaving already. If one pod of a gang is a victim, all its pods are.
    pub victims: Vec<Victim>,
    /// When the evictions must begin. Until then nobody is evicted, since others must end first anyway.
    pub evict_from: Time,
}

impl PlanWithVictims {
    pub fn is_put_off(&self, now: Time) -> bool {
        self.evict_from > now && !self.victims.is_empty()
    }
}

impl Search<'_> {
    /// The plan that needs no more than the victims' grace period.
    pub fn at_once(&mut self) -> Option<PlanWithVictims> {
        let outcome = self.soon(Patience::AtOnce)?;
        let outcome = self.in_one_domain(&outcome).unwrap_or(outcome);
        Some(self.with_victims(outcome))
    }

    /// A way to start a gang in one domain of the narrowest level, if that takes no more GPUs from others than the
    /// `cheapest` way, and is not much dearer.
    fn in_one_domain(&mut self, cheapest: &Outcome) -> Option<Outcome> {
        let Self { workload, candidates, .. } = *self;
        if !workload.tie.is_none() || !workload.needs_domains(self.cluster) || cheapest.victims.is_empty() {
            return None;
        }
        let constraint = Constraint::Within { depth: self.cluster.find_level(None).ok()? };
        let tied = workload.tied_by(Tie { constraint, ..Tie::default() });
        if tied.is_together_in(self.cluster, &cheapest.plan) {
            return None;
        }
        let mut search = Search { cluster: self.cluster, workload: &tied, ..*self };
        let outcome = search.soon(Patience::AtOnce);
        self.attempts = search.attempts;
        let gpus =
            |outcome: &Outcome| outcome.victims.keys().map(|&unit| candidates.units[unit].gpus).sum::<i64>();
        outcome.filter(|outcome| {
            outcome.plan.begins(self.now) <= cheapest.plan.begins(self.now)
                && gpus(outcome) <= gpus(cheapest)
                && outcome.cost <= cheapest.cost.with_work_times(WORTH_OF_ONE_DOMAIN)
        })
    }

    /// The earliest plan before `too_late` that waits for time limits or minimum runtimes, and evicts as well.
    pub fn later(&mut self, too_late: Time) -> Option<PlanWithVictims> {
        let mut outcomes = Vec::from_iter(self.earliest(too_late));
        if !self.shortage.is_none() {
            outcomes.extend(self.soon(Patience::AfterMinRuntime));
        }
        outcomes.retain(|outcome| !outcome.victims.is_empty() && outcome.plan.begins(self.now) < too_late);
        let first =
            outcomes.into_iter().min_by_key(|outcome| (outcome.plan.begins(self.now), outcome.cost))?;
        Some(self.with_victims(first))
    }

    /// Chooses among the victims whatever their grace periods, and then starts as soon as those allow.
    fn soon(&mut self, patience: Patience) -> Option<Outcome> {
        let evictable = self.candidates.units.iter().filter(|unit| patience.can_evict(unit, self.now));
        let start = evictable.map(|unit| unit.evicted_by).fold(self.now + 1, Time::max);
        let terms =
            Terms { patience, start, relief: &Relief::default(), only: None, written_off: &BTreeSet::new() };
        let mut outcomes = Vec::new();
        for relief in &self.reliefs(terms) {
            let terms = Terms { relief, ..terms };
            // A pod that starts later also ends later, which may be too late for a plan or a reservation.
            let mut first = self.attempt(terms);
            if first.is_none() && start > self.now + 1 {
                first = self.attempt(Terms { start: self.now + 1, ..terms });
            }
            outcomes.extend(first.and_then(|first| self.settle(first, terms)));
        }
        outcomes.into_iter().min_by_key(|outcome| outcome.cost)
    }

    /// The ways to end the shortage: with the cheapest victims anywhere, or first with those that clear the nodes.
    fn reliefs(&mut self, terms: Terms) -> Vec<Relief> {
        if self.shortage.is_none() {
            return vec![Relief::default()];
        }
        let Self { shortage, candidates, .. } = *self;
        let relievers = shortage.relievers(self.cluster, candidates);
        let all_gone = relievers.iter().flat_map(|&unit| &candidates.units[unit].pods).cloned().collect();
        let relief = &Relief { gone: all_gone, ..Relief::default() };
        let Some(anywhere) = shortage.relieve(self.cluster, candidates, terms.patience, &Victims::new())
        else {
            return Vec::new();
        };
        let on_nodes = self.attempt(Terms { relief, only: Some(&relievers), ..terms });
        let on_nodes = on_nodes.filter(|outcome| !outcome.victims.is_empty());
        let from_nodes = on_nodes
            .and_then(|outcome| shortage.relieve(self.cluster, candidates, terms.patience, &outcome.victims));
        from_nodes.into_iter().chain([anywhere]).collect()
    }

    /// Tries again for the time at which the victims of a first attempt will be gone. That spares the pods that end by
    /// then anyway, and those that the other nodes of an evicted gang make needless. It also moves the workload from idle
    /// GPUs to those of the pods that go for a shortage.
    fn settle(&mut self, first: Outcome, terms: Terms) -> Option<Outcome> {
        let start = first.until?.max(self.now + 1);
        let units = &self.candidates.units;
        let mut written_off = BTreeSet::new();
        if !self.workload.is_lone() {
            written_off.extend(first.victims.keys().filter(|&&unit| units[unit].pods.len() > 1));
        }
        let has_more_ends =
            self.candidates.occupants().any(|occupant| !occupant.is_leaver && occupant.ends <= start);
        let may_be_bettered = has_more_ends || !written_off.is_empty() || !terms.relief.gone.is_empty();
        let on_time = Some(first).filter(|first| first.plan.later() == Some(start));
        if on_time.is_some() && !may_be_bettered {
            return on_time;
        }
        self.attempt(Terms { patience: Patience::Until(start), start, written_off: &written_off, ..terms })
            .or(on_time)
    }

    fn earliest(&mut self, too_late: Time) -> Option<Outcome> {
        // A pod that could be evicted may yet be one that the workload must wait for, to get room under a limit.
        let gone = self
            .candidates
            .occupants()
            .flat_map(|occupant| [self.candidates.gone_by(occupant), occupant.ends]);
        let node_infos = self.candidates.sites.iter().filter_map(|site| self.cluster.node_info(&site.node));
        let released = node_infos.flat_map(|node_info| times_holds_open_room(node_info, self.now));
        let times = gone.chain(released).filter(|&at| self.now < at && at < too_late && at != NEVER);
        let times = Vec::from_iter(BTreeSet::from_iter(times));
        let last = *times.last().filter(|&&last| self.has_enough_room(last))?;
        let times = &times[times.partition_point(|&at| !self.has_enough_room(at))..];
        let terms = Terms {
            patience: Patience::Until(last),
            start: last,
            relief: &Relief::default(),
            only: None,
            written_off: &BTreeSet::new(),
        };
        let mut at = |start: Time| self.attempt(Terms { patience: Patience::Until(start), start, ..terms });
        // If neither the first time nor the last will do, it is not time that the workload lacks.
        let first = match at(*times.first()?) {
            Some(first) => first,
            None => {
                let latest = at(last)?;
                earliest(&times[1..], at).unwrap_or(latest)
            }
        };
        if first.victims.is_empty() {
            return None;
        }
        let start = first.plan.later();
        self.settle(Outcome { until: start, ..first }, terms)
    }

    fn with_victims(&self, Outcome { plan, victims: chosen, .. }: Outcome) -> PlanWithVictims {
        let start = plan.begins(self.now);
        let mut evict_from = start - 1;
        let mut victims = Vec::new();
        for (index, cause) in chosen {
            let unit = &self.candidates.units[index];
            let grace = unit.evicted_by - unit.evictable_from;
            evict_from = evict_from.min(start - grace);
            let victim =
                |pod: &Arc<Pod>| Victim { pod: pod.clone(), cause: cause.clone(), at: unit.evictable_from };
            victims.extend(unit.pods.iter().map(victim));
        }
        PlanWithVictims { plan, victims, evict_from }
    }
}
