//! Where a pod may run, who waits, and who must leave.
//!
//! - [`fit`] answers the question that every webhook asks: may this pod take this node now? [`filter`] asks
//!   it of many nodes and keeps the best. A [`refusal`] says why not.
//! - [`queue`] says which waiting pod goes next, and [`gate`] keeps from the scheduler those that it could do
//!   nothing for. [`why`] finds the reason to give them.
//! - [`topology`] keeps a gang in few racks or other domains.
//! - [`floating`] moves reservations that have not started out of the way.
//! - [`evictions`] foresees who must leave for a reservation or a budget, and [`preemption`] makes room for a
//!   waiting pod. [`victims`] says who goes first in both.
//!
//! All of these add up a node in the same way, with [`load`].

pub(crate) mod audit;
pub(crate) mod broken_gangs;
mod displaced;
pub mod evictions;
pub mod filter;
pub mod fit;
pub mod floating;
pub(crate) mod gate;
pub(crate) mod load;
pub(crate) mod places;
pub(crate) mod preemption;
pub(crate) mod profile;
pub(crate) mod queue;
pub(crate) mod redirect;
pub(crate) mod refusal;
pub mod topology;
pub mod unschedulable;
pub(crate) mod victims;
pub(crate) mod why;
