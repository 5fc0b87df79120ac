//! How a pod relates to reservations: as an outsider, an owner, or a pod that may be either.

use crate::model::cluster::Cluster;
use crate::model::node_info::{Hold, NodeInfo};
use crate::model::pod::Pod;
use crate::model::reservation::Flag;
use crate::model::reservation::assignment::ReservationInfo;
use crate::parse::time::Time;
use crate::scheduling::refusal::Refusal;

#[derive(Clone, Copy)]
pub enum Role<'a> {
    /// It names no reservation, or one that is over and lets its pods run elsewhere. A `Magnetic` reservation
    /// may still take it.
    Outsider,
    /// It runs only inside this reservation.
    Owner(&'a ReservationInfo),
    /// It runs inside this reservation or anywhere else.
    Flexible(&'a ReservationInfo),
}

impl<'a> Role<'a> {
    pub fn of(cluster: &'a Cluster, pod: &Pod, now: Time) -> Result<Self, Refusal> {
        if !pod.governed {
            return Ok(Self::Outsider);
        }
        let Some(name) = &pod.constraints().reservation else { return Ok(Self::Outsider) };
        let reservation = name.clone();
        let Some(entry) = cluster.reservation(name) else {
            return if pod.traits.no_hold {
                Ok(Self::Outsider)
            } else {
                Err(Refusal::Deleted { reservation })
            };
        };
        if let Some(objection) = entry.reservation.access.objection(pod) {
            return Err(Refusal::AccessDenied { reservation, objection: objection.into() });
        }
        let Some(window) = entry.next_window(now) else {
            return if entry.reservation.releases_pods() {
                Ok(Self::Outsider)
            } else {
                Err(Refusal::Ended { reservation })
            };
        };
        if entry.reservation.has(Flag::Flex) {
            return Ok(Self::Flexible(entry));
        }
        if entry.assignment.is_none() {
            return Err(Refusal::NotBooked { reservation });
        }
        if !window.is_open(now) {
            return Err(Refusal::NotStarted { reservation, start: window.start });
        }
        Ok(Self::Owner(entry))
    }

    /// The reservation that the pod names, if the pod would run in it on this node. An owner is refused a node that
    /// is not in its reservation.
    pub fn on(self, node_info: &NodeInfo) -> Result<Option<&'a ReservationInfo>, Refusal> {
        match self {
            Self::Owner(entry) | Self::Flexible(entry)
                if node_info.hold(&entry.reservation.name).is_some_and(|hold| !hold.is_vacated) =>
            {
                Ok(Some(entry))
            }
            Self::Owner(entry) => Err(Refusal::Outside { reservation: entry.reservation.name.clone() }),
            Self::Flexible(_) | Self::Outsider => Ok(None),
        }
    }

    /// The reservation that the pod names, or the magnetic reservations that admit the pod.
    pub fn could_join(self, cluster: &'a Cluster, pod: &Pod) -> Vec<&'a ReservationInfo> {
        match self {
            Self::Owner(entry) | Self::Flexible(entry) => vec![entry],
            Self::Outsider => cluster.magnetic().filter(|entry| entry.reservation.draws(pod)).collect(),
        }
    }

    /// The reservations on this node that would take the pod although it does not name them.
    pub fn magnets(
        self,
        cluster: &'a Cluster,
        pod: &Pod,
        node_info: &NodeInfo,
        now: Time,
    ) -> impl Iterator<Item = &'a ReservationInfo> {
        let may_be_attracted = matches!(self, Self::Outsider) && cluster.magnetic().next().is_some();
        let holds = node_info.holds().iter().filter(move |hold| may_be_attracted && attracts(hold, pod, now));
        holds.filter_map(|hold| cluster.reservation(&hold.reservation.name))
    }
}

/// Whether the hold is magnetic for this pod and open, and either lasts for the pod's whole stay or has `Flex`.
pub fn attracts(hold: &Hold, pod: &Pod, now: Time) -> bool {
    let reservation = &hold.reservation;
    hold.draws(pod)
        && hold.assignment.schedule.current(now).is_some_and(|window| {
            window.is_open(now) && (reservation.has(Flag::Flex) || pod.gone_by(now) <= window.released)
        })
}
