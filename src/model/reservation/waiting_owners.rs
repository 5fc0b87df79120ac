//! The waiting pods that name each reservation. It moves only to nodes that suit them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::pod::Pod;
use crate::parse::{Name, digest};

/// By reservation, and then by a digest of what the pods need of a node.
#[derive(Clone, Debug, Default)]
pub struct WaitingOwners(BTreeMap<Name, BTreeMap<u64, Alike>>);

#[derive(Clone, Debug)]
struct Alike {
    sample: Arc<Pod>,
    count: usize,
}

impl WaitingOwners {
    /// Replaces a pod's `old` record with its `new` one.
    pub fn update(&mut self, old: Option<&Pod>, new: Option<&Arc<Pod>>) {
        if let Some(pod) = new
            && let Some((reservation, needs)) = key_of(pod)
        {
            let of_reservation = self.0.entry(reservation.clone()).or_default();
            of_reservation.entry(needs).or_insert(Alike { sample: pod.clone(), count: 0 }).count += 1;
        }
        let Some((reservation, needs)) = old.and_then(key_of) else { return };
        let Some(of_reservation) = self.0.get_mut(reservation) else { return };
        match of_reservation.get_mut(&needs) {
            Some(alike) if alike.count > 1 => alike.count -= 1,
            _ => {
                of_reservation.remove(&needs);
            }
        }
        if of_reservation.is_empty() {
            self.0.remove(reservation);
        }
    }

    /// One pod of each kind.
    pub fn of(&self, reservation: &str) -> impl Iterator<Item = &Pod> + use<'_> {
        self.0.get(reservation).into_iter().flat_map(BTreeMap::values).map(|alike| &*alike.sample)
    }
}

fn key_of(pod: &Pod) -> Option<(&Name, u64)> {
    let constraints = pod.constraints();
    let reservation = constraints.reservation.as_ref()?;
    pod.node
        .is_none()
        .then(|| (reservation, digest((&constraints.affinity, &constraints.needs, &pod.amounts))))
}
