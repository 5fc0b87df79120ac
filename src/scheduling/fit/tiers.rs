//! The tiers that a pod may still get when it is placed.

use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::model::tiered::{self, Tier, Tiered};
use crate::parse::Name;
use crate::parse::tres::Tres;
use crate::scheduling::refusal::Refusal;

/// A tier that a pod could get for one of the tiered resources that it wants.
#[derive(Clone, Copy)]
struct Choice<'a> {
    tiered: &'a Tiered,
    tier: &'a Tier,
    amount: i64,
}

/// One copy of the pod for each combination of the tiers that are still to be chosen, best first.
pub fn with_tiers(cluster: &Cluster, pod: &Arc<Pod>) -> Result<Vec<Arc<Pod>>, Refusal> {
    let constraints = pod.constraints();
    for (need, _) in &constraints.needs {
        if constraints.tiers.contains(need) && cluster.catalog.check(need).is_err() {
            return Err(Refusal::TierGone(need.clone()));
        }
    }
    if constraints.wants.is_empty() || !pod.governed {
        return Ok(vec![pod.clone()]);
    }
    let mut choices_by_want = Vec::new();
    for (wanted, amount) in &constraints.wants {
        let choices = choices_for(cluster, pod, wanted, *amount);
        if choices.is_empty() {
            return Err(Refusal::TierGone(wanted.clone()));
        }
        choices_by_want.push(choices);
    }
    let combinations = tiered::combinations(choices_by_want.into_iter());
    Ok(combinations.into_iter().map(|choices| Arc::new(with_choices(pod, &choices))).collect())
}

fn choices_for<'a>(cluster: &'a Cluster, pod: &Pod, wanted: &Tres, amount: i64) -> Vec<Choice<'a>> {
    let Some(tiered) = cluster.catalog.tiered.get(&wanted.name) else { return Vec::new() };
    // An amount of 0 means that the tiers share one resource, and the pod already requests it.
    let suits = |tier: &&Tier| {
        wanted.kind.as_ref().is_none_or(|only| *only == tier.name)
            && (amount > 0 || pod.amounts.has(&tier.resource))
    };
    tiered.tiers.iter().filter(suits).map(|tier| Choice { tiered, tier, amount }).collect()
}

fn with_choices(pod: &Pod, choices: &[Choice]) -> Pod {
    let mut pod = pod.clone();
    for &Choice { tiered, tier, amount } in choices {
        pod.amounts.add_one(&tier.resource, amount);
        let chosen = Tres::new(&tiered.name, Some(&tier.name));
        let constraints = pod.constraints_mut();
        constraints.beyond_requests.add_one(&tier.resource, amount);
        constraints.tiers.retain(|earlier| earlier.name != chosen.name);
        constraints.tiers.push(chosen.clone());
        constraints.needs.push((chosen, 0));
    }
    pod
}

/// The tier that a waiting pod wants or was given at creation, if that tier no longer exists.
pub fn lost_tier<'a>(cluster: &Cluster, pod: &'a Pod) -> Option<&'a Tres> {
    let constraints = pod.constraints();
    for (wanted, _) in &constraints.wants {
        if cluster.catalog.check(wanted).is_err() {
            return Some(wanted);
        }
    }
    constraints.tiers.iter().find(|given| !requests_tier(cluster, pod, given))
}

/// Whether the tier exists, and still stands for a resource that the pod requests.
fn requests_tier(cluster: &Cluster, pod: &Pod, given: &Tres) -> bool {
    let Some(tiered) = cluster.catalog.tiered.get(&given.name) else { return false };
    let tier = tiered.tier(given.kind.as_ref().map_or("", Name::as_str));
    tier.is_some_and(|tier| pod.amounts.has(&tier.resource))
}
