//! Divides one node's GPUs among its bars, so that at every instant each GPU is drawn once.
//!
//! Bars can overlap: maintenance may cover a booking, or a pod may run on into one. The booking is then drawn in full,
//! and the GPUs that it will not really have are its *clash*.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::bar::{Bar, Kind};
use super::steps::Steps;
use crate::parse::time::{NEVER, Time};

/// What one bar would take of a node if it were alone there.
pub(super) struct Claim {
    pub bar: Bar,
    pub gpus: i64,
    /// It is of pods that a reservation can take the GPUs from at any time.
    pub yields: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shares {
    /// What is drawn of each occurrence of a reservation, and of all the bars of each other kind together.
    pub drawn: BTreeMap<Bar, Steps>,
    /// By the reservation's occurrence.
    pub clashes: BTreeMap<Bar, Steps>,
}

impl Shares {
    pub fn of(gpus: i64, mut claims: Vec<Claim>, now: Time) -> Self {
        let edges = claims.iter().flat_map(|claim| [claim.bar.start, claim.bar.end]);
        let times: Vec<_> = edges.map(|at| at.max(now)).collect::<BTreeSet<_>>().into_iter().collect();
        claims.sort_by_key(|claim| claim.bar.start);
        let mut coming = claims.iter().peekable();
        let mut active = Vec::new();
        let mut shares = Self::default();
        for pair in times.windows(2) {
            let during = pair[0]..pair[1];
            while let Some(claim) = coming.next_if(|claim| claim.bar.start <= during.start) {
                active.push(claim);
            }
            active.retain(|claim| claim.bar.end > during.start);
            active.sort_by_key(|claim| &claim.bar);
            shares.divide(gpus, &active, during);
        }
        shares
    }

    /// The `active` claims are in the order in which they get GPUs.
    fn divide(&mut self, gpus: i64, active: &[&Claim], during: Range<Time>) {
        let total = |counts: fn(&Claim) -> bool| {
            active.iter().filter(|claim| counts(claim)).map(|claim| claim.gpus).fold(0, i64::saturating_add)
        };
        let booked = total(|claim| claim.bar.kind == Kind::Reserved);
        let staying = total(|claim| claim.bar.kind == Kind::Running && !claim.yields);
        let unavailable = total(|claim| matches!(claim.bar.kind, Kind::Maintenance | Kind::Down));
        let mut lacking = booked.saturating_add(staying).saturating_add(unavailable).saturating_sub(gpus);
        let mut left = gpus;
        for claim in active {
            let share = claim.gpus.min(left);
            left -= share;
            if share > 0 {
                self.drawn.entry(drawn_as(&claim.bar)).or_default().add(during.clone(), share);
            }
            if claim.bar.kind == Kind::Reserved && share > 0 && lacking > 0 {
                self.clashes.entry(claim.bar.clone()).or_default().add(during.clone(), share.min(lacking));
                lacking -= share;
            }
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        for (own, added) in [(&mut self.drawn, &other.drawn), (&mut self.clashes, &other.clashes)] {
            for (bar, steps) in added {
                own.entry(bar.clone()).or_default().add_all(steps);
            }
        }
    }

    /// The GPUs that are not free.
    pub fn taken(&self) -> Steps {
        let mut taken = Steps::default();
        for steps in self.drawn.values() {
            taken.add_all(steps);
        }
        taken
    }
}

fn drawn_as(bar: &Bar) -> Bar {
    match bar.kind {
        Kind::Reserved | Kind::Maintenance => bar.clone(),
        kind => Bar { kind, start: 0, end: NEVER, reservation: None },
    }
}
