//! Turns the list in `gres.dev/gres` into real requests.

use std::collections::BTreeMap;

use super::policies::Selected;
use super::resolve::{check_defined, is_unconsumed, resolve};
use crate::admission::containers::take_amount;
use crate::admission::draft::Draft;
use crate::admission::request::Refused;
use crate::api::keys;
use crate::model::gpu;
use crate::model::pod::pairs::tres_pairs;
use crate::model::tiered::Tiered;
use crate::parse::tres::{self, Tres};
use crate::parse::{At, Invalid, Name};

/// No node has more GPUs or GPU slices than this. A larger count, as in `gpu:2080`, is more likely meant as a
/// type.
const MAX_GPUS: i64 = 1024;

/// Whether the pod has GPUs or will be given some, by `gres.dev/gres`, a minimum or a tier.
pub fn is_for_gpus(draft: &Draft, policies: &Selected) -> bool {
    let catalog = &draft.cluster.catalog;
    let has_gpu_tier = |tiered: &Tiered| tiered.tiers.iter().any(|tier| gpu::is_gpu(&tier.resource));
    let names_gpus = |tres: &Tres| {
        tres.is_gpu() || gpu::is_gpu(&tres.name) || catalog.tiered_named(&tres.name).is_some_and(has_gpu_tier)
    };
    let gives_gpus =
        |resource: &str| gpu::is_gpu(resource) || catalog.asked_as(resource).is_some_and(has_gpu_tier);
    let minimums = policies.iter().flat_map(|(_, rules)| &rules.minimum);
    draft.user_keys.gres.iter().chain(minimums).any(|(tres, _)| names_gpus(tres))
        || draft.amounts().extended().any(|(resource, _)| gives_gpus(resource))
}

/// Removes the requests for each `NoConsume` GRES, which the scheduler would otherwise count as used up. They
/// are noted in `gres.dev/needs` instead, so that the pod's node must still have the GRES.
pub fn spare_unconsumed(draft: &mut Draft) {
    let earlier = tres_pairs(draft.earlier(keys::NEEDS));
    for (name, gres) in draft.cluster.catalog.gres.iter().filter(|(_, gres)| gres.no_consume) {
        for (tres, amount) in earlier.iter().filter(|(tres, amount)| tres.name == *name && *amount > 0) {
            draft.set_need(tres, *amount);
        }
        let asked = draft.amounts().get(&gres.resource);
        if asked > 0 {
            draft.edit_spec(|spec| {
                for container in spec.all_containers_mut() {
                    take_amount(container, &gres.resource);
                }
            });
            draft.raise_need(&Tres::new(name, None), asked);
            draft.note(format!(
                "took out the request for {}, which the node must have but is never used up (GRES {name}: NoConsume)",
                gres.resource
            ));
        }
    }
}

/// Adds the requests that `gres.dev/gres` lists. It refuses a pod whose containers ask for other amounts.
pub fn add_listed(draft: &mut Draft) -> Result<(), Refused> {
    for (resource, total) in listed_totals(draft)? {
        let asked = draft.amounts().get(&resource);
        // A copy of an admitted pod may have been raised further by a policy.
        let may_differ =
            draft.was_admitted_before() && !(total < asked && was_listed(draft, &resource, asked));
        if asked != 0 && asked != total && !may_differ {
            let has_claims = !draft.object().spec.resource_claims.is_empty();
            let askers = if has_claims { "the containers and claims" } else { "the containers" };
            let cause = format!(
                "asks for {} {resource}, but {askers} ask for {}",
                tres::show(&resource, total),
                tres::show(&resource, asked)
            );
            return Err(Invalid::new(keys::GRES, cause).into());
        }
        draft.raise(&resource, total, keys::GRES)?;
    }
    Ok(())
}

/// Whether the pod is a copy of one that got this whole amount for its `gres.dev/gres`.
fn was_listed(draft: &Draft, resource: &str, amount: i64) -> bool {
    let change = format!("added {} {resource} to ", tres::show(resource, amount));
    let rule = format!("({})", keys::GRES);
    draft.is_copy_with_note(|note| note.starts_with(&change) && note.ends_with(&rule))
}

/// How much of each resource the list calls for. What takes no request becomes a need of the pod instead.
fn listed_totals(draft: &mut Draft) -> Result<BTreeMap<Name, i64>, Refused> {
    let mut totals = BTreeMap::<Name, i64>::new();
    for (tres, count) in &draft.user_keys.gres {
        let tres = &draft.cluster.catalog.spelled(tres);
        check_defined(draft, tres, keys::GRES)?;
        if tres.is_gpu() && *count > MAX_GPUS {
            let cause =
                format!("{count} GPUs is more than a node has; if {count} is a type, write gpu:{count}:1");
            return Err(Invalid::new(keys::GRES, cause).into());
        }
        if is_unconsumed(draft, tres) {
            draft.raise_need(tres, *count);
            continue;
        }
        if tres.is_gpu() {
            draft.require_readable_claims(keys::GRES)?;
        }
        let resource = resolve(draft, tres).at(keys::GRES)?;
        if tres.is_gpu() && draft.open_ended_claims().is_some_and(|claims| claims.estimate.asks_for_all()) {
            // The claim gives all of a node's GPUs, so the node must have that many.
            draft.raise_need(tres, *count);
            continue;
        }
        // A typed amount also counts toward the untyped name.
        let total = totals.entry(resource).or_default();
        *total = (*total).max(*count);
    }
    Ok(totals)
}
