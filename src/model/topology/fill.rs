//! How much of each domain is in use. The sums are kept up to date as nodes change, so that placing a pod takes no look
//! at a domain's other nodes.

use foldhash::HashMap;

use super::location::{DomainId, Location};
use crate::api::policy::MAX_LEVELS;

/// Counts of nodes. Only nodes with GPUs are `occupied` or `whole`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fill {
    pub nodes: i32,
    /// The nodes that have a governed pod.
    pub occupied: i32,
    /// The nodes that are up, and have all their GPUs free.
    pub whole: i32,
}

#[derive(Clone, Debug, Default)]
pub struct Fills {
    by_domain: HashMap<DomainId, Fill>,
    /// By depth, how many nodes have a domain.
    nodes_by_depth: [i32; MAX_LEVELS],
    /// How many nodes are in domains into which lone pods are packed.
    nodes_to_pack: i32,
}

impl Fills {
    pub fn of(&self, domain: DomainId) -> Fill {
        self.by_domain.get(&domain).copied().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.by_domain.is_empty()
    }

    pub fn has_nodes_at(&self, depth: usize) -> bool {
        self.nodes_by_depth[depth] > 0
    }

    pub fn has_nodes_to_pack(&self) -> bool {
        self.nodes_to_pack > 0
    }

    /// Counts one node in each of its domains, or with a `sign` of -1 takes it off.
    pub fn add(&mut self, location: &Location, node: Fill, sign: i32) {
        if location.packs_lone_pods() {
            self.nodes_to_pack += sign * node.nodes;
        }
        for depth in 0..MAX_LEVELS {
            let Some(id) = location.id_at(depth) else { continue };
            self.nodes_by_depth[depth] += sign * node.nodes;
            let sum = self.by_domain.entry(id).or_default();
            sum.nodes += sign * node.nodes;
            sum.occupied += sign * node.occupied;
            sum.whole += sign * node.whole;
            if sum.nodes == 0 {
                self.by_domain.remove(&id);
            }
        }
    }
}
