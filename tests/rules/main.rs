//! The rules, with no cluster: objects go into the state, and decisions come out.
#![allow(clippy::unwrap_used, clippy::panic)]

mod admission;
mod booking;
mod budgets;
mod calendar;
mod choice;
mod ends;
mod evictions;
mod fit;
mod fuzzed;
mod gate;
mod handovers;
mod lab;
mod lapses;
mod ledger;
mod limits;
mod maintenance;
mod making_room;
mod model;
mod policies;
mod schedules;
mod scontrol;
mod spelling;
mod tiers;
mod world;
