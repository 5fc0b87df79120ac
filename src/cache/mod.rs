//! What a replica knows: the cluster as the watches show it, and what it has approved since.
//!
//! It is all behind one lock, so that a webhook can check a pod and count it in one step. All of it can be
//! rebuilt from API objects, except for the [`assumed`] pods. [`leadership`] says how a new leader stays safe
//! without knowing them.
//!
//! Nothing here does I/O or reads a clock. Whoever takes the lock calls [`Cache::set_time`], and so can a
//! test.

pub mod accounting;
mod advice;
pub mod approval;
pub(crate) mod assumed;
mod built_in;
mod custom_resources;
pub(crate) mod denial;
pub(crate) mod dra;
pub mod election;
mod evicting;
pub mod leadership;
pub mod ledger_store;
pub(crate) mod marks;
pub(crate) mod objects;
pub(crate) mod pending_writes;
mod pods;
pub(crate) mod queueing;
pub(crate) mod tick;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use self::assumed::capacity::AssumedCapacity;
use self::assumed::pods::AssumedPods;
use self::dra::index::ClaimIndex;
use self::leadership::Leadership;
use self::ledger_store::LedgerStore;
use self::objects::Objects;
use self::pending_writes::PendingWrites;
use crate::admission::fail_closed::FailClosed;
use crate::model::cluster::Cluster;
use crate::model::labels::Labels;
use crate::model::now::{Monotonic, Now};
use crate::model::pod::Pod;
use crate::model::pod::marked::MarkedPods;
use crate::model::settings::Settings;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::quota::usage::Usage;
use crate::scheduling::broken_gangs::BrokenGangs;
use crate::scheduling::queue::SchedulingQueue;
use crate::scheduling::victims::PdbProtected;
use crate::status::pod_record::PodRecord;
use crate::status::reservation_use::ReservationUse;
use crate::validation::reservation::Approved;

#[derive(Default)]
pub struct Cache {
    now: Now,
    cluster: Cluster,
    leadership: Leadership,
    /// Pods that are not finished, by UID.
    pods: HashMap<Name, Arc<Pod>>,
    /// The labels of the pod that was last stored, so that the next pod can share their memory.
    last_labels: Labels,
    queue: SchedulingQueue,
    /// How many waiting pods the watch has shown.
    arrivals: u64,
    broken_gangs: BrokenGangs,
    assumed_pods: AssumedPods,
    assumed_capacity: AssumedCapacity,
    claim_index: ClaimIndex,
    objects: Objects,
    pending_writes: PendingWrites,
    fail_closed: FailClosed,
    usage: Usage,
    ledgers: LedgerStore,
    /// The UIDs of the pods that run in GpuBookings.
    in_bookings: HashSet<Name>,
    /// The second in which the GpuBookings were last charged.
    bookings_charged_at: Time,
    /// The second in which every policy's usage was last charged.
    usage_updated_at: Time,
    /// The GpuBookings that we have approved and not yet booked.
    approved_bookings: Vec<ApprovedBooking>,
    /// Pods that have ended, and whose end is in no policy's usage yet, by UID.
    unrecorded_ends: HashMap<Name, UnrecordedEnd>,
    /// The pods that have ended, and that the leader has yet to log.
    finished: Vec<PodRecord>,
    /// The use of the reservations that were deleted, which the leader has yet to store.
    deleted_reservations: Vec<ReservationUse>,
    /// Pods of a ReplicaSet that reached the time limit that we gave them, by UID.
    timed_out: HashMap<Name, TimedOutPod>,
    pdb_protected: PdbProtected,
    /// The UIDs of the pods that we are evicting or unmarking at this moment.
    evicting: HashSet<Name>,
    marked_pods: MarkedPods,
}

struct ApprovedBooking {
    approved: Approved,
    approved_at: Monotonic,
}

struct UnrecordedEnd {
    pod: Arc<Pod>,
    ended_at: Time,
    /// What to log once the pod's charge is closed. `None` if there is nothing, or it is logged already.
    record: Option<PodRecord>,
}

struct TimedOutPod {
    pod: Arc<Pod>,
    /// When the watch first showed that the pod had failed.
    seen_at: Time,
}

impl Cache {
    pub fn new(settings: Settings) -> Self {
        Self { cluster: Cluster::new(settings), ..Self::default() }
    }

    pub fn set_time(&mut self, now: Now) {
        self.now = now;
        self.leadership.set_time(now.monotonic);
    }

    pub fn now(&self) -> Time {
        self.now.wall
    }

    pub fn monotonic(&self) -> Monotonic {
        self.now.monotonic
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn usage(&self) -> &Usage {
        &self.usage
    }

    pub fn leadership(&self) -> &Leadership {
        &self.leadership
    }

    pub fn leadership_mut(&mut self) -> &mut Leadership {
        &mut self.leadership
    }

    pub fn pod(&self, uid: &str) -> Option<&Arc<Pod>> {
        self.pods.get(uid)
    }

    /// The pod, if the API server has shown it and it has no node.
    fn stored_as_waiting(&self, uid: &str) -> Option<&Arc<Pod>> {
        self.pods.get(uid).filter(|pod| pod.node.is_none())
    }

    /// The pods that we keep a record of. That includes the members of a gang that have succeeded.
    pub fn pod_uids(&self) -> impl Iterator<Item = &Name> {
        self.pods.keys().chain(self.cluster.gangs.member_uids())
    }

    pub fn queue(&self) -> &SchedulingQueue {
        &self.queue
    }

    pub fn assumed_pods(&self) -> &AssumedPods {
        &self.assumed_pods
    }

    pub fn assumed_capacity(&self) -> &AssumedCapacity {
        &self.assumed_capacity
    }

    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    pub fn pending_writes(&mut self) -> &mut PendingWrites {
        &mut self.pending_writes
    }

    pub fn fail_closed(&self) -> &FailClosed {
        &self.fail_closed
    }

    pub fn ledgers(&self) -> &LedgerStore {
        &self.ledgers
    }

    pub fn pdb_protected(&self) -> &PdbProtected {
        &self.pdb_protected
    }

    /// For the plugin, which fills a cache once and then only asks questions.
    pub fn into_parts(self) -> (Cluster, Objects) {
        (self.cluster, self.objects)
    }
}
