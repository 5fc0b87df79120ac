//! Keeps usage up to date, and warns of budgets that are nearly spent.

use std::collections::HashSet;
use std::sync::Arc;

use crate::cache::Cache;
use crate::controllers::controller::Controller;
use crate::model::policy::pools::PoolId;
use crate::parse::Name;
use crate::parse::tres::Tres;
use crate::quota::spending;
use crate::quota::usage::LimitedPolicy;
use crate::runtime::context::Context;
use crate::runtime::events::NewEvent;

#[derive(Default)]
pub struct Budgets {
    warned: HashSet<Budget>,
}

/// Identifies one budget of one pool. The size is included, so that a resized budget gets a new warning.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Budget {
    policy: Name,
    pool: PoolId,
    tres: Tres,
    size: i128,
}

impl Controller for Budgets {
    const RUNS_ON_CHANGE: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let events = {
            let mut cache = ctx.lock();
            cache.update_usage();
            cache.write_off_overdue();
            self.warnings(&cache)
        };
        for event in events {
            ctx.recorder.post(event);
        }
    }
}

impl Budgets {
    /// An Event for each budget that has become nearly spent since the last pass.
    fn warnings(&mut self, cache: &Cache) -> Vec<NewEvent> {
        let cluster = cache.cluster();
        let mut nearly_spent = HashSet::new();
        let mut events = Vec::new();
        for LimitedPolicy { policy, limits, policy_usage } in cache.usage().with_limits(cluster) {
            let Some(stored) = cache.objects().policies.get(&policy.name) else { continue };
            let budget_uses = spending::budget_uses(cluster, limits, policy_usage);
            for budget_use in budget_uses.filter(spending::BudgetUse::is_nearly_spent) {
                let pool = limits.per.pool(&budget_use.account);
                let budget = Budget {
                    policy: policy.name.clone(),
                    pool,
                    tres: budget_use.tres.clone(),
                    size: budget_use.budget,
                };
                let is_first_of_pool = nearly_spent.insert(budget.clone());
                if is_first_of_pool && !self.warned.contains(&budget) {
                    let message = spending::nearly_spent_message(limits, policy_usage, &budget_use);
                    events.push(
                        NewEvent::warning("BudgetNearlySpent", message).about(stored.reference.clone()),
                    );
                }
            }
        }
        self.warned = nearly_spent;
        events
    }
}
