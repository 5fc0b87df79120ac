//! Keeps the books, keeps each pool's queue moving, and warns of budgets that are nearly spent.

use std::collections::HashSet;
use std::sync::Arc;

use super::Controller;
use super::events::Notice;
use crate::grammar::time::{self, NEVER, Seconds, Time};
use crate::grammar::{Name, tres::Tres};
use crate::operator::Operator;
use crate::rules::Cluster;
use crate::rules::budget::breach::minutes;
use crate::rules::budget::queue::Queued;
use crate::rules::budget::spending;
use crate::rules::fit::{self, Applicant};
use crate::rules::refusal::Refusal;
use crate::state::State;

/// A pod that its limits have let through for so long is waiting for something else.
const TURN: Seconds = 5;
/// Only the head of a queue can hold others up.
const HEAD: usize = 32;

#[derive(Default)]
pub struct Budgets {
    /// The policy, pool, TRES and size of each budget that has been warned of.
    warned: HashSet<(Name, Name, Tres, i128)>,
}

impl Controller for Budgets {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Arc<Operator>) {
        let notices = {
            let mut state = operator.lock();
            state.keep_books();
            state.write_off_overdue();
            move_queues(&mut state);
            self.warnings(&state)
        };
        operator.changed.send_replace(());
        notices.into_iter().for_each(|notice| operator.outbox.post(notice));
    }
}

/// Nobody should wait behind a pod that could not start anyway.
fn move_queues(state: &mut State) {
    let (cluster, now) = (&state.cluster, state.now);
    let mut changes = Vec::new();
    for (policy, book) in &cluster.books.by_policy {
        for (pool, queue) in &book.queues {
            let mut blocked = 0;
            for (ticket, queued) in queue.pods() {
                let standing @ (is_aside, passing_since) = standing(cluster, queued, now);
                changes.extend(
                    (standing != (queued.is_aside, queued.passing_since))
                        .then(|| (policy.clone(), pool.clone(), *ticket, standing)),
                );
                blocked += usize::from(!is_aside && passing_since.is_none());
                if blocked == HEAD {
                    break;
                }
            }
        }
    }
    for (policy, pool, ticket, (is_aside, passing_since)) in changes {
        let Some(book) = state.cluster.books.by_policy.get_mut(&policy) else { continue };
        if let Some(queue) = book.queues.get_mut(&pool)
            && let Some(queued) = queue.remove(&ticket)
        {
            queue.insert(ticket, Queued { is_aside, passing_since, ..queued });
            book.eased.insert(pool);
        }
    }
    // Time alone changes what a run needs of this period, and which top-ups count.
    if now % TURN == 0 {
        state
            .cluster
            .books
            .by_policy
            .values_mut()
            .for_each(|book| book.eased.extend(book.queues.keys().cloned()));
    }
}

/// Whether a pod steps aside, and since when its limits have let it through.
fn standing(cluster: &Cluster, queued: &Queued, now: Time) -> (bool, Option<Time>) {
    let pod = &queued.pod;
    let has_a_node = || {
        let variants = fit::with_tiers(cluster, pod).unwrap_or_default();
        cluster.sites().any(|site| {
            variants.iter().any(|variant| cluster.could_ever_take(variant, &site.node))
                && cluster.is_open_to(pod, &site.node)
        })
    };
    match Applicant::new(cluster, pod, now) {
        _ if pod.wishes().gated => (true, None),
        Ok(_) => match queued.passing_since {
            Some(since) => (queued.is_aside || now - since >= TURN, Some(since)),
            None => (!has_a_node(), Some(now)),
        },
        Err(Refusal::Limit(breach)) if breach.could_pass() => (!has_a_node(), None),
        Err(_) => (true, None),
    }
}

impl Budgets {
    fn warnings(&mut self, state: &State) -> Vec<Notice> {
        let (cluster, mut warned, mut notices) = (&state.cluster, HashSet::new(), Vec::new());
        for policy in cluster.policies() {
            let (Some(limits), Some(book), Some(stored)) = (
                policy.limits(),
                cluster.books.by_policy.get(&policy.name),
                state.objects.policies.get(&policy.name),
            ) else {
                continue;
            };
            for gauge in spending::gauges(cluster, limits, book).filter(spending::Gauge::is_nearly_spent) {
                let key = (
                    policy.name.clone(),
                    limits.pool(gauge.namespace).into(),
                    gauge.tres.clone(),
                    gauge.budget,
                );
                if warned.insert(key.clone()) && !self.warned.contains(&key) {
                    let whose = if limits.per_namespace {
                        format!("namespace {}", gauge.namespace)
                    } else {
                        "the pool".into()
                    };
                    let until = if book.horizon.reset == NEVER {
                        String::new()
                    } else {
                        format!(" until {}", time::show(book.horizon.reset))
                    };
                    let message = format!(
                        "{whose} has used 90% of its {} {}-minutes{until}",
                        minutes(gauge.tres, gauge.budget),
                        gauge.tres
                    );
                    notices.push(Notice {
                        about: stored.reference.clone(),
                        is_warning: true,
                        reason: "BudgetNearlySpent",
                        message,
                    });
                }
            }
        }
        self.warned = warned;
        notices
    }
}
