//! The network of a day, and what its gangs and reservations ask of it.

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::script::Step;
use serde_json::json;

use super::{Day, Feature};

impl Day {
    /// Every node has the label `rack`, for pods to select. Only with the feature is that a level, and then a node
    /// may lack it.
    pub(super) fn in_rack(&mut self, node: Object, index: usize) -> Object {
        if !self.has(Feature::Topology) {
            return node.label("rack", ["east", "west"][index % 2]);
        }
        if index > 2 && self.one_in(6) {
            return node;
        }
        let rack =
            if index < 2 { ["east", "west"][index] } else { self.pick(&["east", "east", "west", "north"]) };
        let block = if rack == "north" { "far" } else { "near" };
        node.label("rack", rack).label("nvidia.com/gpu.clique", rack).label("block", block)
    }

    /// Without this policy, the level `rack` is found from the cliques.
    pub(super) fn draw_levels(&mut self) {
        if self.uses(Feature::Topology, 2) {
            let levels = ["block", "rack"].map(|name| json!({"name": name, "label": name}));
            self.at(0, Step::apply(build::policy("network", json!({"nodes": {"topology": levels}}))));
        }
    }

    /// Most gangs of a day with a topology ask to stay together, in one way or another.
    pub(super) fn tied(&mut self, pod: Object, gang: &str, size: usize) -> Object {
        if !self.has(Feature::Topology) {
            return pod;
        }
        match self.random.u8(..8) {
            0..=2 => pod.key(keys::TOPOLOGY, "rack"),
            3 => pod.key(keys::TOPOLOGY, self.pick(&["rack@10m", "rack@2h"])),
            4 if size == 4 => pod.key(keys::SEGMENT, "2"),
            5 => with_affinity_to_its_like(pod, gang, "rack"),
            _ => pod,
        }
    }
}

/// All the pods of this gang share one value of the node label `key`.
pub fn with_affinity_to_its_like(pod: Object, gang: &str, key: &str) -> Object {
    let term = json!({"labelSelector": {"matchLabels": {"job": gang}}, "topologyKey": key});
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
    pod.label("job", gang).spec(json!({"affinity": {"podAffinity": affinity}}))
}
