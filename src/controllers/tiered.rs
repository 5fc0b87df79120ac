//! The status of tiered resources.

use std::sync::Arc;

use super::status::{self, condition};
use super::{Controller, each};
use crate::api::TieredResource;
use crate::api::tiered::TieredStatus;
use crate::operator::Operator;
use crate::rules::standing::{self, Verdict};

#[derive(Default)]
pub struct Tiers;

impl Controller for Tiers {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Arc<Operator>) {
        let mut updates = Vec::new();
        {
            let state = operator.lock();
            for (name, stored) in &state.objects.tiered {
                let (tiers, verdict) = match (&stored.invalid, state.cluster.catalog.tiered.get(name)) {
                    (Some(invalid), _) => (Vec::new(), Verdict::invalid(invalid)),
                    (None, Some(tiered)) => standing::of_tiered(&state.cluster, tiered),
                    (None, None) => continue,
                };
                let ready =
                    condition("Ready", &verdict, stored.generation, &stored.status.conditions, state.now);
                let status = TieredStatus { tiers, conditions: vec![ready] };
                if status != stored.status {
                    updates.push((stored.reference.clone(), status));
                }
            }
        }
        each(updates, |(seen, new)| async move {
            _ = status::write::<TieredResource>(operator, &seen, &new).await
        })
        .await;
    }
}
