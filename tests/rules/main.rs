//! The rules, with no cluster: objects go into the state, and decisions come out.
#![allow(clippy::unwrap_used, clippy::panic)]

mod admission;
mod booking;
mod budgets;
mod choice;
mod evictions;
mod fit;
mod fuzzed;
mod gate;
mod ledger;
mod limits;
mod model;
mod policies;
mod schedules;
mod scontrol;
mod tiers;
mod world;
