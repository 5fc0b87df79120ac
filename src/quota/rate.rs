//! A pod's rate, which is what it is charged for each second, and sums of rates.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::cluster::Cluster;
use crate::model::gpu;
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::model::policy::limits::Limits;
use crate::model::resource_list::{CPU, ResourceList};
use crate::parse::tres::{BILLING, PODS, Tres};

/// What a pod is charged for each second, by TRES. A type has the full name that its node gives it, such as
/// `gpu:nvidia-a100-sxm4-80gb`.
pub type Rate = BTreeMap<Tres, i64>;

/// The amounts that a pod pays for. An exclusive pod pays for all of its node's CPUs.
fn billed(pod: &Pod, node: &Node) -> ResourceList {
    let mut amounts = pod.amounts.clone();
    if pod.traits.exclusive {
        amounts.set(CPU, amounts.get(CPU).max(node.allocatable.get(CPU)));
    }
    amounts
}

/// The TRES that are recorded only for a policy that names them.
fn on_request(limits: &Limits) -> impl Iterator<Item = Tres> {
    let derived = [
        Tres::new(PODS, None),
        Tres::new("gpu", Some(gpu::ANY_WHOLE)),
        Tres::new("gpu", Some(gpu::ANY_SLICE)),
    ];
    let resources = limits.named().map(|(tres, _)| tres.clone()).filter(Tres::is_resource);
    resources.chain(derived.into_iter().filter(|tres| limits.names(tres)))
}

/// A pod's rate on this node. With `limits`, it also includes `billing`, and the TRES that are recorded on request.
pub fn of(cluster: &Cluster, pod: &Pod, node: &Node, limits: Option<&Limits>) -> Rate {
    let mut rate = cluster.catalog.name_amounts(&billed(pod, node), node);
    if let Some(limits) = limits {
        for tres in on_request(limits).chain([Tres::new(BILLING, None)]) {
            let amount = amount_of(cluster, limits, &tres, pod, Some(node));
            if amount > 0 {
                rate.insert(tres, amount);
            }
        }
    }
    rate
}

/// The rate that a pod's annotation shows. Its `billing` is by the policy of highest precedence that has weights.
pub fn as_shown(cluster: &Cluster, pod: &Pod, node: &Node) -> Rate {
    let weighted = cluster
        .policies_for(pod)
        .find_map(|(_, rules)| rules.limits.as_ref().filter(|limits| limits.has_weights()));
    of(cluster, pod, node, weighted)
}

/// The new rate of a pod that is already being charged at the rate `known`. Its devices keep the names and
/// types that they had, even if its node now reports others.
pub fn updated(cluster: &Cluster, pod: &Pod, node: &Node, limits: &Limits, known: &Rate) -> Rate {
    let fresh = of(cluster, pod, node, Some(limits));
    let mut rate = fresh.clone();
    // A policy may have begun to count whole cards or slices after the pod started. That new count is kept.
    let knows_whole_or_slice = known.keys().any(is_any_whole_or_slice);
    for Tres { name, .. } in known.keys().filter(|tres| tres.kind.is_some()) {
        rate.retain(|tres, _| tres.name != *name || (is_any_whole_or_slice(tres) && !knows_whole_or_slice));
        for (tres, amount) in known.iter().filter(|(tres, _)| tres.name == *name) {
            rate.insert(tres.clone(), *amount);
        }
    }
    if rate != fresh {
        let mut sums = Sums::default();
        sums.add(&rate, 1);
        let billing = limits.billing(|tres| sums.get(cluster, tres).min(i64::MAX.into()) as i64);
        rate.insert(Tres::new(BILLING, None), billing);
        rate.retain(|_, amount| *amount > 0);
    }
    rate
}

/// Whether the TRES stands for every whole card or for every slice, and not for one type.
fn is_any_whole_or_slice(tres: &Tres) -> bool {
    matches!(tres.kind.as_deref(), Some(gpu::ANY_WHOLE | gpu::ANY_SLICE))
}

/// How much of a TRES the pod uses on this node. With no node, it is the least that the pod would use on any.
pub fn amount_of(cluster: &Cluster, limits: &Limits, tres: &Tres, pod: &Pod, node: Option<&Node>) -> i64 {
    if tres.is_pods() {
        return 1;
    }
    if tres.name == BILLING {
        return limits.billing(|weighted| amount_of(cluster, limits, weighted, pod, node));
    }
    let Some(node) = node else { return least_on_any_node(cluster, tres, pod) };
    if tres.name == CPU && pod.traits.exclusive {
        return billed(pod, node).get(CPU);
    }
    cluster.catalog.count_on(tres, &pod.amounts, node)
}

fn least_on_any_node(cluster: &Cluster, tres: &Tres, pod: &Pod) -> i64 {
    let catalog = &cluster.catalog;
    if tres.kind.is_none() && catalog.tiered_named(&tres.name).is_none() {
        return catalog.count(&tres.name, &pod.amounts);
    }
    if tres.is_gpu() {
        let certain =
            pod.amounts.extended().filter(|(resource, _)| is_sure_to_get(cluster, pod, resource, tres));
        return certain.map(|(_, count)| count).fold(0, i64::saturating_add);
    }
    let tres = catalog.spelled(tres);
    let constraints = pod.constraints();
    let mut asked_for = constraints.needs.iter().map(|(need, _)| need).chain(&constraints.tiers);
    let is_certain =
        asked_for.any(|asked| asked.name == tres.name && (tres.kind.is_none() || asked.kind == tres.kind));
    if is_certain { catalog.count(&tres.name, &pod.amounts) } else { 0 }
}

/// Whether every GPU that the pod could get for its request of `resource` is of the type `tres`.
fn is_sure_to_get(cluster: &Cluster, pod: &Pod, resource: &str, tres: &Tres) -> bool {
    let gpu_needs = || pod.constraints().needs.iter().map(|(need, _)| need).filter(|need| need.is_gpu());
    if !cluster.knows_gpus() {
        return gpu::is_gpu(resource) && gpu_needs().any(|need| is_counted(cluster, tres, need));
    }
    let could_get = |gpu: &&gpu::Gpu| {
        gpu.resource == resource && gpu_needs().all(|need| gpu.answers_to(need.kind.as_deref()))
    };
    let mut possible = cluster.gpus().map(|(gpu, _)| gpu).filter(could_get).peekable();
    possible.peek().is_some() && possible.all(|gpu| gpu.answers_to(tres.kind.as_deref()))
}

/// Whether [`amount_of`] may be higher on some node than it is when no node is given.
pub fn depends_on_node(cluster: &Cluster, tres: &Tres, pod: &Pod) -> bool {
    let name = tres.name.as_str();
    if name == BILLING {
        return true;
    }
    if name == CPU {
        return pod.traits.exclusive;
    }
    // What a claim is given can depend on the node, and so can what an exclusive pod holds.
    if (tres.is_gpu() || gpu::is_gpu(name)) && (pod.claims.is_some() || pod.traits.exclusive) {
        return true;
    }
    let has_type_or_tiers = tres.kind.is_some() || cluster.catalog.tiered_named(name).is_some();
    has_type_or_tiers && cluster.catalog.count(name, &pod.amounts) > 0
}

/// Sums by TRES, either of amounts or of TRES-seconds. No sum is negative.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sums(pub BTreeMap<Tres, i128>);

impl Sums {
    pub fn add(&mut self, rate: &Rate, times: i128) {
        for (tres, amount) in rate {
            self.add_one(tres, i128::from(*amount).saturating_mul(times));
        }
    }

    /// Adds the other sums, or subtracts them if `sign` is -1.
    pub fn add_sums(&mut self, other: &Self, sign: i128) {
        for (tres, amount) in &other.0 {
            self.add_one(tres, sign * amount);
        }
    }

    pub fn add_one(&mut self, tres: &Tres, amount: i128) {
        if let Some(sum) = self.0.get_mut(tres) {
            *sum = sum.saturating_add(amount);
            if *sum <= 0 {
                self.0.remove(tres);
            }
        } else if amount > 0 {
            self.0.insert(tres.clone(), amount);
        }
    }

    /// The sum for a TRES as a limit names it. For example, `gpu:a100` adds up every recorded type of A100.
    pub fn get(&self, cluster: &Cluster, tres: &Tres) -> i128 {
        self.0
            .iter()
            .filter(|(recorded, _)| is_counted(cluster, tres, recorded))
            .fold(0, |sum, (_, amount)| sum.saturating_add(*amount))
    }
}

/// How much of a TRES, as a limit names it, is in this rate.
pub fn count_in(cluster: &Cluster, rate: &Rate, tres: &Tres) -> i128 {
    rate.iter()
        .filter(|(recorded, _)| is_counted(cluster, tres, recorded))
        .map(|(_, &amount)| i128::from(amount))
        .sum()
}

/// Whether usage that was `recorded` under one TRES counts against a limit on another. For example,
/// `gpu:nvidia-a100-sxm4-80gb` counts against `gpu:a100`. It does not count against `gpu`, because a rate has every GPU
/// under that name too.
pub fn is_counted(cluster: &Cluster, limited: &Tres, recorded: &Tres) -> bool {
    let catalog = &cluster.catalog;
    if catalog.defined_as(&limited.name) != recorded.name.as_str() {
        return false;
    }
    let (Some(limited_type), Some(recorded_type)) = (&limited.kind, &recorded.kind) else {
        return limited.kind == recorded.kind;
    };
    if let Some(tiered) = catalog.tiered_named(&limited.name) {
        let tier_name = tiered.tier(limited_type).map_or(limited_type, |tier| &tier.name);
        return tier_name == recorded_type;
    }
    if gpu::matching::type_matches(limited_type, recorded_type) {
        return true;
    }
    let matches_by_alias = |gpu: &gpu::Gpu| {
        gpu.alias.is_some()
            && !is_any_whole_or_slice(limited)
            && gpu.label().eq_ignore_ascii_case(recorded_type)
            && gpu.answers_to(Some(limited_type))
    };
    limited.is_gpu() && cluster.gpus().any(|(gpu, _)| matches_by_alias(gpu))
}
