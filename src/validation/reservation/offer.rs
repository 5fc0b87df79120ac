//! Finds a later start that the judge would accept.
//!
//! Each objection says how far to skip: to when the nodes have room, to the end of another booking, or to the budget's
//! next period. The reservation is then judged again with that start.

use std::sync::Arc;

use super::judge::Judge;
use super::judgement::Later;
use super::victims;
use crate::model::reservation::Reservation;
use crate::parse::time::{NEVER, Time};
use crate::reservation::objection::Objection;
use crate::reservation::unmet::{Disturbing, earliest_start};

/// How many later starts are judged.
const TRIES: usize = 24;

/// What a later start would come to, for a reservation that has met this objection.
pub(super) fn later(judge: Judge, reservation: &Reservation, objection: &Objection) -> Later {
    let search = OfferSearch { judge, reservation, disturbing: Disturbing::Allowed };
    match search.skip(reservation, objection, 0) {
        Skip::To(start) => search.from(start),
        Skip::Unknown => Later::Unknown,
        Skip::NoHelp => Later::NoHelp,
    }
}

/// The first later start that is accepted and evicts nobody.
pub(super) fn harmless_start(judge: Judge, reservation: &Reservation) -> Option<Time> {
    let search = OfferSearch { judge, reservation, disturbing: Disturbing::Nobody };
    match search.from(search.next_with_room(reservation)?) {
        Later::Fits(start) => Some(start),
        _ => None,
    }
}

struct OfferSearch<'a> {
    judge: Judge<'a>,
    reservation: &'a Reservation,
    disturbing: Disturbing,
}

enum Skip {
    To(Time),
    Unknown,
    NoHelp,
}

impl OfferSearch<'_> {
    fn from(&self, mut start: Time) -> Later {
        let Judge { cluster, now, .. } = self.judge;
        for tries in 1..=TRIES {
            let mut moved = self.reservation.clone();
            moved.timing = moved.timing.starting_at(start, now);
            if moved.timing.schedule(now).current(now).is_none() {
                return Later::NoHelp;
            }
            let moved = Arc::new(moved);
            let next = match self.judge.try_booking(&moved) {
                Ok(approved) => {
                    let evicts =
                        || !victims::of(cluster, &self.judge.after(&approved), &moved.name, now).is_empty();
                    if self.disturbing == Disturbing::Allowed || !evicts() {
                        return Later::Fits(start);
                    }
                    self.next_with_room(&moved)
                }
                Err(rejected) => match self.skip(&moved, &rejected.objection, tries) {
                    Skip::To(next) => Some(next),
                    Skip::Unknown => None,
                    Skip::NoHelp => return Later::Refused(rejected.objection),
                },
            };
            let Some(next) = next else { break };
            start = next;
        }
        Later::Unknown
    }

    /// The next start that may be free of this objection. So many `tries` have been made.
    fn skip(&self, refused: &Reservation, objection: &Objection, tries: usize) -> Skip {
        let now = self.judge.now;
        let start = refused.timing.schedule(now).start.max(now);
        let next = match objection {
            Objection::Busy { .. } => self.next_with_room(refused),
            Objection::OverAllowance { frees_in: Some(seconds), .. } => Some(start + seconds),
            Objection::Borrows { at, .. } => self.next_end_after(*at, tries).map(|end| start + (end - at)),
            // A later period has at most as much as one that nothing has been taken from.
            Objection::Unfunded(unfunded)
                if unfunded.needs <= unfunded.size && unfunded.period_end != NEVER =>
            {
                Some(unfunded.period_end)
            }
            _ => return Skip::NoHelp,
        };
        match next {
            Some(next) if next > start => Skip::To(next),
            _ if matches!(objection, Objection::Busy { .. }) || tries > 0 => Skip::Unknown,
            _ => Skip::NoHelp,
        }
    }

    fn next_with_room(&self, reservation: &Reservation) -> Option<Time> {
        earliest_start(self.judge.cluster, reservation, self.disturbing, self.judge.now)
    }

    /// A time after `at` at which a pod or a reservation gives back its part of a guarantee. There may be thousands, so
    /// once half of the tries are made, each skips twice as many as the one before.
    fn next_end_after(&self, at: Time, tries: usize) -> Option<Time> {
        let Judge { cluster, now, .. } = self.judge;
        let of_pods = cluster.node_infos().flat_map(|node_info| cluster.timed_pods(node_info, now));
        let schedules = cluster.reservations().filter_map(|entry| Some(&entry.assignment.as_ref()?.schedule));
        let of_reservations = schedules.filter_map(|schedule| schedule.windows(at).next());
        let ends = of_pods.map(|timed| timed.until).chain(of_reservations.map(|window| window.released));
        let mut ends: Vec<_> = ends.filter(|&end| at < end && end != NEVER).collect();
        ends.sort_unstable();
        ends.dedup();
        let skipped = (1 << tries.saturating_sub(TRIES / 2)) - 1;
        ends.get(skipped).or(ends.last()).copied()
    }
}
