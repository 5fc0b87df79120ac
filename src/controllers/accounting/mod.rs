//! Keeps, stores and shows usage.

pub mod budgets;
mod config_maps;
pub mod history;
pub mod ledger;
pub mod records;
