//! Slurm's GPU reservations, budgets and tiered resources for Kubernetes.
//!
//! The modules follow the flow of a decision:
//!
//! - [`api`] has the stored types, and [`grammar`] parses the text in them.
//! - [`rules`] decides. It has no I/O, no async and no clock.
//! - [`state`] is what the watches have shown, and what has been granted since.
//! - [`doors`] answer the API server and the scheduler, and [`controllers`] act over time.
//! - [`operator`] wires these into one replica, and [`sandbox`] runs replicas on a real control plane.
//! - [`plugin`] is `kubectl gres`.

pub mod api;
pub mod controllers;
pub mod doors;
pub mod grammar;
pub mod operator;
pub mod plugin;
pub mod rules;
pub mod sandbox;
pub mod state;
pub mod tls;

/// Stands for a value within one release. It is no secret, and not for storing.
fn digest(value: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
