//! Keeps the pods of a gang, and the nodes of a reservation, close together in the network.
//!
//! - A [`constraint`] says which of them must share a domain, and [`segments`] which pods are one segment.
//! - The [`chooser`] picks domains for a turn, a plan, a preemption or a reservation, by finding the [`fewest`] that
//!   have room.
//! - A pod that starts by itself, as a replacement does, has a [`confinement`] to the domain of its fellows.
//! - A [`shortage`] tells a gang why it waits.
//!
//! A *domain* is a rack, a block or the like, and a *leaf* is a domain of the narrowest level that matters. A gang's
//! affinity may divide the nodes by other labels too, into *cells*. An *area* is the nodes of one cell in one domain.

pub mod chooser;
pub(crate) mod confinement;
pub mod constraint;
mod fewest;
pub(crate) mod segments;
pub(crate) mod shortage;
