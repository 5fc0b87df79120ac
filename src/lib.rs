//! Slurm's GPU reservations, budgets and tiered resources for Kubernetes.
//!
//! Each module imports only from those that are declared above it, which `tests/structure` checks.
//! `docs/concepts/architecture.md` has a map and a glossary.

// These keep the code plain. `.clippy.toml` has their limits, and `tests/structure/style.rs` has three more rules.
#![warn(
    clippy::bool_to_int_with_if,
    clippy::fn_params_excessive_bools,
    clippy::manual_let_else,
    clippy::many_single_char_names,
    clippy::match_bool,
    clippy::needless_for_each,
    clippy::option_option,
    clippy::struct_excessive_bools,
    clippy::too_many_lines
)]

// The pure part: no I/O, no async and no clock.
pub mod parse;

pub mod api;

pub mod model;

pub mod quota;

pub mod scheduling;

pub mod reservation;

pub mod admission;

pub mod validation;

pub mod status;

pub mod cache;

// A cluster in memory around the pure part. It has no I/O and no clock either.
pub mod simulation;

// The edges: they gather, ask a rule, and act.
pub mod runtime;

pub mod report;

pub mod webhooks;

pub mod controllers;

pub mod operator;

pub mod plugin;

pub mod sandbox;
