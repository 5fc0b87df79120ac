//! The one way to make room for a waiting workload: choose the nodes and the victims, so that the queue can keep the
//! room before anyone is evicted. Our scheduler never preempts, since it knows nothing of reservations, guarantees,
//! gangs, limits or DRA's devices.
//!
//! - [`rights`] says on what grounds a workload may evict, and [`cover`] whom a guarantee protects by
//!   the [`covering`] of its team's workloads.
//! - [`candidates`] gathers who could go from each node, and when.
//! - An [`attempt`] clears a node for each pod, at the least cost by [`victims`](super::victims).
//! - [`shortage`] finds victims for what the workload lacks beside nodes: room under a limit, or in its guarantee.
//! - [`system`] does all this for a pod that we do not govern.

pub(super) mod attempt;
pub(super) mod candidates;
mod cover;
mod covering;
pub(super) mod rights;
pub(super) mod shortage;
pub(crate) mod system;
