//! What a TieredResource's status says.

use super::condition::ConditionValue;
use crate::api::tiered::TierUse;
use crate::model::cluster::Cluster;
use crate::model::tiered::Tiered;
use crate::parse::listed;

/// How full each tier is, and whether every tier is on some node.
pub fn tiered_status(cluster: &Cluster, tiered: &Tiered) -> (Vec<TierUse>, ConditionValue) {
    let mut tiers = Vec::new();
    let mut absent = Vec::new();
    for tier in &tiered.tiers {
        let mut capacity = 0i128;
        let mut used = 0i128;
        for node_info in cluster.node_infos() {
            if tiered.tier_on(&tier.resource, &node_info.node) != Some(tier) {
                continue;
            }
            capacity += i128::from(tier.capacity(&node_info.node));
            used += i128::from(node_info.used().get(&tier.resource));
        }
        if capacity == 0 && !cluster.templates().any(|template| tier.capacity(&template.node) > 0) {
            absent.push(format!("{} ({})", tier.name, tier.resource));
        }
        tiers.push(TierUse {
            name: tier.name.to_string(),
            capacity: capacity.to_string(),
            used: used.to_string(),
        });
    }
    if absent.is_empty() {
        let fill = tiers.iter().map(|tier| format!("{} {}/{}", tier.name, tier.used, tier.capacity));
        let value = ConditionValue::yes("AllTiersFound", listed(fill));
        return (tiers, value);
    }
    (tiers, ConditionValue::no("TierOnNoNode", format!("no node has tier {}", listed(absent))))
}
