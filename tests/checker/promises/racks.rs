//! A gang keeps to one rack if it must, and takes one if it can. A node's rack is the value of its label `rack`.

use std::collections::BTreeSet;

use super::nodes::Host;
use super::snapshot::Snapshot;
use super::workload::{Role, Workload};
use crate::checker::Report;
use crate::checker::history::{Booking, Pod};
use crate::checker::load::Load;
use crate::checker::view::View;

/// Some of a workload's pods, and the racks of which they need one.
pub struct Part<'a> {
    pub pods: Vec<&'a Pod>,
    /// `None` if they may be on any nodes.
    pub racks: Option<BTreeSet<&'a str>>,
}

/// Whether a gang that wants a rack only for a time is taken to need one.
#[derive(Clone, Copy, PartialEq)]
pub enum Wishes {
    Bind,
    AreGivenUp,
}

fn is_mate(one: &Pod, other: &Pod) -> bool {
    let segment = |pod: &Pod| Some(pod.index? / pod.tie?.segment?);
    one.is_fellow_of(other) && other.tie.is_some() && segment(one) == segment(other)
}

impl<'a> Snapshot<'_, 'a> {
    fn rack_of(&self, pod: &Pod) -> Option<&'a str> {
        self.view.nodes[pod.node.as_deref()?].rack()
    }

    /// The running pods that this pod must share a rack with. Those on a dead node may have been written off.
    fn running_mates(&self, pod: &Pod) -> Vec<&'a Pod> {
        let running = self.gangs.iter().flat_map(|gang| gang.running.iter().copied());
        let is_up = |other: &Pod| other.node.as_deref().is_some_and(|node| self.view.nodes[node].is_ready);
        running.filter(|other| other.name != pod.name && is_mate(pod, other) && is_up(other)).collect()
    }

    /// The workload, divided into what must share a rack.
    pub fn parts(&self, workload: &Workload<'a>, wishes: Wishes) -> Vec<Part<'a>> {
        let is_tied = |pod: &Pod| {
            let is_wished = |patience: f64| wishes == Wishes::Bind && self.at <= pod.queued_since + patience;
            pod.tie.is_some_and(|tie| tie.patience.is_none_or(is_wished))
        };
        let mut parts = Vec::<Part>::new();
        for &pod in &workload.pods {
            let takes_it = |part: &&mut Part| {
                is_tied(part.pods[0]) == is_tied(pod) && (!is_tied(pod) || is_mate(pod, part.pods[0]))
            };
            if let Some(part) = parts.iter_mut().find(takes_it) {
                part.pods.push(pod);
                continue;
            }
            let racks = match (workload.role, wishes) {
                (Role::New, _) | (_, Wishes::AreGivenUp) => {
                    self.hosts.iter().filter_map(|host| host.node.rack()).collect()
                }
                _ => self.running_mates(pod).into_iter().filter_map(|mate| self.rack_of(mate)).collect(),
            };
            parts.push(Part { pods: vec![pod], racks: is_tied(pod).then_some(racks) });
        }
        parts
    }
}

pub fn check_booking(view: &View, name: &str, booking: &Booking, report: &mut Report) {
    if booking.needs_one_rack && !booking.shares.is_empty() {
        let racks: BTreeSet<_> = booking.shares.keys().map(|node| view.nodes[node.as_str()].rack()).collect();
        report.check("booked rack", racks.len() == 1 && !racks.contains(&None), || {
            format!("{name} is booked in {racks:?} at {}", view.at)
        });
    }
}

/// Judges a gang's pod that has just been bound.
pub fn check_binding<'a>(snapshot: &Snapshot<'_, 'a>, pod: &'a Pod, report: &mut Report) {
    if pod.tie.is_some_and(|tie| tie.patience.is_none()) {
        let rack = snapshot.rack_of(pod);
        let is_together = snapshot.running_mates(pod).into_iter().all(|mate| snapshot.rack_of(mate) == rack);
        report.check("rack", rack.is_some() && is_together, || {
            format!("{} starts outside the rack of its fellows at {}", pod.name, snapshot.at)
        });
    } else {
        check_fewest(snapshot, pod, report);
    }
}

/// A gang that is whole now is in one rack if one had room for it. It is judged only where amounts alone decide.
fn check_fewest<'a>(snapshot: &Snapshot<'_, 'a>, pod: &'a Pod, report: &mut Report) {
    let Some(gang) = snapshot.gangs.iter().find(|gang| gang.running.iter().any(|own| own.name == pod.name))
    else {
        return;
    };
    let is_plain = |own: &&Pod| {
        own.bound_at == pod.bound_at && own.load == pod.load && own.host_port.is_none() && !own.is_exclusive
    };
    let is_calm = snapshot.lost.is_empty()
        && snapshot.view.plans.iter().all(|plan| gang.running.iter().any(|own| own.name == plan.pod))
        && snapshot.memory.cleared_until.values().all(|&until| until < snapshot.at)
        && snapshot.view.ended.iter().all(|ended| ended.at < snapshot.at)
        && snapshot.hosts.iter().all(|host| host.holds.is_empty())
        // A gang would rather take two racks than the node that a waiting exclusive pod was sized for.
        && snapshot.view.pods.values().all(|other| other.node.is_some() || !other.is_exclusive);
    if !is_calm || gang.running.len() != gang.size || !gang.running.iter().all(is_plain) || pod.load.gpu == 0
    {
        return;
    }
    let places_on = |host: &Host| {
        let others: Load =
            host.pods.iter().filter(|other| !other.is_fellow_of(pod)).map(|other| other.load).sum();
        let fits = |&before: &usize| {
            pod.load.fits(others + vec![pod.load; before].into_iter().sum(), host.node.load)
        };
        if host.node.is_open && host.suits(snapshot.view, pod) {
            (0..gang.size).take_while(fits).count()
        } else {
            0
        }
    };
    let has_room = |rack: &&str| {
        snapshot.hosts.iter().filter(|host| host.node.rack() == Some(rack)).map(places_on).sum::<usize>()
            >= gang.size
    };
    let is_level = snapshot.view.nodes.values().any(|node| node.has_rack_as_level());
    let Some(roomy) = snapshot.hosts.iter().filter_map(|host| host.node.rack()).find(has_room) else {
        return;
    };
    let used: BTreeSet<_> = gang.running.iter().map(|own| snapshot.rack_of(own)).collect();
    if is_level {
        report.check("fewest racks", used.len() == 1, || {
            format!(
                "the gang of {} takes several racks at {}, although {roomy} has room",
                pod.name, snapshot.at
            )
        });
    }
}
