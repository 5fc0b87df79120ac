//! Limits, budgets, the ledger and the checks of GpuQuotas.

mod budgets;
mod charge_end;
mod ledger;
mod many_policies;
mod statuses;
mod validation;
