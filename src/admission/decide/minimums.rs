//! Raises a pod to its policies' minimums, or refuses it if a policy says to deny a pod that is below one.

use super::gangs;
use super::policies::Selected;
use super::resolve::{check_defined, is_unconsumed, resolve};
use crate::admission::draft::Draft;
use crate::admission::request::{Missing, Refused};
use crate::api::keys;
use crate::model::pod::pairs::tres_pairs;
use crate::model::policy::pods::BelowMinimum;
use crate::parse::tres::{self, Tres};
use crate::parse::{At, Invalid, Name};
use crate::scheduling::refusal::Refusal;

struct Minimum<'a> {
    policy: &'a Name,
    below: BelowMinimum,
    tres: &'a Tres,
    amount: i64,
}

pub fn add(draft: &mut Draft, policies: &Selected) -> Result<(), Refused> {
    let mut minimums = Vec::new();
    for (policy, rules) in policies {
        for (tres, amount) in &rules.minimum {
            minimums.push(Minimum {
                policy: &policy.name,
                below: rules.below_minimum,
                tres,
                amount: *amount,
            });
        }
    }
    // Minimums that deny go first, so that they judge the pod before any is added. Typed ones go before
    // untyped ones, since they count toward those.
    minimums.sort_by_key(|one| (one.below == BelowMinimum::Add, one.tres.kind.is_none(), -one.amount));
    for minimum in minimums {
        let tres = &draft.cluster.catalog.spelled(minimum.tres);
        enforce(draft, &Minimum { tres, ..minimum })?;
    }
    Ok(())
}

fn enforce(draft: &mut Draft, minimum: &Minimum) -> Result<(), Refused> {
    let catalog = &draft.cluster.catalog;
    let Minimum { policy, tres, .. } = *minimum;
    let rule = &format!("GresPolicy {policy}: minimum {tres}={}", tres::show(&tres.name, minimum.amount));
    check_defined(draft, tres, rule)?;
    let is_unconsumed = is_unconsumed(draft, tres);
    let required =
        if is_unconsumed { minimum.amount } else { gangs::share_of_minimum(draft, tres, minimum.amount) };
    let amounts = draft.amounts();
    if required == 0 && !catalog.asks_for_gres(&amounts) {
        return Ok(());
    }
    let is_typed = !is_unconsumed && tres.kind.is_some();
    let of_type = if is_typed { Some(resolve(draft, tres).at(rule)?) } else { None };
    let asked = if is_unconsumed {
        draft.need(tres)
    } else if let Some(resource) = &of_type {
        amounts.get(resource)
    } else {
        catalog.count(&tres.name, &amounts)
    };
    if asked >= required {
        // On a second pass, or in a copy of an admitted pod, the GPUs that we added are there already.
        // Note again that they must be whole GPUs.
        if tres.is_gpu() && tres_pairs(draft.earlier(keys::NEEDS)).contains(&(Tres::new("gpu", None), 0)) {
            resolve(draft, tres).at(rule)?;
        }
    } else if tres.is_gpu() && draft.open_ended_claims().is_some() {
        // The binding webhook checks this minimum, once the claims are allocated.
    } else if minimum.below == BelowMinimum::Deny {
        return Err(denial(draft, minimum, required, asked));
    } else if is_unconsumed {
        draft.raise_need(tres, required);
        draft.note(format!("kept the pod to nodes that have {tres} ({rule})"));
    } else {
        // If the pod already requests a resource that counts as this TRES, raise that one.
        let mut requested = amounts.iter().map(|(resource, _)| resource);
        let own = requested.find(|resource| catalog.counts_as(&tres.name, resource));
        let resource = match of_type.or(own.cloned()) {
            Some(resource) => resource,
            None => resolve(draft, tres).at(rule)?,
        };
        draft.raise(&resource, amounts.get(&resource) + (required - asked), rule)?;
    }
    Ok(())
}

/// The refusal of a pod that has `asked` for less than is `required` of it. If its gang made that differ from the
/// policy's minimum, the figures are those of the whole gang.
fn denial(draft: &Draft, minimum: &Minimum, required: i64, asked: i64) -> Refused {
    let pods = if required == minimum.amount { 1 } else { draft.user_keys.gang_size.unwrap_or(1) };
    let asked_by_fellows = (minimum.amount.saturating_mul(pods as i64) - required).max(0);
    let refusal = Refusal::BelowMinimum {
        policy: minimum.policy.clone(),
        tres: minimum.tres.clone(),
        minimum: minimum.amount,
        asked: asked + asked_by_fellows,
        pods,
    };
    let invalid = Invalid::new("spec.containers", refusal.to_string());
    if minimum.tres.is_resource() { Missing::DefaultRequests.because(invalid) } else { invalid.into() }
}
