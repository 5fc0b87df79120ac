//! Checks our custom resources against the rest of the cluster, as they are applied.
//!
//! The checks that need only the object itself are made while [`crate::model`] parses it.

pub mod policy;
pub mod quota;
pub mod reservation;
pub(crate) mod tiered;
