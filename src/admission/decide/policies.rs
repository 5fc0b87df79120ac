//! The policies that a pod comes under: those that select it, and the partition and QOS that it names.

use crate::admission::draft::Draft;
use crate::admission::request::{Missing, Refused};
use crate::api::keys;
use crate::model::policy::Policy;
use crate::model::policy::pods::PodRules;
use crate::parse::{Invalid, Name, listed, quoted};

/// The policies that select a pod, the highest precedence first.
pub type Selected<'a> = [(&'a Policy, &'a PodRules)];

/// The two kinds of policy that a pod can name.
#[derive(Clone, Copy)]
enum OptIn {
    Partition,
    Qos,
}

impl OptIn {
    fn includes(self, policy: &Policy, rules: &PodRules) -> bool {
        match self {
            Self::Partition => rules.opt_in || policy.nodes.is_some(),
            Self::Qos => rules.opt_in && policy.nodes.is_none(),
        }
    }
}

/// Policies select by a namespace's labels, so we cannot judge a pod before we have seen its namespace.
pub fn require_namespace(draft: &Draft) -> Result<(), Refused> {
    let namespace = &draft.pod.namespace;
    if draft.cluster.policies().next().is_none() || draft.cluster.namespaces.contains_key(namespace) {
        return Ok(());
    }
    let invalid = Invalid::new("metadata.namespace", format!("there is no namespace {}", quoted(namespace)));
    Err(Missing::Namespace(namespace.clone()).because(invalid))
}

/// Finds the policies that select the pod, checks its partition and its QOS, and gives it its traits.
pub fn join<'a>(draft: &mut Draft<'a>) -> Result<Vec<(&'a Policy, &'a PodRules)>, Refused> {
    let cluster = draft.cluster;
    let policies: Vec<_> = cluster.policies_for(&draft.pod).collect();
    if let Some(name) = &draft.user_keys.partition
        && !has(&policies, name)
    {
        return Err(refusal(draft, &policies, OptIn::Partition, name));
    }
    let has_nodes = |name: &Name| cluster.policy(name).is_some_and(|policy| policy.nodes.is_some());
    if let Some(name) = &draft.user_keys.qos
        && (!has(&policies, name) || has_nodes(name))
    {
        return Err(refusal(draft, &policies, OptIn::Qos, name));
    }
    set_traits(draft, &policies);
    Ok(policies)
}

fn has(policies: &Selected, name: &Name) -> bool {
    policies.iter().any(|(policy, _)| policy.name == *name)
}

/// Says why the pod cannot have the partition or QOS that it names, and which ones it could have.
fn refusal(draft: &Draft, policies: &Selected, opt_in: OptIn, name: &Name) -> Refused {
    let (key, kind, plural) = match opt_in {
        OptIn::Partition => (keys::PARTITION, "partition", "partitions"),
        OptIn::Qos => (keys::QOS, "QOS", "QOS"),
    };
    let (missing, cause) = if draft.cluster.policy(name).is_none() {
        (Missing::Definition, format!("there is no {kind} {}", quoted(name)))
    } else if has(policies, name) {
        (Missing::Edit, format!("{name} has nodes, so name it in {}", keys::PARTITION))
    } else {
        (Missing::Edit, format!("{kind} {name} is closed to this pod"))
    };
    let open =
        draft.cluster.policies_open_to(&draft.pod).filter(|(policy, rules)| opt_in.includes(policy, rules));
    let names = listed(open.map(|(policy, _)| &policy.name));
    missing.because(Invalid::new(key, format!("{cause}; {plural} open to it: {names}")))
}

/// Makes the pod protected, preemptible or exclusive, as the policies and its own keys ask, and gives it its
/// minimum runtime.
fn set_traits(draft: &mut Draft, policies: &Selected) {
    let first_that = |asks: fn(&PodRules) -> bool| {
        policies.iter().find(|(_, rules)| asks(rules)).map(|(policy, _)| &policy.name)
    };
    if first_that(|rules| rules.traits.protected).is_some() {
        draft.pod_mut().traits.protected = true;
    } else if !draft.user_keys.preemptible
        && let Some(policy) = first_that(|rules| rules.traits.preemptible)
    {
        draft.pod_mut().traits.preemptible = true;
        draft.note(format!("made the pod preemptible (GresPolicy {policy})"));
    }
    if let Some(min_runtime) = policies.iter().find_map(|(_, rules)| rules.min_runtime) {
        draft.pod_mut().traits.min_runtime = min_runtime;
    }
    if draft.user_keys.exclusive {
        draft.pod_mut().traits.exclusive = true;
    } else if let Some(policy) = first_that(|rules| rules.traits.exclusive) {
        draft.pod_mut().traits.exclusive = true;
        draft.note(format!("made the pod exclusive (GresPolicy {policy})"));
    }
}
