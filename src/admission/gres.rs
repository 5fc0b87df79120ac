//! Turns TRES names into real requests, for `gres.dev/gres` and for minimums.

use std::collections::BTreeMap;

use super::claims;
use super::draft::{Draft, take_amount};
use super::gangs;
use super::joining::Selected;
use super::request::{Missing, Refused};
use crate::api::keys;
use crate::model::gpu::{self, Gpu};
use crate::model::node_info::NodeInfo;
use crate::model::pod::pairs::tres_pairs;
use crate::model::pod::user_keys::PodKeys;
use crate::model::policy::Policy;
use crate::model::policy::pods::BelowMinimum;
use crate::model::tiered::Tiered;
use crate::parse::tres::{self, Tres};
use crate::parse::{At, Invalid, Name, Parsed, listed};
use crate::scheduling::refusal::Refusal;

/// No node has more GPUs or GPU slices than this. A larger count, as in `gpu:2080`, is more likely meant as a
/// type.
const MAX_GPUS: i64 = 1024;

/// Whether the pod has GPUs or will be given some, by its `list` in `gres.dev/gres`, a minimum or a tier.
pub fn is_for_gpus(draft: &Draft, list: &[(Tres, i64)], policies: &Selected) -> bool {
    let catalog = &draft.cluster.catalog;
    let has_gpu_tier = |tiered: &Tiered| tiered.tiers.iter().any(|tier| gpu::is_gpu(&tier.resource));
    let mut named =
        list.iter().chain(policies.iter().flat_map(|(_, rules)| &rules.minimum)).map(|(tres, _)| tres);
    named.any(|tres| {
        tres.is_gpu() || gpu::is_gpu(&tres.name) || catalog.tiered_named(&tres.name).is_some_and(has_gpu_tier)
    }) || draft
        .amounts()
        .extended()
        .any(|(resource, _)| gpu::is_gpu(resource) || catalog.asked_as(resource).is_some_and(has_gpu_tier))
}

/// Removes the requests for each `NoConsume` GRES, which the scheduler would otherwise count as used up. They
/// are noted in `gres.dev/needs` instead, so that the pod's node must still have the GRES.
pub fn spare_unconsumed(draft: &mut Draft) {
    let earlier = tres_pairs(draft.earlier(keys::NEEDS));
    for (name, gres) in draft.cluster.catalog.gres.iter().filter(|(_, gres)| gres.no_consume) {
        draft
            .needs
            .extend(earlier.iter().filter(|(tres, amount)| tres.name == *name && *amount > 0).cloned());
        let asked = draft.amounts().get(&gres.resource);
        if asked > 0 {
            for container in draft.containers() {
                take_amount(container, &gres.resource);
            }
            need(draft, &Tres::new(name, None), asked);
            draft.note(format!("took out the request for {}, which the node must have but is never used up (GRES {name}: NoConsume)", gres.resource));
        }
    }
}

fn need(draft: &mut Draft, tres: &Tres, amount: i64) {
    let needed = draft.needs.entry(tres.clone()).or_default();
    *needed = amount.max(*needed);
}

fn is_unconsumed(draft: &Draft, tres: &Tres) -> bool {
    draft.cluster.catalog.gres.get(&tres.name).is_some_and(|gres| gres.no_consume)
}

fn check(draft: &Draft, tres: &Tres, field: &str) -> Result<(), Refused> {
    let catalog = &draft.cluster.catalog;
    let is_defined = catalog.check(&Tres::new(&tres.name, None)).is_ok();
    let missing = if is_defined { Missing::Edit } else { Missing::Definition };
    catalog.check(tres).at(field).map_err(|invalid| missing.because(invalid))
}

/// Turns the list in `gres.dev/gres` into requests. It refuses a pod whose containers ask for other amounts.
pub fn add_listed(draft: &mut Draft, list: &[(Tres, i64)]) -> Result<(), Refused> {
    let mut totals = BTreeMap::<Name, i64>::new();
    for (tres, count) in list {
        let tres = &draft.cluster.catalog.spelled(tres);
        check(draft, tres, keys::GRES)?;
        if tres.is_gpu() && *count > MAX_GPUS {
            let cause =
                format!("{count} GPUs is more than a node has; if {count} is a type, write gpu:{count}:1");
            return Err(Invalid::new(keys::GRES, cause).into());
        }
        if is_unconsumed(draft, tres) {
            need(draft, tres, *count);
            continue;
        }
        if tres.is_gpu() {
            draft.require_readable_claims(keys::GRES)?;
            if draft.open_ended_claims().is_some_and(|claims| claims.estimate.asks_for_all()) {
                // The claim gives all of a node's GPUs, so the node must have that many.
                resolve(draft, tres).at(keys::GRES)?;
                need(draft, tres, *count);
                continue;
            }
        }
        // A typed amount also counts toward the untyped name.
        let total = totals.entry(resolve(draft, tres).at(keys::GRES)?).or_default();
        *total = (*total).max(*count);
    }
    for (resource, total) in totals {
        let asked = draft.amounts().get(&resource);
        // A copy of an admitted pod may have been raised further by a policy.
        if asked != 0 && asked != total && draft.earlier(keys::ADMISSION).is_none() {
            let has_claims = !draft.object.spec.resource_claims.is_empty();
            let askers = if has_claims { "the containers and claims" } else { "the containers" };
            let (total, asked) = (tres::show(&resource, total), tres::show(&resource, asked));
            return Err(Invalid::new(
                keys::GRES,
                format!("asks for {total} {resource}, but {askers} ask for {asked}"),
            )
            .into());
        }
        draft.raise(&resource, total, keys::GRES)?;
    }
    Ok(())
}

struct Minimum<'a> {
    policy: &'a Name,
    below: BelowMinimum,
    tres: &'a Tres,
    minimum: i64,
}

/// Raises the pod to each policy's minimums, or refuses it if the policy says to deny a pod that is below
/// one.
pub fn add_minimums(draft: &mut Draft, user_keys: &PodKeys, policies: &Selected) -> Result<(), Refused> {
    let catalog = &draft.cluster.catalog;
    let mut minimums = Vec::new();
    for (Policy { name: policy, .. }, rules) in policies {
        let below = rules.below_minimum;
        minimums.extend(rules.minimum.iter().map(|(tres, minimum)| Minimum {
            policy,
            below,
            tres,
            minimum: *minimum,
        }));
    }
    // Minimums that deny go first, so that they judge the pod before any is added. Typed ones go before
    // untyped ones, since they count toward those.
    minimums.sort_by_key(|one| (one.below == BelowMinimum::Add, one.tres.kind.is_none(), -one.minimum));
    for Minimum { policy, below, tres, minimum } in minimums {
        let tres = &catalog.spelled(tres);
        let rule = format!("GresPolicy {policy}: minimum {tres}={}", tres::show(&tres.name, minimum));
        check(draft, tres, &rule)?;
        let of_each = minimum;
        let minimum = if is_unconsumed(draft, tres) {
            minimum
        } else {
            gangs::share_of_minimum(draft, user_keys, tres, minimum)
        };
        if minimum == 0 && !draft.cluster.catalog.asks_for_gres(&draft.amounts()) {
            continue;
        }
        let (amounts, mut resource) = (draft.amounts(), None);
        let asked = match tres.kind {
            _ if is_unconsumed(draft, tres) => draft.needs.get(tres).copied().unwrap_or(0),
            Some(_) => amounts.get(resource.insert(resolve(draft, tres).at(&rule)?)),
            None => catalog.count(&tres.name, &amounts),
        };
        if asked >= minimum {
            // On a second pass, or in a copy of an admitted pod, the GPUs that we added are there already.
            // Note again that they must be whole GPUs.
            if tres.is_gpu() && tres_pairs(draft.earlier(keys::NEEDS)).contains(&(Tres::new("gpu", None), 0))
            {
                resolve(draft, tres).at(&rule)?;
            }
        } else if tres.is_gpu() && draft.open_ended_claims().is_some() {
            // The binding webhook checks this minimum, once the claims are allocated.
        } else if below == BelowMinimum::Deny {
            let pods = if minimum == of_each { 1 } else { user_keys.gang_size.unwrap_or(1) };
            let asked = asked + (of_each.saturating_mul(pods as i64) - minimum).max(0);
            let refusal = Refusal::BelowMinimum {
                policy: policy.clone(),
                tres: tres.clone(),
                minimum: of_each,
                asked,
                pods,
            };
            let invalid = Invalid::new("spec.containers", refusal.to_string());
            return Err(if tres.is_resource() {
                Missing::DefaultRequests.because(invalid)
            } else {
                invalid.into()
            });
        } else if is_unconsumed(draft, tres) {
            need(draft, tres, minimum);
            draft.note(format!("kept the pod to nodes that have {tres} ({rule})"));
        } else {
            // If the pod already requests a resource that counts as this TRES, raise that one.
            let own = amounts
                .iter()
                .map(|(resource, _)| resource)
                .find(|resource| catalog.counts_as(&tres.name, resource));
            let resource = match resource.or(own.cloned()) {
                Some(resource) => resource,
                None => resolve(draft, tres).at(&rule)?,
            };
            draft.raise(&resource, amounts.get(&resource) + (minimum - asked), &rule)?;
        }
    }
    Ok(())
}

/// The resource to request for a TRES. If the resource's name does not say all, as with the type in
/// `gpu:a100`, it also notes what the pod's node must offer.
fn resolve(draft: &mut Draft, tres: &Tres) -> Parsed<Name> {
    let cluster = draft.cluster;
    let (tiered, gres) = (cluster.catalog.tiered.get(&tres.name), cluster.catalog.gres.get(&tres.name));
    let resource = match (tiered, gres) {
        _ if tres.is_gpu() => choose_gpu(draft, tres)?,
        (Some(tiered), _) => tiered.resource().into(),
        (None, Some(gres)) => {
            if tres.kind.is_some()
                && !draft.awaits_unknown_node
                && cluster
                    .nodes_and_templates()
                    .all(|node_info| cluster.catalog.offers(tres, &node_info.node).is_empty())
            {
                let offers = cluster.nodes_and_templates().flat_map(|node_info| {
                    cluster.catalog.offers(&Tres::new(&tres.name, None), &node_info.node)
                });
                let kinds: std::collections::BTreeSet<_> = offers.filter_map(|offer| offer.kind).collect();
                return Err(format!("no node has {tres}; the types are {}", listed(kinds)));
            }
            gres.resource.clone()
        }
        (None, None) => {
            let known = cluster.resource_named(&tres.name).cloned();
            known
                .or((tres.is_cpu_or_memory() || draft.awaits_unknown_node).then(|| tres.name.clone()))
                .ok_or_else(|| format!("no node has {tres}"))?
        }
    };
    if tres.is_gpu() && tres.kind.is_some() {
        draft.needs.remove(&Tres::new("gpu", None));
    }
    if tres.kind.is_some() || (tres.is_gpu() && !draft.needs.keys().any(Tres::is_gpu)) {
        need(draft, tres, 0);
    }
    Ok(resource)
}

/// Chooses which GPU resource to request. It prefers one that the pod has already, then one that can be
/// added, then one with which the pod could start, and then the one that most nodes have.
fn choose_gpu(draft: &Draft, tres: &Tres) -> Parsed<Name> {
    let (cluster, pod) = (draft.cluster, draft.pod());
    let of_type: Vec<_> = cluster.gpus().filter(|(gpu, _)| gpu.answers_to(tres.kind.as_deref())).collect();
    if of_type.is_empty() {
        return match &tres.kind {
            Some(kind) if cluster.knows_gpus() => Err(format!(
                "no node has a GPU of type {kind}; the types are {}. If an autoscaler can add one, list it in a \
                 GresPolicy's nodes.templates",
                cluster.gpu_types()
            )),
            // The cluster may scale up from no GPU nodes at all.
            _ => {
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
        draft.needs.keys().filter(on_same_resource).all(|need| gpu.answers_to(need.kind.as_deref()))
    };
    let mut nodes = BTreeMap::<&Name, usize>::new();
    for (gpu, count) in of_type.iter().filter(|(gpu, _)| agrees(gpu)) {
        *nodes.entry(&gpu.resource).or_default() += count;
    }
    let could_start = |resource: &Name| {
        let reservation = pod.constraints().reservation.as_ref();
        let node_infos =
            cluster.nodes_and_templates().filter(|node_info| cluster.is_open_to(&pod, &node_info.node));
        let room = |node_info: &NodeInfo| match reservation {
            Some(name) => node_info.hold(name).is_some_and(|hold| hold.amounts.has(resource)),
            None => node_info.node.gpu(resource).is_some_and(|gpu| gpu.answers_to(tres.kind.as_deref())),
        };
        node_infos
            .filter(|node_info| room(node_info))
            .map(|node_info| 1 + u8::from(!node_info.is_template() && node_info.free_for(&pod, resource) > 0))
            .max()
    };
    // Only a cluster with several vendors needs a look at its nodes.
    let merit = |(resource, count): &(&Name, usize)| {
        let can_be_added = claims::name_to_request(cluster, resource, &draft.needs).is_ok();
        (pod.amounts.has(resource), can_be_added, (nodes.len() > 1).then(|| could_start(resource)), *count)
    };
    let best = nodes.iter().map(|(resource, count)| (*resource, *count)).max_by_key(merit);
    best.map(|(resource, _)| resource.clone()).ok_or_else(|| {
        let other = listed(draft.needs.keys().filter(|need| need.is_gpu()));
        format!("no node has both {tres} and {other}")
    })
}
