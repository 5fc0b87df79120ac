//! What the operator reports: the status of our resources, the use of GPUs, and a summary of pods for the
//! plugin.

pub mod condition;
pub mod occupancy;
pub mod policy;
pub mod reservation;
pub mod summary;
pub mod tiered;
