//! Says why a reservation cannot be booked, and when it could be.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::Arc;

use super::packing::{Short, pack};
use super::survey::{self, Patience};
use super::{Search, search};
use crate::grammar::time::{NEVER, Time};
use crate::grammar::{Name, listed, tres};
use crate::rules::Cluster;
use crate::rules::calendar::Calendar;
use crate::rules::demand::{Amount, Hosts};
use crate::rules::node::Health;
use crate::rules::reservation::Reservation;

/// How many occurrences of a series are looked at, at most.
const OCCURRENCES: usize = 400;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unmet {
    pub reason: &'static str,
    pub message: String,
}

impl Unmet {
    const BUSY: &str = "NodesBusy";

    /// Whether the nodes could do it at another time.
    pub fn is_about_time(&self) -> bool {
        self.reason == Self::BUSY
    }
}

pub(super) fn explain(search: &Search) -> Unmet {
    let mut calendar = Calendar::new(search.now);
    let mut attempt = |patience| pack(search, &mut survey::candidates(search, patience, &mut calendar)).err();
    if let Some(short) = attempt(Patience::Everything) {
        return beyond_the_cluster(search, &short);
    }
    let patience = Patience::most(search.reservation);
    let mut message =
        attempt(patience).map_or_else(String::new, |short| counted(search, &short, "free at that time"));
    let (mut reservations, mut pods) = (BTreeSet::new(), 0);
    let start = search.schedule.current(search.now).map_or(search.now, |window| window.start.max(search.now));
    for site in survey::suitable(search) {
        for hold in site.holds().iter().filter(|hold| hold.reservation.name != search.reservation.name) {
            let moments = calendar.moments(&[&hold.booking.schedule, &search.schedule]);
            reservations.extend(
                moments.list.iter().any(|moment| moment.active.len() == 2).then_some(&hold.reservation.name),
            );
        }
        let seats = search.cluster.seats(site, search.now);
        pods += seats
            .filter(|seat| {
                seat.is_ordinary()
                    && seat.until > start
                    && !patience.overlooks(search.cluster, seat, search.now)
            })
            .count();
    }
    if !reservations.is_empty() {
        let _ = write!(message, "; it overlaps reservation {}", listed(reservations));
    }
    if pods > 0 {
        let _ = write!(
            message,
            "; {pods} running pod(s) will not be gone by the start (see the flags IgnoreJobs and Preempt)"
        );
    }
    Unmet { reason: Unmet::BUSY, message }
}

fn counted(search: &Search, short: &Short, state: &str) -> String {
    let demand = search.demand;
    let with_share = if short.found > 0 && demand.gives("gpu") && !demand.gives("cpu") {
        " with their share of CPU and memory"
    } else {
        ""
    };
    match (&short.tres, &demand.amount) {
        (Some(tres), _) => {
            let (wanted, found) = (tres::show(&tres.name, short.wanted), tres::show(&tres.name, short.found));
            let nodes = demand.node_count.map(|count| format!(" on {count} node(s)")).unwrap_or_default();
            let riders = if demand.tres().len() > 1 { " with the rest of tres" } else { with_share };
            let one_type =
                if short.found > 0 && tres.is_gpu() && tres.kind.is_none() { " of one type" } else { "" };
            format!("it needs {wanted} {tres}{nodes}, but only {found}{one_type} are {state}{riders}")
        }
        (None, Amount::PerNode(list)) => {
            let each = listed(
                list.iter().map(|(tres, amount)| format!("{} {tres}", tres::show(&tres.name, *amount))),
            );
            format!(
                "it needs {} node(s) with {each} each, but only {} are {state}{with_share}",
                short.wanted, short.found
            )
        }
        (None, _) => format!("it needs {} whole node(s), but only {} are {state}", short.wanted, short.found),
    }
}

fn beyond_the_cluster(search: &Search, short: &Short) -> Unmet {
    let cluster = search.cluster;
    let mut message = counted(search, short, "among the nodes that it may use");
    if search.demand.narrows() && !cluster.sites().any(|site| search.demand.selects(cluster, &site.node)) {
        message = "no node matches its nodes, nodeSelector, features and partition together".into();
    }
    if let Hosts::Named(names) = &search.demand.hosts {
        for (health, state) in [
            (Health::Absent, "not in the cluster"),
            (Health::NotReady, "not ready"),
            (Health::Cordoned, "cordoned"),
        ] {
            let is_so =
                |name: &&Name| cluster.site(name).map_or(Health::Absent, |site| site.node.health) == health;
            if names.iter().any(|name| is_so(&name)) {
                let _ = write!(message, "; {state}: {}", listed(names.iter().filter(is_so)));
            }
        }
    }
    if search.demand.gives("gpu") {
        if let Some(note) = cluster.dra_note() {
            return Unmet { reason: "DraNotSupported", message: format!("{message}; {note}") };
        }
        let _ = write!(message, "; the cluster's GPU types: {}", cluster.gpu_types());
    }
    Unmet { reason: "NotEnoughResources", message }
}

/// A later start at which the reservation could be booked as things stand. It is the earliest if it
/// lies within `tries` changes in the bookings that it would meet. Beyond those the steps double.
pub fn earliest_start(cluster: &Cluster, reservation: &Reservation, now: Time, tries: usize) -> Option<Time> {
    let (search, _) = search(cluster, reservation, None, now);
    let from = search.schedule.start.max(now);
    let length =
        search.schedule.current(now).map_or(0, |window| window.released.saturating_sub(window.start));
    let sites = survey::suitable(&search);
    let holds = sites.iter().flat_map(|site| site.holds());
    let schedules: BTreeMap<_, _> =
        holds.map(|hold| (&hold.reservation.name, &hold.booking.schedule)).collect();
    let mut ends: BTreeSet<_> =
        sites.iter().flat_map(|site| cluster.seats(site, now)).map(|seat| seat.until).collect();
    let mut turns = BTreeSet::new();
    for window in schedules.values().flat_map(|schedule| schedule.windows(from).take(tries.min(OCCURRENCES)))
    {
        ends.insert(window.released);
        turns.extend([window.start.saturating_sub(length).saturating_add(1), window.released]);
    }
    // Between two turns it meets the same bookings and ever fewer pods, so later is never worse.
    let ends: Vec<_> = ends.range(from + 1..NEVER).copied().collect();
    let stretches: Vec<_> = ends.chunk_by(|&a, &b| turns.range(a + 1..=b).next().is_none()).collect();
    let (patience, mut calendar) = (Patience::most(reservation), Calendar::new(now));
    let mut fits = |start| {
        let later = Search { schedule: Arc::new(search.schedule.starting_at(start)), ..search.clone() };
        survey::may_suffice(&later, &sites, patience)
            && pack(&later, &mut survey::candidates(&later, patience, &mut calendar)).is_ok()
    };
    let steps = std::iter::successors(Some(0), |&at| Some(if at < tries { at + 1 } else { at * 2 }));
    let tried = steps.take_while(|&at| at + 1 < stretches.len()).chain(stretches.len().checked_sub(1));
    let stretch =
        tried.map(|at| stretches[at]).find(|stretch| stretch.last().is_some_and(|&last| fits(last)))?;
    stretch.get(stretch.partition_point(|&start| !fits(start))).copied()
}
