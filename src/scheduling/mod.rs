//! Where a pod may run, who waits, and who must leave.
//!
//! - [`fit`] answers the question that every webhook asks: may this pod take this node now? [`filter`] asks
//!   it of many nodes and keeps the best, partly by [`packing`]. A [`refusal`] says why not.
//! - [`queue`] says which waiting pod goes next, and [`gate`] keeps from the scheduler those that it could do
//!   nothing for. [`why`] finds the reason to give them.
//! - [`evictions`] foresees who must leave for a reservation or a budget, and [`preemption`] makes room for a
//!   waiting pod. [`victims`] says who goes first in both.
//!
//! All of these add up a node in the same way, with [`load`].

pub mod audit;
pub mod broken_gangs;
pub mod displaced;
pub mod evictions;
pub mod filter;
pub mod fit;
pub mod gate;
pub mod load;
pub mod packing;
pub mod preemption;
pub mod profile;
pub mod queue;
pub mod redirect;
pub mod refusal;
pub mod unschedulable;
pub mod victims;
pub mod why;
