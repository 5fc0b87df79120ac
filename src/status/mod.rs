//! What the operator reports: the status of our resources, the use of GPUs, and a summary of pods for the
//! plugin.

pub(crate) mod condition;
pub(crate) mod occupancy;
pub(crate) mod pod_record;
pub(crate) mod policy;
pub(crate) mod quota;
pub mod reservation;
pub(crate) mod reservation_use;
pub mod summary;
pub(crate) mod tiered;
