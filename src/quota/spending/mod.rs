//! What happens as budgets run out: who is warned, which pods must leave, and what the status shows.

mod budget_use;
mod messages;
mod running_out;
mod usage_rows;

pub use self::budget_use::{BudgetUse, budget_uses, budget_uses_of};
pub use self::messages::{nearly_spent_message, summary, warnings};
pub use self::running_out::{OutOfBudget, funds_until, out_of_budget};
pub use self::usage_rows::usage_rows;
