//! What policies gave a GpuBooking when it was made or last enlarged. The grant is kept in an annotation, so later
//! edits of the policies change no booking.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::gpu;
use crate::model::resource_list::is_extended;
use crate::parse::Name;
use crate::parse::time::Seconds;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Grant {
    /// The namespace of the object.
    #[serde(skip)]
    pub namespace: Name,
    /// Who made the booking, or last enlarged it.
    pub creator: Name,
    /// The user whom the booking counts for. That is its creator, unless the creator is a ServiceAccount.
    pub user: Name,
    /// The policies that are charged for the booking.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub charged_to: Vec<Name>,
    /// The partitions that the booking keeps to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<Name>,
    /// What the budgets of the charged policies count beside GPUs: `cpu`, `memory`, or [`OTHER_GRES`].
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub budgeted: BTreeSet<Name>,
    #[serde(flatten)]
    pub terms: Terms,
}

pub const OTHER_GRES: &str = "gres";

impl Grant {
    /// Whether the booking's pods may use no more of a resource than it holds.
    pub fn caps(&self, resource: &str) -> bool {
        gpu::is_gpu(resource)
            || self.budgeted.contains(if is_extended(resource) { OTHER_GRES } else { resource })
    }
}

/// The settings that a policy gives a GpuBooking. A GpuReservation has the same settings in its spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terms {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold_before: Option<Seconds>,
    /// The policies set neither `holdBefore` nor the flag `Preempt`, so its `holdBefore` follows from its length.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub holds_by_length: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_start_delay: Option<Seconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purge_after_idle: Option<Seconds>,
}
