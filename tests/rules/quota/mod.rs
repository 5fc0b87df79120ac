//! Limits, budgets and the ledger.

mod budgets;
mod charge_end;
mod ledger;
mod many_policies;
mod statuses;
