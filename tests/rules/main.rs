//! The rules, with no cluster: objects go into the cache, and decisions come out.
#![allow(clippy::unwrap_used, clippy::panic)]

mod admission;
mod fuzzed;
mod handovers;
mod lab;
mod limits;
mod policies;
mod slurm;
mod spelling;
mod tiers;
mod workloads;
mod world;

mod dra;
mod election;
mod people;
mod platforms;
mod queue;
mod quota;
mod reservations;
mod scheduling;
