//! Limits, budgets and guarantees.
//!
//! A policy's limits cap a *pool*: all of its pods, or the pods of one namespace or user.
//!
//! - A pod's [`rate`] is what it is charged for each second. [`charging`] starts a charge, and [`charge_end`] says
//!   when it ends. [`booked`] says what a GpuBooking costs.
//! - The [`ledger`] is the stored record of usage, and the [`history`] keeps its finished days. The ledger also has
//!   the [`decay`]ed usage behind the [`standings`] of fair share.
//! - [`usage`] adds the assumed pods, which only the leader knows.
//! - [`check`] says whether a pod is within its limits, given the [`budget`] and the pods that are [`waiting`] ahead
//!   of it. [`exceeded`] puts a refusal into words.
//! - [`spending`] says when budgets run out.
//! - [`guarantee`] says whether a pod would take what another team is guaranteed, and [`borrowing`] which pods are
//!   beyond their own team's guarantee.

pub mod accounts;
pub(crate) mod booked;
mod booking_charges;
pub(crate) mod borrowing;
pub(crate) mod budget;
pub(crate) mod charge_end;
pub(crate) mod charging;
pub(crate) mod check;
pub mod decay;
pub(crate) mod exceeded;
pub(crate) mod guarantee;
pub mod history;
pub mod ledger;
mod planned_run;
pub mod rate;
pub mod spending;
pub mod standings;
pub(crate) mod usage;
pub(crate) mod waiting;
