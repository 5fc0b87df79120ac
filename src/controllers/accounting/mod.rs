//! Keeps, stores and shows usage.

pub(crate) mod budgets;
mod config_maps;
pub(crate) mod history;
pub(crate) mod ledger;
pub(crate) mod quotas;
pub(crate) mod records;
