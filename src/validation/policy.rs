//! What `kubectl apply` is told about a GresPolicy: a refusal, or warnings.

use std::collections::BTreeSet;

use crate::model::catalog::Catalog;
use crate::model::cluster::Cluster;
use crate::model::gpu::Gpu;
use crate::model::node::Node;
use crate::model::policy::limits::Limits;
use crate::model::policy::{Policy, combined};
use crate::parse::time::Time;
use crate::parse::{At, Invalid, Name};
use crate::quota::spending;
use crate::quota::usage::Usage;

pub fn validate_policy(cluster: &Cluster, policy: &Policy) -> Result<(), Invalid> {
    check_conflicts(cluster, policy)?;
    check_names(cluster, policy)
}

pub fn policy_warnings(cluster: &Cluster, usage: &Usage, policy: &Policy, now: Time) -> Vec<String> {
    let mut warnings = Vec::new();
    let namespaces = policy.pods.iter().flat_map(|rules| &rules.namespaces).flatten();
    for name in namespaces.filter(|name| cluster.settings.exempts(name)) {
        warnings.push(format!("namespace {name} is exempt, so this policy does not apply to it"));
    }
    let templates = policy.nodes.iter().flat_map(|rules| &rules.templates);
    for (index, template) in templates.enumerate() {
        if !policy.has_node(template) {
            warnings.push(format!("spec.nodes.selector or names does not match spec.nodes.templates[{index}], so this policy will not apply to such nodes"));
        }
    }
    warnings.extend(unbilled_slices(cluster, policy));
    warnings.extend(removed_levels(cluster, policy));
    warnings.extend(spending::warnings(cluster, usage, policy, now));
    warnings
}

/// A warning if the policy bills some GPUs, and the slices on its nodes would be free.
fn unbilled_slices(cluster: &Cluster, policy: &Policy) -> Option<String> {
    let weighted: Vec<_> = policy.limits()?.weighted().filter(|tres| tres.is_gpu()).collect();
    if weighted.is_empty() {
        return None;
    }
    let node_infos = cluster.node_infos().filter(|node_info| policy.has_node(&node_info.node));
    let mut gpus = node_infos.flat_map(|node_info| &node_info.node.gpus);
    let is_billed =
        |gpu: &Gpu| weighted.iter().any(|tres| tres.kind.is_none() || gpu.answers_to(tres.kind.as_deref()));
    let free = gpus.find(|gpu| gpu.is_slice && !is_billed(gpu))?.label();
    Some(format!("no weight bills slices such as gpu:{free}; add one for that type, or for gpu:slice"))
}

/// A warning for each level that the policy would remove, and that a gang or a reservation names.
fn removed_levels(cluster: &Cluster, policy: &Policy) -> Vec<String> {
    let others = cluster.policies().filter(|other| other.name != policy.name);
    let levels = combined::levels([policy].into_iter().chain(others));
    let of_gangs = cluster.gangs.iter().filter_map(|(_, gang)| gang.live().find_map(|pod| pod.locality()));
    let of_reservations =
        cluster.reservations().filter_map(|entry| entry.reservation.demand.locality.as_ref());
    let named = of_gangs.chain(of_reservations).filter_map(|locality| Some(&locality.within.as_ref()?.level));
    let is_removed =
        |level: &&Name| cluster.levels().depth_of(level).is_some() && levels.depth_of(level).is_none();
    let warning = |level| {
        format!(
            "this removes the level {level}, which gangs or reservations name; those that wait for it will not start, \
             and the others will be repaired on any nodes"
        )
    };
    BTreeSet::from_iter(named.filter(is_removed)).into_iter().map(warning).collect()
}

/// Refuses a TRES that neither this policy nor anything else defines.
fn check_names(cluster: &Cluster, policy: &Policy) -> Result<(), Invalid> {
    let others = cluster.policies().filter(|other| other.name != policy.name);
    let catalog = Catalog {
        gres: combined::definitions([policy].into_iter().chain(others)),
        tiered: cluster.catalog.tiered.clone(),
    };
    for (tres, _) in policy.pods.iter().flat_map(|rules| &rules.minimum) {
        catalog.check(tres).at("spec.pods.minimum")?;
    }
    for allowance in policy.pods.iter().flat_map(|rules| &rules.bookings) {
        for (tres, _) in &allowance.per_namespace {
            catalog.check_consumable(tres).at("spec.pods.bookings.maxTres")?;
        }
        for (tres, _) in &allowance.per_user {
            catalog.check_consumable(tres).at("spec.pods.bookings.maxTresPerUser")?;
        }
    }
    for (tres, field) in policy.limits().into_iter().flat_map(Limits::named) {
        catalog.check_consumable(tres).at(format_args!("spec.pods.{field}"))?;
    }
    Ok(())
}

/// Refuses a policy that contradicts another, a TieredResource, or what nodes advertise.
pub fn check_conflicts(cluster: &Cluster, policy: &Policy) -> Result<(), Invalid> {
    let mut others = cluster.policies().filter(|other| other.name != policy.name);
    if policy.fair_share().is_some()
        && let Some(other) = others.find(|other| other.fair_share().is_some())
    {
        let cause = format!("GresPolicy {} has it already, and the queue has only one order", other.name);
        return Err(Invalid::new("spec.pods.fairShare", cause));
    }
    let has_other_levels = |other: &&Policy| {
        other.name != policy.name && other.levels().is_some_and(|levels| Some(levels) != policy.levels())
    };
    if policy.levels().is_some()
        && let Some(other) = cluster.policies().find(has_other_levels)
    {
        let cause = format!("GresPolicy {} has other levels, and levels hold on all nodes", other.name);
        return Err(Invalid::new("spec.nodes.topology", cause));
    }
    for (index, own) in policy.nodes.iter().flat_map(|rules| &rules.gres).enumerate() {
        let refuse = |field: &str, cause: String| {
            Err(Invalid::new(format_args!("spec.nodes.gres[{index}].{field}"), cause))
        };
        if cluster.catalog.tiered.contains_key(&own.name) {
            return refuse("name", format!("{} is the name of a TieredResource", own.name));
        }
        for other in cluster.policies().filter(|other| other.name != policy.name) {
            for theirs in other.nodes.iter().flat_map(|rules| &rules.gres) {
                if let Some((field, cause)) = own.contradicts(theirs) {
                    return refuse(field, format!("{cause} in GresPolicy {}", other.name));
                }
            }
        }
        let resource = &own.gres.resource;
        let has_other_advertiser = |node: &Node| {
            policy.has_node(node) && node.installed.has(resource) && !node.advertised.contains(resource)
        };
        if own.count.is_some()
            && let Some(node_info) =
                cluster.node_infos().find(|node_info| has_other_advertiser(&node_info.node))
        {
            let cause = format!(
                "a device plugin or something else already advertises {resource} on {}; leave count out",
                node_info.node.name
            );
            return refuse("count", cause);
        }
    }
    Ok(())
}
