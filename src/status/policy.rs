//! What a GresPolicy's condition `Ready` says.

use super::condition::ConditionValue;
use crate::model::cluster::Cluster;
use crate::model::policy::Policy;
use crate::parse::Name;
use crate::parse::tres::Tres;
use crate::quota::spending;
use crate::quota::usage::Usage;
use crate::validation::policy::check_conflicts;

pub fn policy_readiness(cluster: &Cluster, usage: &Usage, policy: &Policy) -> ConditionValue {
    if let Some(trouble) = usage.trouble(&policy.name) {
        return ConditionValue::no("LedgerUnusable", trouble);
    }
    if let Err(invalid) = check_conflicts(cluster, policy) {
        return ConditionValue::no("Conflict", invalid.to_string());
    }
    if policy.nodes.is_some()
        && !cluster.nodes_and_templates().any(|node_info| policy.has_node(&node_info.node))
    {
        return ConditionValue::no("NoNode", "spec.nodes matches no node");
    }
    let is_opt_in = |name: &Name| {
        cluster.policy(name).and_then(|other| other.pods.as_ref()).is_some_and(|rules| rules.opt_in)
    };
    if let Some(name) = policy.pods.iter().flat_map(|rules| &rules.within).find(|name| !is_opt_in(name)) {
        return ConditionValue::no(
            "NoPolicy",
            format!("spec.pods.within names {name}, which is no policy with optIn"),
        );
    }
    if let Some(value) = named_tres(policy).iter().find_map(|tres| missing_tres(cluster, tres)) {
        return value;
    }
    if policy.pods.is_some() && cluster.namespaces_of(policy).all(|name| cluster.settings.exempts(name)) {
        return ConditionValue::no("NoNamespace", "it selects no governed namespace");
    }
    let mut notes = vec!["in force".to_owned()];
    notes.extend(spending::summary(cluster, usage, policy));
    ConditionValue::yes("InForce", notes.join("; "))
}

/// Every TRES that the policy relies on.
fn named_tres(policy: &Policy) -> Vec<Tres> {
    let mut named = Vec::new();
    if let Some(rules) = &policy.pods {
        named.extend(rules.minimum.iter().map(|(tres, _)| tres.clone()));
    }
    if let Some(rules) = &policy.nodes {
        named.extend(rules.gres.iter().map(|definition| Tres::new(&definition.name, None)));
        if rules.has_headroom() {
            named.push(Tres::new("gpu", None));
        }
    }
    if let Some(limits) = policy.limits() {
        named.extend(limits.named().map(|(tres, _)| tres.clone()));
    }
    named
}

/// A false `Ready` condition if the TRES is unknown or no node has it, and otherwise `None`.
fn missing_tres(cluster: &Cluster, tres: &Tres) -> Option<ConditionValue> {
    if let Err(cause) = cluster.catalog.check(tres) {
        return Some(ConditionValue::no("UnknownGres", cause));
    }
    // Plain `gpu` counts slices too, so a GPU of any kind will do.
    if tres.is_gpu() && tres.kind.is_none() && cluster.knows_gpus() {
        return None;
    }
    if cluster
        .nodes_and_templates()
        .any(|node_info| !cluster.catalog.offers(tres, &node_info.node).is_empty())
    {
        return None;
    }
    Some(ConditionValue::no("GresOnNoNode", format!("no node has {tres}")))
}
