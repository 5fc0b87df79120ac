//! GpuBookings stay within their allowances, and are charged for the time that they hold.

use std::ops::Range;

use super::Report;
use super::history::{Booking, GPU, Pod, amount};
use super::timeline::{Spell, Timeline, between};
use super::view::View;

/// What a namespace or a user has booked for any one instant is within `maxTres` or `maxTresPerUser`.
pub fn check_allowances(view: &View, report: &mut Report) {
    for policy in view.policies.values() {
        let Some(allowance) = &policy.allowance else { continue };
        let mut bookings = view.sure_bookings();
        bookings.retain(|(_, booking)| {
            booking.end > view.at && booking.namespace.as_deref().is_some_and(|own| policy.selects(own))
        });
        for (name, booking) in &bookings {
            let instant = booking.start.max(view.at);
            let together = bookings.iter().map(|(_, other)| *other).filter(|other| other.is_open(instant));
            let of_namespace = together.clone().filter(|other| other.namespace == booking.namespace);
            let of_user = together.filter(|other| other.user == booking.user);
            let sums: [(i64, _); 2] = [
                (of_namespace.map(Booking::gpus).sum(), allowance.of_namespace),
                (of_user.map(Booking::gpus).sum(), allowance.of_user),
            ];
            for (held, most) in sums {
                report.check("allowance", held <= most, || {
                    format!("with {name}, {held} GPUs of {most} are booked at {}", view.at)
                });
            }
        }
    }
}

/// The GPU-seconds that a namespace may be charged for its bookings and their pods, if it has had any.
pub fn booked_time(timeline: &Timeline, namespace: &str) -> Option<Range<f64>> {
    let mut total = None;
    for (name, spells) in &timeline.bookings {
        if spells[0].was.namespace.as_deref() != Some(namespace) {
            continue;
        }
        let total = total.get_or_insert(0.0..0.0);
        let mut second = spells[0].from - timeline.tolerances.lag;
        while second < timeline.end {
            total.start += surely_charged(timeline, name, spells, second) as f64;
            total.end += possibly_charged(timeline, name, spells, second) as f64;
            second += 1.0;
        }
    }
    total
}

/// What is lost with a node, or is taken by others, costs nothing.
fn surely_charged(timeline: &Timeline, name: &str, spells: &[Spell<Booking>], at: f64) -> i64 {
    let from = at - timeline.tolerances.lag;
    let until = at + timeline.tolerances.lag;
    let exists = spells[0].from < from && spells.iter().any(|spell| spell.until > until);
    if !exists || timeline.gaps.iter().any(|gap| gap.is_near(at, 10.0, 5.0)) {
        return 0;
    }
    let on_node = |form: &Booking, node: &str| {
        let mut states = between(&timeline.nodes[node], from, until);
        if !form.is_open(from) || !form.is_open(until) || !states.all(|state| state.is_open) {
            return 0;
        }
        let is_outsider =
            |pod: &Pod| pod.node.as_deref() == Some(node) && pod.inside.as_deref() != Some(name);
        let others = timeline.bookings.iter().filter(|(other, _)| **other != name);
        let held =
            others.filter_map(|(_, spells)| between(spells, from, until).map(|it| it.holds(node, GPU)).max());
        let taken = gpus_of_pods(timeline, from..until, is_outsider) + held.sum::<i64>();
        let left = amount(&timeline.nodes[node][0].was.has, GPU) - taken;
        left.clamp(0, form.holds(node, GPU))
    };
    let of_form = |form: &Booking| form.shares.keys().map(|node| on_node(form, node)).sum();
    between(spells, from, until).map(of_form).min().unwrap_or(0)
}

/// Its pods add only what they have beyond it. An end that no leader saw is estimated.
fn possibly_charged(timeline: &Timeline, name: &str, spells: &[Spell<Booking>], at: f64) -> i64 {
    let lag = timeline.tolerances.lag;
    let from = timeline.forgetful(at).map(|gap| gap.from).fold(at, f64::min) - lag;
    let until = at + lag;
    if spells.iter().all(|spell| spell.until < from - timeline.tolerances.longest_wait) {
        return 0;
    }
    let open = between(spells, from, until).filter(|form| form.start <= until && from <= form.end);
    let held = open.map(Booking::gpus).max().unwrap_or(0);
    held.max(gpus_of_pods(timeline, from..until, |pod| pod.inside.as_deref() == Some(name)))
}

/// The GPUs of all such pods that were unfinished at some point of the time.
fn gpus_of_pods(timeline: &Timeline, time: Range<f64>, is_counted: impl Fn(&Pod) -> bool) -> i64 {
    let pods = timeline.pods.values().filter_map(|spells| {
        between(spells, time.start, time.end).find(|pod| !pod.is_finished && is_counted(pod))
    });
    pods.map(|pod| pod.asks(GPU)).sum()
}
