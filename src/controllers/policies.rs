//! Works out the status of policies. It shows usage, so the ledger's controller writes it.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::ObjectReference;

use super::status::{api_time, condition};
use crate::api::policy::{PolicyStatus, Usage};
use crate::grammar::Name;
use crate::grammar::time::{Seconds, Time};
use crate::rules::budget::spending;
use crate::rules::standing::{self, Verdict};
use crate::state::State;
use crate::state::objects::Stored;

/// Usage is shown so soon after a pod starts or ends, and so often while it only grows.
const SOON: Seconds = 2;
const OFTEN: Seconds = 5;

#[derive(Default)]
pub struct Statuses {
    /// When each policy's status was last written.
    written: HashMap<Name, Time>,
}

pub struct Update {
    pub name: Name,
    pub seen: ObjectReference,
    pub status: PolicyStatus,
    /// What the status shows now.
    pub old_usage: Vec<Usage>,
}

impl Statuses {
    pub fn due(&mut self, state: &State) -> Vec<Update> {
        let mut updates = Vec::new();
        self.written.retain(|_, at| *at + OFTEN > state.now);
        for (name, stored) in &state.objects.policies {
            let (written, old) = (self.written.get(name).copied(), &stored.status);
            let is_for_this_spec =
                old.conditions.iter().all(|ready| ready.observed_generation == Some(stored.generation));
            if is_for_this_spec && written.is_some_and(|at| at + SOON > state.now) {
                continue;
            }
            let Some(status) = status_of(state, name, stored) else { continue };
            let only_grows = written.is_some()
                && status.conditions == old.conditions
                && status.usage.iter().map(|row| &row.running).eq(old.usage.iter().map(|row| &row.running));
            if status != *old && !only_grows {
                self.written.insert(name.clone(), state.now);
                updates.push(Update {
                    name: name.clone(),
                    seen: stored.reference.clone(),
                    status,
                    old_usage: old.usage.clone(),
                });
            }
        }
        updates
    }
}

fn status_of(state: &State, name: &str, stored: &Stored<PolicyStatus>) -> Option<PolicyStatus> {
    let (cluster, policy) = (&state.cluster, state.cluster.policy(name));
    let verdict = match &stored.invalid {
        Some(invalid) => Verdict::invalid(invalid),
        None => standing::of_policy(cluster, policy?),
    };
    let conditions =
        vec![condition("Ready", &verdict, stored.generation, &stored.status.conditions, state.now)];
    let mut status = PolicyStatus { conditions, ..PolicyStatus::default() };
    if let Some((limits, book)) =
        policy.and_then(|policy| policy.limits()).zip(cluster.books.by_policy.get(name))
    {
        // What cannot be read is not shown as zero.
        status.usage = if book.damaged.is_empty() {
            spending::usage(cluster, limits, book)
        } else {
            stored.status.usage.clone()
        };
        status.next_reset = api_time(book.horizon.reset);
    }
    Some(status)
}
