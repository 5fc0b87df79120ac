//! What all policies together say about GRES, about the network's levels and about one node.

use std::collections::BTreeMap;

use super::Policy;
use super::nodes::{Definition, NodeRules, Size};
use crate::model::gres::Gres;
use crate::model::node::Node;
use crate::model::resource_list::ResourceList;
use crate::model::topology::levels::Levels;
use crate::parse::Name;

const DEFAULT_WEIGHT: i64 = 1;

/// Merges the GRES definitions of all policies. A flag that one of them sets applies everywhere.
pub fn definitions<'a>(by_rank: impl Iterator<Item = &'a Policy>) -> BTreeMap<Name, Gres> {
    let mut all = BTreeMap::<Name, Gres>::new();
    let node_rules = by_rank.filter_map(|policy| policy.nodes.as_ref());
    for Definition { name, gres, .. } in node_rules.flat_map(|rules| &rules.gres) {
        let merged = all.entry(name.clone()).or_insert_with(|| gres.clone());
        merged.explicit |= gres.explicit;
        merged.no_consume |= gres.no_consume;
        merged.type_label = merged.type_label.take().or_else(|| gres.type_label.clone());
    }
    all
}

/// The levels of the first policy that has any, or else the well-known levels.
pub fn levels<'a>(mut by_rank: impl Iterator<Item = &'a Policy>) -> Levels {
    by_rank.find_map(|policy| policy.levels().cloned()).unwrap_or_default()
}

/// How much of one resource is kept for pods with GPUs, and which policy says so.
#[derive(Clone, Debug, PartialEq)]
pub struct Headroom {
    pub resource: Name,
    pub amount: i64,
    pub policy: Name,
}

impl Headroom {
    /// So many `times` the `size`, but no more than the node has.
    fn new(policy: &Policy, node: &Node, resource: &Name, size: Size, times: i64) -> Self {
        let capacity = node.allocatable.get(resource);
        let amount = size.amount_of(capacity).saturating_mul(times).min(capacity);
        Self { resource: resource.clone(), amount, policy: policy.name.clone() }
    }
}

/// The combined effect of all policies on one node.
#[derive(Clone, Debug, PartialEq)]
pub struct EffectivePolicy {
    pub weight: i64,
    pub spreads: bool,
    pub headroom: Vec<Headroom>,
    /// The resources that we should advertise on the node.
    pub counts: ResourceList,
}

impl Default for EffectivePolicy {
    fn default() -> Self {
        Self { weight: DEFAULT_WEIGHT, spreads: false, headroom: Vec::new(), counts: ResourceList::default() }
    }
}

impl EffectivePolicy {
    pub fn of<'a>(node: &Node, by_rank: impl DoubleEndedIterator<Item = &'a Policy>) -> Self {
        let mut effective = Self::default();
        let cards = node.cards();
        // The policy of the highest rank comes last, so its values overwrite the others'.
        for policy in by_rank.rev().filter(|policy| policy.has_node(node)) {
            let Some(rules) = &policy.nodes else { continue };
            effective.overwrite_with(rules);
            for (resource, size) in &rules.per_gpu {
                effective.raise_headroom(Headroom::new(policy, node, resource, *size, cards));
            }
            // A node without GPUs keeps no headroom.
            if cards > 0 {
                for (resource, size) in &rules.per_node {
                    effective.raise_headroom(Headroom::new(policy, node, resource, *size, 1));
                }
            }
        }
        effective
    }

    fn overwrite_with(&mut self, rules: &NodeRules) {
        self.weight = rules.weight.unwrap_or(self.weight);
        self.spreads = rules.spread.unwrap_or(self.spreads);
        for definition in &rules.gres {
            if let Some(count) = definition.count {
                self.counts.set(&definition.gres.resource, count);
            }
        }
    }

    /// Keeps the largest headroom for each resource. Of two equal ones, the new one is kept.
    fn raise_headroom(&mut self, new: Headroom) {
        let has_more =
            self.headroom.iter().any(|old| old.resource == new.resource && old.amount > new.amount);
        if new.amount > 0 && !has_more {
            self.headroom.retain(|old| old.resource != new.resource);
            self.headroom.push(new);
        }
    }

    /// Whether the node has headroom or a weight other than the default. A scheduler that cannot see
    /// these settings would place pods badly.
    pub fn has_weight_or_headroom(&self) -> bool {
        self.weight != DEFAULT_WEIGHT || !self.headroom.is_empty()
    }
}
