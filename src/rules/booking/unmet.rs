//! Says why a reservation cannot be booked, and when it could be.

use std::collections::BTreeSet;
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

/// How many later starts are tried one by one. Beyond these the steps double.
const EXACT_TRIES: usize = 16;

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
                seat.is_ordinary() && seat.until > start && !patience.overlooks(search.cluster, seat)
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

/// A later start at which the reservation could be booked as things stand. It is the earliest,
/// unless many bookings and pods end before it.
pub fn earliest_start(cluster: &Cluster, reservation: &Reservation, now: Time) -> Option<Time> {
    let (search, _) = search(cluster, reservation, None, now);
    let from = search.schedule.start.max(now);
    let (sites, mut ends) = (survey::suitable(&search), BTreeSet::new());
    for site in &sites {
        ends.extend(cluster.seats(site, now).map(|seat| seat.until));
        let windows =
            site.holds().iter().flat_map(|hold| hold.booking.schedule.windows(from).take(EXACT_TRIES));
        ends.extend(windows.map(|window| window.released));
    }
    let ends: Vec<_> = ends.range(from + 1..NEVER).copied().collect();
    let steps = std::iter::successors(Some(0), |&at| Some(if at < EXACT_TRIES { at + 1 } else { at * 2 }));
    let tries = steps.take_while(|&at| at + 1 < ends.len()).chain(ends.len().checked_sub(1));
    let patience = Patience::most(reservation);
    let mut calendar = Calendar::new(now);
    tries.map(|at| ends[at]).find(|&start| {
        let later = Search { schedule: Arc::new(search.schedule.starting_at(start)), ..search.clone() };
        survey::may_suffice(&later, &sites, patience)
            && pack(&later, &mut survey::candidates(&later, patience, &mut calendar)).is_ok()
    })
}
