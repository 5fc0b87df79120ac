//! Which policies let a namespace book, and the grant that they give a new GpuBooking.

use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::pod::submitter::Submitter;
use crate::model::pod::{OptIns, Pod};
use crate::model::policy::Policy;
use crate::model::policy::bookings::Allowance;
use crate::model::policy::limits::Limits;
use crate::model::reservation::Flag;
use crate::model::reservation::grant::{Grant, OTHER_GRES, Terms};
use crate::model::resource_list::CPU;
use crate::parse::tres::{self, BILLING, PODS, Tres};
use crate::parse::{Invalid, Name, listed, quoted};

/// The policies whose `bookings` select a namespace, the highest rank first.
pub fn allowances<'a>(
    cluster: &'a Cluster,
    namespace: &'a str,
) -> impl Iterator<Item = (&'a Policy, &'a Allowance)> {
    let labels = if cluster.settings.exempts(namespace) { None } else { cluster.namespaces.get(namespace) };
    cluster.policies().filter_map(move |policy| {
        let rules = policy.pods.as_ref()?;
        let labels = labels?;
        if !rules.selects_namespace(namespace, labels) {
            return None;
        }
        Some((policy, rules.bookings.as_ref()?))
    })
}

/// Whether the policy's rules for pods select the namespace.
pub(super) fn selects_namespace(cluster: &Cluster, policy: &Policy, namespace: &str) -> bool {
    let Some(rules) = &policy.pods else { return false };
    cluster.namespaces.get(namespace).is_some_and(|labels| rules.selects_namespace(namespace, labels))
}

/// What the policies give a new booking. A booking comes under the same policies as a pod with no labels.
pub fn grant(
    cluster: &Cluster,
    namespace: &str,
    partition: Option<&Name>,
    creator: &Submitter,
) -> Result<Grant, Invalid> {
    if allowances(cluster, namespace).next().is_none() {
        return Err(Invalid::new(
            "metadata.namespace",
            format!("no GresPolicy has bookings for namespace {namespace}; ask an administrator"),
        ));
    }
    let opt_ins = partition.map(|name| Arc::new(OptIns { partition: Some(name.clone()), qos: None }));
    let pod = Pod { namespace: namespace.into(), governed: true, opt_ins, ..Pod::default() };
    let mut grant = Grant {
        namespace: namespace.into(),
        creator: creator.username.clone(),
        user: creator.person().cloned().unwrap_or_default(),
        terms: merged_terms(cluster, namespace),
        ..Grant::default()
    };
    for (policy, _) in cluster.policies_for(&pod) {
        if policy.nodes.is_some() {
            grant.partitions.push(policy.name.clone());
        }
        if let Some(limits) = policy.limits() {
            grant.charged_to.push(policy.name.clone());
            grant.budgeted.extend(budgeted_resources(limits));
        }
    }
    if let Some(name) = partition
        && !grant.partitions.contains(name)
    {
        return Err(not_a_partition(cluster, &pod, name));
    }
    Ok(grant)
}

/// The refusal of a partition that `pod` cannot use. It lists the partitions that are open to the pod.
fn not_a_partition(cluster: &Cluster, pod: &Pod, name: &str) -> Invalid {
    let open = cluster.policies_open_to(pod).filter(|(policy, _)| policy.nodes.is_some());
    let cause = format!(
        "{} is not a partition of namespace {}; its partitions: {}",
        quoted(name),
        pod.namespace,
        listed(open.map(|(policy, _)| &policy.name))
    );
    Invalid::new("spec.partition", cause)
}

/// Each term comes from the policy of the highest rank that sets it.
fn merged_terms(cluster: &Cluster, namespace: &str) -> Terms {
    let by_rank = || allowances(cluster, namespace).map(|(_, allowance)| &allowance.terms);
    let flags = by_rank().map(|terms| &terms.flags).find(|flags| !flags.is_empty());
    let flags = flags.cloned().unwrap_or_default();
    let hold_before = by_rank().find_map(|terms| terms.hold_before);
    let preempts = flags.iter().any(|flag| Flag::parse(flag) == Ok(Flag::Preempt));
    Terms {
        flags,
        hold_before,
        holds_by_length: hold_before.is_none() && !preempts,
        max_start_delay: by_rank().find_map(|terms| terms.max_start_delay),
        purge_after_idle: by_rank().find_map(|terms| terms.purge_after_idle),
    }
}

/// What a policy's budgets count, as in [`Grant::budgeted`].
fn budgeted_resources(limits: &Limits) -> Vec<Name> {
    let mut counted: Vec<&Tres> = limits.budgets.iter().map(|(tres, _)| tres).collect();
    if counted.iter().any(|tres| tres.name == BILLING) {
        counted.extend(limits.weighted());
    }
    let resource_of = |tres: &Tres| match &*tres.name {
        "gpu" | PODS => None,
        BILLING if limits.has_weights() => None,
        BILLING => Some(CPU.into()),
        name if name == CPU || tres::is_in_bytes(name) => Some(name.into()),
        _ => Some(OTHER_GRES.into()),
    };
    counted.into_iter().filter_map(resource_of).collect()
}
