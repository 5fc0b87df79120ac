//! A booking moves only before its start, keeps its shape, and has nothing in its way where it arrives. It does move if
//! that plainly lets a pod start or spares an eviction. If it cannot, the pods that it let in by default must go.

use std::collections::BTreeSet;

use super::nodes::Host;
use super::snapshot::Snapshot;
use super::{Suspicion, weigh};
use crate::checker::Report;
use crate::checker::history::{Booking, Pod};
use crate::checker::load::Load;
use crate::checker::view::View;

/// A move is not expected this close to the start.
const TOO_LATE: f64 = 10.0;
/// Until so long before its start, a booking that has moved may rest.
const RESTS_UNTIL: f64 = 15.0 * 60.0;

/// Judges a change of a booking's nodes. The view does not have it yet.
pub fn check(view: &View, name: &str, old: &Booking, new: &Booking, report: &mut Report) {
    let left = Vec::from_iter(old.shares.keys().filter(|node| !new.shares.contains_key(*node)));
    let has_failed =
        |node: &String| !view.nodes[node.as_str()].is_open || view.nodes[node.as_str()].lacks_slice;
    if left.is_empty() || new.shares.is_empty() || old.shares.keys().any(has_failed) {
        return;
    }
    let fault = |what: &str| format!("{name} leaves {left:?} at {}, {what}", view.at);
    report.check("move", old.floats && view.at < old.start, || fault("although it must stay"));
    report.check("move", shape(old) == shape(new), || fault("and its amounts change"));
    report.check("move", racks(view, new) <= racks(view, old), || fault("and takes more racks"));
    for (node, share) in new.shares.iter().filter(|(node, _)| !old.shares.contains_key(*node)) {
        let has_room =
            Load::of(share).fits(taken_during(view, node, name, new), view.nodes[node.as_str()].load);
        let is_sure = has_room && view.nodes[node.as_str()].is_open;
        report.check("short after a move", is_sure, || fault(&format!("and would be short on {node}")));
    }
}

fn shape(booking: &Booking) -> Vec<String> {
    let mut shares = Vec::from_iter(booking.shares.values().map(|share| format!("{share:?}")));
    shares.sort();
    shares
}

/// A node without a rack counts as a rack of its own.
fn racks(view: &View, booking: &Booking) -> usize {
    let is_level = view.nodes.values().any(|node| node.has_rack_as_level());
    let rack_of = |node: &str| view.nodes[node].rack().filter(|_| is_level).unwrap_or(node).to_owned();
    BTreeSet::from_iter(booking.shares.keys().map(|node| rack_of(node))).len()
}

/// The most that outsiders and the other bookings take of the node, of any instant in the booking's time. What a
/// booking lends is left out.
fn taken_during(view: &View, node: &str, name: &str, booking: &Booking) -> Load {
    let others =
        view.bookings.iter().filter(|(other, (it, ..))| **other != name && it.shares.contains_key(node));
    let others = Vec::from_iter(others.map(|(_, (other, ..))| *other));
    let taken_at = |at: f64| {
        let open = || others.iter().filter(|other| other.is_open(at));
        let is_lent = |pod: &Pod| pod.is_preemptible && open().any(|other| other.lends);
        let stays = |pod: &&Pod| pod.inside.is_none() && pod.gone_by() > at && !is_lent(pod);
        let held: Load = open().map(|other| Load::of(&other.shares[node])).sum();
        held + view.on(node).filter(stays).map(|pod| pod.load).sum()
    };
    let instants = others.iter().map(|other| other.start).filter(|&start| booking.is_open(start));
    instants.chain([booking.start]).map(taken_at).max_by_key(|load| load.gpu).unwrap_or_default()
}

/// Looks for a booking that is alone on one node, in the way of a pod there, while another node could take it.
pub(super) fn suspect(snapshot: &Snapshot, report: &mut Report) -> Vec<Suspicion> {
    let mut suspicions = Vec::new();
    if snapshot.may_keep_room_anywhere() {
        return suspicions;
    }
    for host in snapshot.hosts.iter().filter(|host| host.node.is_open) {
        let [hold] = &host.holds[..] else { continue };
        let Some(other) = snapshot.hosts.iter().find(|other| could_take(snapshot, host, other)) else {
            continue;
        };
        let (name, booking) = (hold.name, hold.booking);
        let is_short = !hold.load.fits(taken_during(snapshot.view, host.name, name, booking), host.node.load);
        let is_due = is_short && booking.start - RESTS_UNTIL < snapshot.at;
        let story =
            is_due.then(|| format!("{name} stays short on {}, although {} has room", host.name, other.name));
        suspicions.extend(weigh(report, "floating", name, story));
        if !is_unplanned(snapshot, host) {
            continue;
        }
        for workload in snapshot.workloads.iter().filter(|workload| workload.pods.len() == 1) {
            let pod = workload.first();
            let is_plain =
                pod.gang.is_none() && pod.named.is_none() && pod.volume.is_none() && pod.load.gpu > 0;
            let fits = is_plain
                && snapshot.is_owed(workload)
                && snapshot.fits_without_holds(host, pod)
                && snapshot.is_allowed_now(workload, &snapshot.plans_ahead(workload));
            let story =
                || format!("{} could start on {}, if {name} moved to {}", pod.name, host.name, other.name);
            suspicions.extend(weigh(report, "making way", workload.name(), fits.then(story)));
        }
    }
    suspicions
}

/// Looks for a GpuBooking with the default `holdBefore` that has started with an outsider still on its GPUs.
pub(super) fn suspect_latecomers(snapshot: &Snapshot, report: &mut Report) -> Vec<Suspicion> {
    let mut suspicions = Vec::new();
    for host in snapshot.hosts.iter().filter(|host| host.node.is_open) {
        let [hold] = &host.holds[..] else { continue };
        let booking = hold.booking;
        if booking.hold_before.is_none() || booking.has("IgnoreJobs") || !booking.is_open(snapshot.at) {
            continue;
        }
        let outsiders = host.pods.iter().filter(|pod| pod.inside.is_none() && pod.leaving_by.is_none());
        let taken: i64 = outsiders.map(|pod| pod.load.gpu).sum();
        let is_short = taken + hold.load.gpu > host.node.load.gpu;
        let story = is_short.then(|| format!("{} has started short on {}", hold.name, host.name));
        suspicions.extend(weigh(report, "latecomer", hold.name, story));
    }
    suspicions
}

fn is_unplanned(snapshot: &Snapshot, host: &Host) -> bool {
    host.lost.is_empty()
        && snapshot.view.plans.iter().all(|plan| plan.node != host.name)
        && snapshot.memory.cleared_until.get(host.name).is_none_or(|&until| until < snapshot.at)
}

/// Whether the only booking of `host` could surely move to the `other` node.
fn could_take(snapshot: &Snapshot, host: &Host, other: &Host) -> bool {
    let hold = &host.holds[0];
    let booking = hold.booking;
    let is_particular =
        |pod: &&Pod| pod.named.as_deref() == Some(hold.name) && (!pod.selector.is_empty() || pod.needs_dra);
    booking.floats
        && booking.is_settled
        && booking.shares.len() == 1
        && snapshot.at + TOO_LATE < booking.start
        && !snapshot.view.pods.values().copied().any(|pod| is_particular(&pod))
        && other.node.is_open
        && other.node.has == host.node.has
        && other.node.has_dra == host.node.has_dra
        && other.holds.is_empty()
        && is_unplanned(snapshot, other)
        && other.pods.iter().all(|pod| snapshot.sure_end(pod) < booking.start)
}
