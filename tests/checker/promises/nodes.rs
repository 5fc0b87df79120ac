//! Where a workload surely fits: now, once the time limits have run out, or on nodes that are empty.

use std::cmp::Reverse;

use super::racks::{Part, Wishes};
use super::snapshot::{Planned, Snapshot};
use super::workload::Workload;
use crate::checker::history::{Booking, Node, Pod};
use crate::checker::load::Load;
use crate::checker::view::View;

/// A pod that would end this close before a booking may be kept out of it.
const MARGIN: f64 = 60.0;

pub struct Host<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    pub pods: Vec<&'a Pod>,
    pub used: Load,
    /// The lost members of gangs that were here.
    pub lost: Vec<&'a Pod>,
    pub holds: Vec<Hold<'a>>,
    headroom: Load,
}

/// A booking's share of the node.
pub struct Hold<'a> {
    pub name: &'a str,
    pub booking: &'a Booking,
    pub load: Load,
}

impl<'a> Host<'a> {
    pub fn of(view: &View<'a>, name: &'a str, bound: &[&'a Pod], lost: &[&'a Pod]) -> Self {
        let here = |pods: &[&'a Pod]| {
            Vec::from_iter(pods.iter().copied().filter(|pod| pod.node.as_deref() == Some(name)))
        };
        let node = view.nodes[name];
        let pods = here(bound);
        let mut holds = Vec::new();
        for (key, (booking, ..)) in &view.bookings {
            if let Some(share) = booking.shares.get(name) {
                let load = if booking.is_whole { node.load } else { Load::of(share) };
                holds.push(Hold { name: key, booking, load });
            }
        }
        let headroom = view.policies.values().map(|policy| Load::of(&policy.headroom_on(node))).sum();
        Self {
            name,
            node,
            used: pods.iter().map(|pod| pod.load).sum(),
            pods,
            lost: here(lost),
            holds,
            headroom,
        }
    }

    /// Whether the pod could run here if the node were up and empty.
    pub fn suits(&self, view: &View, pod: &Pod) -> bool {
        let reaches_volume =
            |claim: &str| view.volumes.get(claim).is_some_and(|at| at.is_none_or(|at| at == self.name));
        pod.load.fits(Load::default(), self.node.load)
            && self.node.has_labels(&pod.selector)
            && pod.volume.as_deref().is_none_or(reaches_volume)
            && (self.node.has_dra || !pod.needs_dra)
    }

    /// Whether the pod has room beside these others, and beside the holds that begin by the time `until`.
    pub fn has_room(&self, pod: &Pod, others: &[&Pod], until: f64) -> bool {
        let mut holds = self.holds.iter().filter(|hold| hold.booking.start <= until + MARGIN);
        if pod.is_exclusive {
            return others.is_empty() && holds.next().is_none() && pod.load.gpu == self.node.load.gpu;
        }
        let clashes = |other: &&Pod| {
            other.is_exclusive
                || (pod.is_shy && other.is_shy)
                || (pod.host_port.is_some() && other.host_port == pod.host_port)
        };
        if others.iter().any(clashes) {
            return false;
        }
        let mut held = Load::default();
        for hold in holds {
            if pod.named.as_deref() == Some(hold.name) {
                continue;
            }
            if hold.booking.is_whole || hold.booking.has("Maint") {
                return false;
            }
            // Its owners are among the others. Once they have ended, the hold is still there.
            let owners = others.iter().filter(|other| other.inside.as_deref() == Some(hold.name));
            held = held + hold.load.less(owners.map(|owner| owner.load).sum());
        }
        if pod.load.gpu == 0 && self.headroom != Load::default() {
            let without_gpus =
                others.iter().filter(|other| other.load.gpu == 0).map(|other| other.load).sum::<Load>();
            let booked = self.holds.iter().map(|hold| hold.load).sum::<Load>();
            if pod.load.memory == 0 || !pod.load.fits(without_gpus + booked + self.headroom, self.node.load) {
                return false;
            }
        }
        pod.load.fits(held + others.iter().map(|other| other.load).sum(), self.node.load)
    }

    /// Whether the reservation that the pod names is open, and has room for it here beside these others.
    fn admits(&self, pod: &Pod, others: &[&Pod], at: f64) -> bool {
        let Some(named) = pod.named.as_deref() else { return true };
        let Some(hold) = self.holds.iter().find(|hold| hold.name == named) else { return false };
        let owners = others.iter().filter(|other| other.inside == pod.named || other.named == pod.named);
        hold.booking.is_settled
            && hold.booking.is_open(at)
            && hold.booking.is_open(at + MARGIN)
            && self.holds.len() == 1
            && pod.load.fits(owners.map(|owner| owner.load).sum(), hold.load)
    }
}

impl<'a> Snapshot<'_, 'a> {
    /// Puts each pod, largest first, on the first node that `has_room` for it beside the fellows so far. Pods that must
    /// share a rack take the first that will do. Returns those nodes.
    pub fn place(
        &self,
        workload: &Workload<'a>,
        has_room: impl Fn(&Host<'a>, &'a Pod, &[&'a Pod]) -> bool,
    ) -> Option<Vec<&'a str>> {
        self.place_parts(self.parts(workload, Wishes::Bind), has_room)
    }

    fn place_parts(
        &self,
        parts: Vec<Part<'a>>,
        has_room: impl Fn(&Host<'a>, &'a Pod, &[&'a Pod]) -> bool,
    ) -> Option<Vec<&'a str>> {
        let mut placed = Vec::<(&Pod, &str)>::new();
        for Part { mut pods, racks } in parts {
            pods.sort_by_key(|pod| Reverse(pod.load.gpu));
            let in_rack = |rack: Option<&str>| {
                let mut placed = placed.clone();
                for &pod in &pods {
                    let takes_it = |host: &&Host<'a>| {
                        let here = placed.iter().filter(|(_, node)| *node == host.name);
                        has_room(host, pod, &Vec::from_iter(here.map(|(fellow, _)| *fellow)))
                            && host.suits(self.view, pod)
                            && (rack.is_none() || host.node.rack() == rack)
                    };
                    placed.push((pod, self.hosts.iter().find(takes_it)?.name));
                }
                Some(placed)
            };
            placed = match racks {
                Some(racks) => racks.into_iter().map(Some).find_map(in_rack)?,
                None => in_rack(None)?,
            };
        }
        Some(placed.into_iter().map(|(_, node)| node).collect())
    }

    /// Nodes on which the workload could start now, and delay none of these plans.
    pub fn nodes_now(&self, workload: &Workload<'a>, plans: &[Planned<'a>]) -> Option<Vec<&'a str>> {
        self.place(workload, |host, pod, fellows| {
            let is_cleared = self.memory.cleared_until.get(host.name).is_some_and(|&until| self.at <= until);
            if !pod.load.fits(host.used, host.node.load) || !host.node.is_open || is_cleared {
                return false;
            }
            let until = self.at + pod.stay() + 1.0;
            let mut beside = fellows.to_vec();
            // A replacement may take the room that is kept for it.
            beside.extend(host.lost.iter().filter(|lost| !pod.may_replace(lost)));
            let fits_with =
                |others: Vec<&Pod>| host.has_room(pod, &others, until) && host.admits(pod, &others, self.at);
            let here = plans.iter().filter(|plan| plan.node == host.name && plan.start <= until);
            let leaves_room = |plan: &Planned| {
                let staying = host.pods.iter().copied().filter(|other| self.sure_end(other) > plan.start);
                let planned = here.clone().filter(|other| other.covers(plan.start)).map(|other| other.pod);
                fits_with(staying.chain(planned).chain(beside.iter().copied()).collect())
            };
            fits_with([&host.pods[..], &beside].concat()) && here.clone().all(leaves_room)
        })
    }

    /// Whether the pod could start on this node now, if no booking and no plan were there.
    pub fn fits_without_holds(&self, host: &Host<'a>, pod: &Pod) -> bool {
        let unheld = Host { holds: Vec::new(), pods: Vec::new(), lost: Vec::new(), ..*host };
        host.suits(self.view, pod) && unheld.has_room(pod, &host.pods, f64::INFINITY)
    }

    /// Whether it has room once every time limit has run out, those of these plans too.
    pub fn fits_in_time(&self, workload: &Workload<'a>, plans: &[Planned<'a>]) -> bool {
        let nodes = self.place(workload, |host, pod, fellows| {
            let mut others = [fellows, &host.lost].concat();
            others.extend(host.pods.iter().filter(|other| self.sure_end(other).is_infinite()));
            let endless = plans.iter().filter(|plan| plan.node == host.name && plan.pod.limit.is_none());
            others.extend(endless.map(|plan| plan.pod));
            host.node.is_open && host.has_room(pod, &others, f64::INFINITY)
        });
        nodes.is_some()
    }

    /// Whether it fits on the nodes if all are up and empty, and nothing is reserved.
    pub fn could_ever_fit(&self, workload: &Workload<'a>) -> bool {
        let nodes = self.place_parts(self.parts(workload, Wishes::AreGivenUp), |host, pod, fellows| {
            let is_apart =
                fellows.is_empty() || (!pod.is_exclusive && !pod.is_shy && pod.host_port.is_none());
            is_apart && pod.load.fits(fellows.iter().map(|fellow| fellow.load).sum(), host.node.load)
        });
        nodes.is_some()
    }
}
