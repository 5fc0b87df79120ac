//! The rules. Nothing here does I/O, is async or reads a clock: each function takes a
//! [`Cluster`] and a time, and returns a decision.
//!
//! - Records, parsed once from API objects: [`node`], [`pod`], [`reservation`], [`policy`] and
//!   [`catalog`]. A [`site::Site`] joins a node with its pods and the holds on it.
//! - [`fit`] answers the one question that every door asks: may this pod take this node now?
//!   [`choice`] asks it of many nodes, and keeps the best. [`gate`] spares the scheduler the pods
//!   that it could do nothing for.
//! - [`admit`] edits a new pod, [`booking`] finds nodes for a reservation, [`repair`] replaces
//!   the ones that fail, and [`evictions`] says who must leave and when.
//!
//! All of these add up a node in the same way, with [`load`].

pub mod access;
pub mod admit;
pub mod affinity;
pub mod amounts;
pub mod booking;
pub mod budget;
pub mod calendar;
pub mod catalog;
pub mod choice;
pub mod clearing;
pub mod cluster;
pub mod demand;
pub mod diagnosis;
pub mod displaced;
pub mod edits;
pub mod evictions;
pub mod fence;
pub mod fit;
pub mod gate;
pub mod gpu;
pub mod labels;
pub mod lapse;
pub mod load;
pub mod maintenance;
pub mod node;
pub mod occupancy;
pub mod outlook;
pub mod pod;
pub mod pod_keys;
pub mod policy;
pub mod record;
pub mod refusal;
pub mod repair;
pub mod requests;
pub mod reservation;
pub mod schedule;
pub mod site;
pub mod standing;
pub mod summary;
pub mod tiered;
pub mod victims;

pub use amounts::Amounts;
pub use cluster::Cluster;

use crate::grammar::Name;
use crate::grammar::time::Seconds;

/// The chart's values that the rules depend on.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Settings {
    /// The scheduler that asks our extender.
    pub scheduler: Name,
    /// Schedulers, besides the default one, whose pods we may send to ours.
    pub adopt_schedulers: Vec<Name>,
    pub exempt_namespaces: Vec<Name>,
    /// The longest grace period that an eviction honours.
    pub max_grace: Seconds,
    /// How long a Ready node may lack GPUs or their labels before a booking moves.
    #[serde(skip)]
    pub repair_delay: Seconds,
}

impl Settings {
    /// Whether a pod that names this scheduler may be sent to ours.
    pub fn adopts(&self, scheduler: Option<&str>) -> bool {
        scheduler.is_none_or(|name| {
            name == "default-scheduler" || self.adopt_schedulers.iter().any(|listed| listed == name)
        })
    }

    pub fn exempts(&self, namespace: &str) -> bool {
        self.exempt_namespaces.iter().any(|exempt| exempt == namespace)
    }
}
