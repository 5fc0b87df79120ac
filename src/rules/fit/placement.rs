//! How a pod would run on a node, and what it is told when it does.

use std::sync::Arc;

use crate::api::keys;
use crate::grammar::Name;
use crate::grammar::time::{NEVER, Time};
use crate::rules::Cluster;
use crate::rules::budget::rate;
use crate::rules::catalog::show_tres;
use crate::rules::pod::{Charge, Pod, show_pairs};

#[derive(Clone, Debug)]
pub struct Placement {
    /// With the tiers that it would get.
    pub pod: Arc<Pod>,
    pub inside: Option<Name>,
    /// 0 for the best choice of tiers.
    pub tier_rank: usize,
    /// The answer depends on claims, which only a settled leader knows all of.
    pub is_contested: bool,
}

impl Placement {
    /// The pod as it will be once it is bound.
    pub fn on(&self, cluster: &Cluster, node: &Name, now: Time) -> Pod {
        let (inside, charge) = (self.inside.clone(), self.charge(cluster).map(Arc::new));
        Pod {
            node: Some(node.clone()),
            bound: Some(now),
            started: Some(now),
            guarded: true,
            inside,
            charge,
            ..Pod::clone(&self.pod)
        }
    }

    fn charge(&self, cluster: &Cluster) -> Option<Charge> {
        let policies = cluster.policies_for(&self.pod).filter(|(_, rules)| rules.limits.is_some());
        let policies: Vec<_> = policies.map(|(policy, _)| policy.name.clone()).collect();
        (!policies.is_empty()).then_some(Charge { policies, funded_for: self.pod.limit })
    }

    pub fn annotations(&self, cluster: &Cluster, node: &str) -> Vec<(String, String)> {
        let node = cluster.site(node).map(|site| site.node.clone()).unwrap_or_default();
        let (pod, wishes) = (&self.pod, self.pod.wishes());
        // The billing of the highest policy that has weights of its own.
        let limits = cluster
            .policies_for(pod)
            .find_map(|(_, rules)| rules.limits.as_ref().filter(|limits| limits.has_weights()));
        let held = rate::of(cluster, pod, &node, limits);
        let mut annotations =
            vec![(keys::ALLOC_TRES.into(), show_tres(held.iter().map(|(tres, amount)| (tres, *amount))))];
        annotations.extend(self.inside.iter().map(|name| (keys::IN_RESERVATION.into(), name.to_string())));
        let chosen = wishes
            .tiers
            .iter()
            .filter(|tier| wishes.wants.iter().any(|(wanted, _)| wanted.name == tier.name));
        annotations.extend(chosen.filter_map(|tier| {
            Some((format!("{}{}", keys::TIER, tier.name), tier.kind.as_ref()?.to_string()))
        }));
        if !wishes.holds.is_empty() {
            annotations.push((keys::HOLDS.into(), show_pairs(wishes.holds.iter())));
        }
        if let Some(Charge { policies, funded_for }) = self.charge(cluster) {
            annotations.push((keys::CHARGED_TO.into(), policies.join(",")));
            annotations
                .extend((funded_for != NEVER).then(|| (keys::FUNDED_FOR.into(), funded_for.to_string())));
        }
        annotations
    }
}
