//! The status of policies and tiered resources.

use std::collections::HashMap;

use super::status::{self, api_time, condition};
use super::{Controller, each};
use crate::api::policy::PolicyStatus;
use crate::api::tiered::TieredStatus;
use crate::api::{GresPolicy, TieredResource};
use crate::grammar::Name;
use crate::grammar::time::{Seconds, Time};
use crate::operator::{Operator, now};
use crate::rules::budget::spending;
use crate::rules::standing::{self, Verdict};

/// Usage is shown so soon after a pod starts or ends, and so often while it only grows.
const SOON: Seconds = 2;
const OFTEN: Seconds = 5;

#[derive(Default)]
pub struct Definitions {
    /// When each policy's status was last written.
    written: HashMap<Name, Time>,
}

impl Controller for Definitions {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Operator) {
        let (mut policies, mut tiered) = (Vec::new(), Vec::new());
        {
            let (now, state) = (now(), operator.lock());
            let cluster = &state.cluster;
            self.written.retain(|_, at| *at + OFTEN > now);
            for (name, stored) in state.objects.policies.iter().filter(|_| cluster.books.is_open) {
                let written = self.written.get(name).copied();
                if written.is_some_and(|at| at + SOON > now)
                    && stored
                        .status
                        .conditions
                        .iter()
                        .all(|ready| ready.observed_generation == Some(stored.generation))
                {
                    continue;
                }
                let verdict = stored.invalid.as_ref().map(Verdict::invalid);
                let Some(verdict) =
                    verdict.or_else(|| Some(standing::of_policy(cluster, cluster.policy(name)?)))
                else {
                    continue;
                };
                let conditions =
                    vec![condition("Ready", &verdict, stored.generation, &stored.status.conditions, now)];
                let books = cluster
                    .policy(name)
                    .and_then(|policy| policy.limits())
                    .zip(cluster.books.by_policy.get(name));
                let mut status = PolicyStatus { conditions, ..PolicyStatus::default() };
                if let Some((limits, book)) = books {
                    // What cannot be read is not shown as zero.
                    status.usage = if book.damaged.is_empty() {
                        spending::usage(cluster, limits, book)
                    } else {
                        stored.status.usage.clone()
                    };
                    status.next_reset = api_time(book.horizon.reset);
                }
                let running = |status: &PolicyStatus| {
                    status.usage.iter().map(|usage| usage.running.clone()).collect::<Vec<_>>()
                };
                let only_grows = written.is_some()
                    && status.conditions == stored.status.conditions
                    && running(&status) == running(&stored.status);
                if status != stored.status && !only_grows {
                    self.written.insert(name.clone(), now);
                    policies.push((stored.reference.clone(), status));
                }
            }
            for (name, stored) in &state.objects.tiered {
                let invalid = stored.invalid.as_ref().map(|invalid| (Vec::new(), Verdict::invalid(invalid)));
                let found =
                    invalid.or_else(|| Some(standing::of_tiered(cluster, cluster.catalog.tiered.get(name)?)));
                let Some((tiers, verdict)) = found else { continue };
                let conditions =
                    vec![condition("Ready", &verdict, stored.generation, &stored.status.conditions, now)];
                let status = TieredStatus { tiers, conditions };
                tiered.extend((status != stored.status).then(|| (stored.reference.clone(), status)));
            }
        }
        each(
            policies,
            |(seen, new)| async move { _ = status::write::<GresPolicy>(operator, &seen, &new).await },
        )
        .await;
        each(tiered, |(seen, new)| async move {
            _ = status::write::<TieredResource>(operator, &seen, &new).await
        })
        .await;
    }
}
