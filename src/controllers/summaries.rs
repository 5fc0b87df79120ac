//! The status of policies and tiered resources.

use super::status::{self, condition};
use super::{Controller, each};
use crate::api::policy::PolicyStatus;
use crate::api::tiered::TieredStatus;
use crate::api::{GresPolicy, TieredResource};
use crate::operator::{Operator, now};
use crate::rules::standing::{self, Verdict};

#[derive(Default)]
pub struct Summaries;

impl Controller for Summaries {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Operator) {
        let (mut policies, mut tiered) = (Vec::new(), Vec::new());
        {
            let (now, state) = (now(), operator.lock());
            let cluster = &state.cluster;
            for (name, stored) in &state.objects.policies {
                let verdict = stored.invalid.as_ref().map(Verdict::invalid);
                let Some(verdict) =
                    verdict.or_else(|| Some(standing::of_policy(cluster, cluster.policies.get(name)?)))
                else {
                    continue;
                };
                let conditions =
                    vec![condition("Ready", &verdict, stored.generation, &stored.status.conditions, now)];
                let status = PolicyStatus { conditions };
                policies.extend((status != stored.status).then(|| (stored.reference.clone(), status)));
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
