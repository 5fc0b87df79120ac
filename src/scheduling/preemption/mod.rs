//! Makes room for a waiting pod by evicting others. [`super::victims`] says which of them go first.
//!
//! kube-scheduler preempts by itself where a node is full, and [`veto`] checks its choice. Where it sees room that a
//! reservation holds, or may not touch the pods that are in the way, we [`plan`] the evictions ourselves.

pub mod attempts;
pub mod plan;
pub mod veto;
