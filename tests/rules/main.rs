//! The rules, with no cluster: objects go into the state, and decisions come out.
#![allow(clippy::unwrap_used, clippy::panic)]

mod admission;
mod booking;
mod evictions;
mod fit;
mod model;
mod schedules;
mod world;
