//! Turns TRES names into real requests, for `gres.dev/gres` and for minimums.

use std::collections::BTreeMap;

use super::draft::Draft;
use super::{Missing, Refused};
use crate::api::keys;
use crate::grammar::tres::{self, Tres};
use crate::grammar::{At, Invalid, Name, Parsed};
use crate::rules::gpu::{self, Gpu};
use crate::rules::policy::BelowMinimum;
use crate::rules::refusal::Refusal;

/// No node has more GPUs or slices, and `gpu:2080` is more likely meant as a type.
const MAX_GPUS: i64 = 1024;

pub fn add_listed(draft: &mut Draft, list: &[(Tres, i64)]) -> Result<(), Refused> {
    let mut totals = BTreeMap::<Name, i64>::new();
    for (tres, count) in list {
        draft.cluster.catalog.check(tres).at(keys::GRES).map_err(|invalid| Missing::Gres.because(invalid))?;
        if tres.is_gpu() && *count > MAX_GPUS {
            let cause =
                format!("{count} GPUs is more than a node has; if {count} is a type, write gpu:{count}:1");
            return Err(Invalid::new(keys::GRES, cause).into());
        }
        // A typed amount also counts toward the untyped name.
        let total = totals.entry(resolve(draft, tres).at(keys::GRES)?).or_default();
        *total = (*total).max(*count);
    }
    for (resource, total) in totals {
        let asked = draft.amounts().get(&resource);
        // A copy of an admitted pod may have been raised further by a policy.
        if asked != 0 && asked != total && draft.earlier(keys::ADMISSION).is_none() {
            let (total, asked) = (tres::show(&resource, total), tres::show(&resource, asked));
            return Err(Invalid::new(
                keys::GRES,
                format!("asks for {total} {resource}, but the containers ask for {asked}"),
            )
            .into());
        }
        draft.raise(&resource, total, keys::GRES)?;
    }
    Ok(())
}

/// Applies every policy that selects the pod, and says whether there is one.
pub fn add_minimums(draft: &mut Draft) -> Result<bool, Refused> {
    let (cluster, pod) = (draft.cluster, draft.pod());
    let policies: Vec<_> = cluster.policies_for(&pod).collect();
    let mut minimums: Vec<_> = policies
        .iter()
        .flat_map(|policy| policy.minimum.iter().map(move |(tres, least)| (*policy, tres, *least)))
        .collect();
    // Typed minimums go first, as they count toward untyped ones. A denial judges the pod as it came.
    minimums.sort_by_key(|(policy, tres, least)| {
        (policy.below_minimum == BelowMinimum::Add, tres.kind.is_none(), -least)
    });
    for (policy, tres, minimum) in minimums {
        let rule = format!("GresPolicy {}: minimum {tres}={}", policy.name, tres::show(&tres.name, minimum));
        cluster.catalog.check(tres).at(&rule).map_err(|invalid| Missing::Gres.because(invalid))?;
        let mut resource = None;
        let asked = match tres.kind {
            Some(_) => draft.amounts().get(resource.insert(resolve(draft, tres).at(&rule)?)),
            None => cluster.catalog.count(&tres.name, &draft.amounts()),
        };
        if asked >= minimum {
            // What we added before must still be whole GPUs on a second pass, and in a copy.
            if draft.earlier(keys::NEEDS).is_some_and(|needs| needs.split(',').any(|need| need == "gpu"))
                && tres.is_gpu()
            {
                resolve(draft, tres).at(&rule)?;
            }
            continue;
        }
        if policy.below_minimum == BelowMinimum::Deny {
            let refusal =
                Refusal::BelowMinimum { policy: policy.name.clone(), tres: tres.clone(), minimum, asked };
            return Err(Invalid::new("spec.containers", refusal.to_string()).into());
        }
        // A pod that asks for some is given more of the same.
        let amounts = draft.amounts();
        let own = amounts.iter().find(|(resource, amount)| {
            cluster.catalog.count(&tres.name, &[((*resource).clone(), *amount)].into_iter().collect()) > 0
        });
        let resource = match resource.or(own.map(|(resource, _)| resource.clone())) {
            Some(resource) => resource,
            None => resolve(draft, tres).at(&rule)?,
        };
        draft.raise(&resource, amounts.get(&resource) + (minimum - asked), &rule)?;
    }
    Ok(!policies.is_empty())
}

/// The resource to request for a TRES. Notes what its node must offer, if the resource does not say.
fn resolve(draft: &mut Draft, tres: &Tres) -> Parsed<Name> {
    let cluster = draft.cluster;
    if let Some(tiered) = cluster.catalog.tiered.get(&tres.name) {
        draft.needs.extend(tres.kind.is_some().then(|| tres.clone()));
        return Ok(tiered.resource().into());
    }
    if !tres.is_gpu() {
        let known = cluster.resource_named(&tres.name).cloned();
        return known
            .or(tres.is_cpu_or_memory().then(|| tres.name.clone()))
            .ok_or_else(|| format!("no node has {tres}"));
    }
    let gpu = choose_gpu(draft, tres)?;
    if tres.kind.is_some() {
        draft.needs.remove(&Tres::new("gpu", None));
    }
    if tres.kind.is_some() || !draft.needs.iter().any(Tres::is_gpu) {
        draft.needs.insert(tres.clone());
    }
    Ok(gpu)
}

fn choose_gpu(draft: &Draft, tres: &Tres) -> Parsed<Name> {
    let (cluster, pod) = (draft.cluster, draft.pod());
    let of_type: Vec<_> = cluster.gpus().filter(|(gpu, _)| gpu.answers_to(tres.kind.as_deref())).collect();
    if of_type.is_empty() {
        return match (&tres.kind, cluster.dra_note()) {
            (Some(kind), _) => {
                Err(format!("no node has a GPU of type {kind}; the types are {}", cluster.gpu_types()))
            }
            (None, Some(note)) => Err(format!("no node advertises a whole GPU; {note}")),
            // The cluster may scale up from no GPU nodes at all.
            (None, None) => {
                let own = pod.amounts.iter().find(|(resource, _)| gpu::is_gpu(resource));
                Ok(own.map_or(gpu::NVIDIA.into(), |(resource, _)| resource.clone()))
            }
        };
    }
    // A node has one type for each resource, so every type named for that resource must be the same one.
    let agrees = |gpu: &Gpu| {
        let on_same_resource = |need: &&Tres| {
            need.is_gpu()
                && cluster.gpus().any(|(other, _)| {
                    other.resource == gpu.resource && other.answers_to(need.kind.as_deref())
                })
        };
        draft.needs.iter().filter(on_same_resource).all(|need| gpu.answers_to(need.kind.as_deref()))
    };
    let mut nodes = BTreeMap::<&Name, usize>::new();
    of_type
        .iter()
        .filter(|(gpu, _)| agrees(gpu))
        .for_each(|(gpu, count)| *nodes.entry(&gpu.resource).or_default() += count);
    let could_start = |resource: &Name| {
        let reservation = pod.wishes().reservation.as_ref();
        let mut sites = cluster.sites().filter(|site| pod.wishes().affinity.allows(&site.node));
        let room = |site: &crate::rules::site::Site| match reservation {
            Some(name) => site.hold(name).is_some_and(|hold| hold.amounts.has(resource)),
            None => site.node.gpu(resource).is_some_and(|gpu| gpu.answers_to(tres.kind.as_deref())),
        };
        sites
            .by_ref()
            .filter(|site| room(site))
            .map(|site| 1 + u8::from(site.free_for(&pod, resource) > 0))
            .max()
    };
    // Only a cluster with several vendors needs a look at its nodes.
    let merit = |(resource, count): &(&Name, usize)| {
        (pod.amounts.has(resource), (nodes.len() > 1).then(|| could_start(resource)), *count)
    };
    let best = nodes.iter().map(|(resource, count)| (*resource, *count)).max_by_key(merit);
    best.map(|(resource, _)| resource.clone()).ok_or_else(|| {
        let other = crate::grammar::listed(draft.needs.iter().filter(|need| need.is_gpu()));
        format!("no node has both {tres} and {other}")
    })
}
