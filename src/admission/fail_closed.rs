//! Works out which pods must not be created while the operator is down, beyond those that the chart can
//! select by itself. They are the pods that a GresPolicy could change or limit, and those that ask for a GRES
//! or a tier that our custom resources define, or for a GPU by a name that a DeviceClass gives it.
//!
//! We publish this in a ConfigMap. The chart's fail-closed policy, a ValidatingAdmissionPolicy, reads it and
//! refuses any such pod that lacks the label `admission.gres.dev/via`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::model::cluster::Cluster;
use crate::model::gpu;
use crate::model::labels::LabelSelector;
use crate::model::pod::Pod;
use crate::model::policy::Policy;
use crate::model::policy::pods::PodRules;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::parse::tres::BILLING;
use crate::parse::{Name, digest};

/// This is enough to list some 8,000 waiting pods, the oldest first. More would not leave room for the rules
/// in a ConfigMap.
const MAX_WAITING_BYTES: usize = 300_000;

/// After a change, it may take this long until we have published it and every API server has read it.
const TAKES_EFFECT: Seconds = 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Rule {
    namespace_selector: LabelSelector,
    selector: LabelSelector,
}

/// The pods that the fail-closed policy refuses unless they have our label.
#[derive(Clone, Debug, Default, PartialEq)]
struct Scope {
    /// By the namespace that their policy names. The key is `None` if it names none.
    rules: HashMap<Option<Name>, HashSet<Rule>>,
    resources: BTreeSet<Name>,
}

/// Whether the policy could affect a pod that has no GPU. A limit on GPUs alone does not count, since a pod
/// with a GPU fails closed anyway.
fn bears_on_any_pod(policy: &Policy) -> bool {
    let Some(rules) = policy.pods.as_ref().filter(|rules| !rules.opt_in || rules.is_default) else {
        return false;
    };
    let limits_any = rules.limits.as_ref().is_some_and(|limits| {
        limits.max_wall != NEVER
            || limits.limited().any(|tres| tres.is_resource() || tres.is_pods() || tres.name == BILLING)
    });
    policy.nodes.is_some()
        || !rules.minimum.is_empty()
        || rules.default_time.is_some()
        || rules.traits.exclusive
        || limits_any
}

impl Scope {
    fn of<'a>(cluster: &'a Cluster) -> Self {
        let policies =
            cluster.policies().filter(|policy| bears_on_any_pod(policy)).flat_map(|policy| &policy.pods);
        // A pod that names no policy can be within only a default one.
        let selecting = |rules: &'a PodRules| {
            if rules.within.is_empty() {
                return vec![rules];
            }
            let within = rules.within.iter().filter_map(|name| cluster.policy(name)?.pods.as_ref());
            within.filter(|rules| rules.is_default).collect()
        };
        let mut by_namespace = HashMap::<_, HashSet<_>>::new();
        for rules in policies.flat_map(selecting) {
            let rule = Rule {
                namespace_selector: rules.namespace_selector.clone(),
                selector: rules.selector.clone(),
            };
            let namespaces = match &rules.namespaces {
                Some(names) => names.iter().cloned().map(Some).collect(),
                None => vec![None],
            };
            for namespace in namespaces {
                by_namespace.entry(namespace).or_default().insert(rule.clone());
            }
        }
        let tiers =
            cluster.catalog.tiered.values().flat_map(|tiered| &tiered.tiers).map(|tier| &tier.resource);
        let resources = cluster
            .catalog
            .gres
            .values()
            .map(|gres| &gres.resource)
            .chain(tiers)
            .chain(cluster.dra.gpu_resources())
            .filter(|resource| !gpu::is_gpu(resource));
        Self { rules: by_namespace, resources: resources.cloned().collect() }
    }

    fn includes(&self, other: &Self) -> bool {
        let has_all = |(namespace, rules): (&Option<Name>, &HashSet<Rule>)| {
            self.rules.get(namespace).is_some_and(|own| rules.is_subset(own))
        };
        other.resources.is_subset(&self.resources) && other.rules.iter().all(has_all)
    }

    fn stops(&self, cluster: &Cluster, pod: &Pod) -> bool {
        let labels = cluster.namespaces.get(&pod.namespace);
        let selects = |rule: &Rule| {
            labels.is_none_or(|labels| rule.namespace_selector.matches(labels))
                && rule.selector.matches(&pod.labels)
        };
        let keys = [Some(pod.namespace.clone()), None];
        pod.requests().extended().any(|(resource, _)| self.resources.contains(resource))
            || keys.iter().filter_map(|key| self.rules.get(key)).flatten().any(selects)
    }

    fn to_data(&self) -> BTreeMap<String, String> {
        let mut lists = BTreeMap::<String, BTreeSet<String>>::new();
        let text =
            |rule: &Rule| format!("{}#{}", rule.namespace_selector.to_terms(), rule.selector.to_terms());
        for (namespace, rules) in &self.rules {
            let key = namespace.as_ref().map_or("any".into(), |name| format!("in.{name}"));
            lists.insert(key, rules.iter().map(text).collect());
        }
        if !self.resources.is_empty() {
            lists.insert("resources".into(), self.resources.iter().map(Name::to_string).collect());
        }
        lists.into_iter().map(|(key, list)| (key, Vec::from_iter(list).join(";"))).collect()
    }
}

#[derive(Debug, Default)]
pub struct FailClosed {
    scope: Scope,
    /// Earlier scopes, each with the time until which an API server may still be enforcing it.
    earlier: Vec<(Scope, Time)>,
    /// Counts the updates of `scope`.
    revision: u64,
}

impl FailClosed {
    /// Call after a policy, a TieredResource or a DeviceClass has changed.
    pub fn update(&mut self, cluster: &Cluster, now: Time) {
        let scope = Scope::of(cluster);
        if scope != self.scope {
            self.revision += 1;
        }
        self.earlier.retain(|(old, until)| *until > now && !scope.includes(old));
        let old = std::mem::replace(&mut self.scope, scope);
        if !self.scope.includes(&old) {
            self.earlier.push((old, now + TAKES_EFFECT));
        }
    }

    /// Whether the API server may refuse this pod unless we label it.
    pub fn covers(&self, cluster: &Cluster, pod: &Pod, now: Time) -> bool {
        self.scope.stops(cluster, pod)
            || self.earlier.iter().any(|(scope, until)| *until > now && scope.stops(cluster, pod))
    }

    /// The data of the ConfigMap that the chart's `fail-closed-policy.yaml` reads. It also names the pods
    /// that ask for a GRES and are `waiting` for another scheduler, whose bindings would otherwise pass
    /// unchecked while we are down.
    pub fn to_data<'a>(
        &self,
        cluster: &Cluster,
        waiting: impl Iterator<Item = &'a Pod>,
    ) -> BTreeMap<String, String> {
        let mut data = self.scope.to_data();
        data.extend(waiting_data(cluster, waiting));
        data
    }

    /// A number that changes when [`Self::to_data`] does. Its cost does not depend on the policies.
    pub fn version<'a>(&self, cluster: &Cluster, waiting: impl Iterator<Item = &'a Pod>) -> u64 {
        digest((self.revision, waiting_data(cluster, waiting)))
    }
}

fn waiting_data<'a>(cluster: &Cluster, waiting: impl Iterator<Item = &'a Pod>) -> BTreeMap<String, String> {
    let waiting = waiting.filter(|pod| cluster.asks_for_gres(pod));
    let pods: BTreeSet<_> = waiting.map(|pod| (pod.created, &pod.namespace, &pod.name, &pod.uid)).collect();
    let mut data = BTreeMap::<String, String>::new();
    let mut bytes = 0;
    for (_, namespace, name, uid) in pods {
        let entry = format!("{name}/{};", uid.get(..8).unwrap_or(uid));
        bytes += entry.len();
        if bytes > MAX_WAITING_BYTES {
            break;
        }
        data.entry(format!("waiting.{namespace}")).or_insert(";".into()).push_str(&entry);
    }
    data
}
