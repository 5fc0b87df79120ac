//! The operator on a real control plane. Each test has a sandbox of its own.
#![allow(clippy::unwrap_used, clippy::panic)]

mod access;
mod bad_input;
mod budgets;
mod certificates;
mod exclusive;
mod failing_nodes;
mod failover;
mod harness;
mod install;
mod late_tiers;
mod ledger;
mod life_cycle;
mod limits;
mod loopholes;
mod minimum;
mod outage;
mod partitions;
mod plugin;
mod preemption;
mod queues;
mod reserve;
mod sandbox;
mod tiers;
