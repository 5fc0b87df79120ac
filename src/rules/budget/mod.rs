//! Limits and budgets.
//!
//! A policy's [`limits`] cap a *pool*: all of its pods, or those of one namespace. What a pod
//! holds each second is its [`rate`]. The [`ledger`] is the stored record of usage, and the
//! [`books`] add what only the leader knows: claims, and who waits in which order. A pod's
//! [`allowance`] is what those leave it, and [`spending`] watches budgets run out.

pub mod allowance;
pub mod books;
pub mod breach;
pub mod holding;
pub mod ledger;
pub mod limits;
pub mod periods;
pub mod queue;
pub mod rate;
pub mod spending;
