//! The operator on a real control plane. Each test has a sandbox of its own.
#![allow(clippy::unwrap_used, clippy::panic)]

mod bad_input;
mod bookings;
mod certificates;
mod dra;
mod failures;
mod harness;
mod kubelets;
mod loopholes;
mod manual;
mod ordinary_use;
mod people;
mod platforms;
mod plugin;
mod queue;
mod sandbox;
mod slurm;
mod stories;
mod teams;
mod workloads;
