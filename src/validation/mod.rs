//! Checks our custom resources against the rest of the cluster, as they are applied.
//!
//! What can be told from the object alone is checked while [`crate::model`] parses it.

pub mod policy;
pub mod reservation;
pub mod tiered;
