//! Limits and budgets.
//!
//! A policy's limits cap a *pool*: all of its pods, or those of one namespace. What a pod is charged for each
//! second is its [`rate`]. [`charging`] starts a charge, and [`charge_end`] says when it ends. The [`ledger`]
//! is the stored record of usage, with the [`decay`]ed usage behind the [`standings`] of fair share. [`usage`] adds
//! the assumed pods, which only the leader knows. [`check`] says whether a pod is within its limits, given the
//! [`budget`] and the pods that are [`waiting`] ahead of it. [`spending`] says when budgets run out.

pub mod accounts;
pub mod booked;
mod booked_charges;
pub mod budget;
pub mod charge_end;
pub mod charging;
pub mod check;
pub mod decay;
pub mod draws;
pub mod exceeded;
pub mod history;
pub mod ledger;
pub mod period;
pub mod pool;
pub mod rate;
pub mod spending;
pub mod standings;
pub mod usage;
pub mod waiting;
