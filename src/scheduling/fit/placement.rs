//! How a pod would run on a node, and the annotations that record this on the pod.

use std::sync::Arc;

use crate::api::{booking, keys};
use crate::model::cluster::Cluster;
use crate::model::pod::claims::{Basis, Claimed};
use crate::model::pod::pairs::show_pairs;
use crate::model::pod::{Charge, Pod};
use crate::model::tres_list::show_tres;
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};
use crate::quota::rate;

#[derive(Clone, Debug)]
pub struct Placement {
    /// The pod, with the tiers that it would get.
    pub pod: Arc<Pod>,
    /// The reservation that it would run in.
    pub inside: Option<Name>,
    /// 0 for the best choice of tiers.
    pub tier_rank: usize,
    /// The answer depends on other assumed pods, and only a settled leader knows all of those.
    pub is_contested: bool,
}

impl Placement {
    /// The pod as it will be once it is bound.
    pub fn on(&self, cluster: &Cluster, node: &Name, now: Time) -> Pod {
        Pod {
            node: Some(node.clone()),
            bound: Some(now),
            started: Some(now),
            is_approved: true,
            inside: self.inside.clone(),
            charge: self.charge(cluster).map(Arc::new),
            ..Pod::clone(&self.pod)
        }
    }

    fn charge(&self, cluster: &Cluster) -> Option<Charge> {
        let policies = cluster.policies_for(&self.pod).filter(|(_, rules)| rules.limits.is_some());
        let policies: Vec<_> = policies.map(|(policy, _)| policy.name.clone()).collect();
        if policies.is_empty() {
            return None;
        }
        // No budget was checked for a pod in a GpuBooking, and the pod may outlive the GpuBooking.
        let is_in_booking = self.inside.as_deref().is_some_and(booking::is_key);
        let funded_for = if is_in_booking { NEVER } else { self.pod.limit };
        Some(Charge { policies, funded_for })
    }

    /// The annotations for the binding. A pod that no rule applies to gets none, since they would only repeat
    /// its requests.
    pub fn binding_annotations(&self, cluster: &Cluster, node: &str) -> Vec<(String, String)> {
        let pod = &self.pod;
        let annotations = self.annotations(cluster, node);
        let is_under_a_rule = annotations.len() > 1
            || self.is_contested
            || pod.constraints().ours
            || cluster.catalog.asks_for_gres(&pod.amounts);
        if pod.governed && is_under_a_rule { annotations } else { Vec::new() }
    }

    /// What the pod is given and charged for, and where it runs.
    pub fn annotations(&self, cluster: &Cluster, node: &str) -> Vec<(String, String)> {
        let node = cluster.node_info(node).map(|node_info| node_info.node.clone()).unwrap_or_default();
        let pod = &self.pod;
        let constraints = pod.constraints();
        let held = rate::as_shown(cluster, pod, &node);
        let mut annotations =
            vec![(keys::ALLOC_TRES.into(), show_tres(held.iter().map(|(tres, amount)| (tres, *amount))))];
        if let Some((namespace, name)) = self.inside.as_deref().map(booking::split) {
            annotations.push((keys::IN_RESERVATION.into(), name.into()));
            if namespace.is_some() {
                annotations.push((keys::IN_BOOKING.into(), name.into()));
            }
        }
        for tier in &constraints.tiers {
            let was_chosen_at_placement =
                constraints.wants.iter().any(|(wanted, _)| wanted.name == tier.name);
            if was_chosen_at_placement && let Some(kind) = &tier.kind {
                annotations.push((format!("{}{}", keys::TIER, tier.name), kind.to_string()));
            }
        }
        if !constraints.beyond_requests.is_empty() {
            annotations.push((keys::HOLDS.into(), show_pairs(constraints.beyond_requests.iter())));
        }
        if let Some(claims) = pod.claims.as_ref().filter(|claims| claims.basis != Basis::Requests)
            && claims.claimed != Claimed::default()
        {
            annotations.push((keys::CLAIMED.into(), serde_json::json!(claims.claimed).to_string()));
        }
        if let Some(Charge { policies, funded_for }) = self.charge(cluster) {
            annotations.push((keys::CHARGED_TO.into(), policies.join(",")));
            if funded_for != NEVER {
                annotations.push((keys::FUNDED_FOR.into(), funded_for.to_string()));
            }
        }
        annotations
    }
}
