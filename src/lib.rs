//! Slurm's GPU reservations, budgets and tiered resources for Kubernetes.
//!
//! Each module imports only from those that are declared above it, which `tests/structure` checks.
//! `docs/concepts/architecture.md` has a map and a glossary.

// These keep the code plain. `.clippy.toml` has their limits, and `tests/structure/style.rs` has more rules.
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
// Each program uses only a part of the rules, so only a build of them all can tell what is dead.
#![cfg_attr(not(all(feature = "plugin", feature = "sandbox")), allow(dead_code, unused_imports))]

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
#[cfg(feature = "sandbox")]
pub mod simulation;

// The edges: they gather, ask a rule, and act.
#[cfg(feature = "operator")]
pub mod runtime;
/// The plugin needs only this much of the runtime.
#[cfg(not(feature = "operator"))]
mod runtime {
    pub mod clock;
}

pub mod report;

#[cfg(feature = "operator")]
pub mod webhooks;

#[cfg(feature = "operator")]
mod controllers;

#[cfg(feature = "operator")]
pub mod operator;

#[cfg(feature = "plugin")]
pub mod plugin;

#[cfg(feature = "sandbox")]
pub mod sandbox;
