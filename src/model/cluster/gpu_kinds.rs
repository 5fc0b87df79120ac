//! Which GPUs and other resources there are, on the nodes and in the policies' templates.

use std::collections::BTreeSet;

use super::Cluster;
use crate::api::keys;
use crate::model::gpu::Gpu;
use crate::model::node_info::NodeInfo;
use crate::parse::{Name, listed};

impl Cluster {
    /// The nodes that an autoscaler can add, each as an empty node with no name.
    pub fn templates(&self) -> impl Iterator<Item = &NodeInfo> {
        self.templates.iter()
    }

    pub fn nodes_and_templates(&self) -> impl Iterator<Item = &NodeInfo> {
        self.node_infos().chain(self.templates())
    }

    /// Each kind of GPU, and how many nodes have it. A template's GPU is listed with 0 nodes, so a kind may be
    /// listed twice.
    pub fn gpus(&self) -> impl Iterator<Item = (&Gpu, usize)> {
        let in_templates = self.templates().flat_map(|template| &template.node.gpus).map(|gpu| (gpu, 0));
        self.gpus.iter().map(|(gpu, nodes)| (gpu, *nodes)).chain(in_templates)
    }

    /// Whether a node or a template has a GPU. If not, we cannot tell which GPU pods could ever run.
    pub fn knows_gpus(&self) -> bool {
        self.gpus().next().is_some()
    }

    /// What `gpu:TYPE` can match, listed for a message, with a hint if some GPUs have no type.
    pub fn gpu_types(&self) -> String {
        let on_nodes: BTreeSet<_> = self.gpus.keys().filter_map(|gpu| gpu.kind.as_ref()).collect();
        let all: BTreeSet<_> = self.gpus().filter_map(|(gpu, _)| gpu.kind.as_ref()).collect();
        let shown = |kind| {
            if on_nodes.contains(kind) { format!("{kind}") } else { format!("{kind} (only in a template)") }
        };
        let types = listed(all.into_iter().map(shown));
        if self.gpus().all(|(gpu, _)| gpu.kind.is_some()) {
            return types;
        }
        format!("{types}; some GPU nodes have no type, which the label {} would give them", keys::GPU_TYPE)
    }

    /// The values of a label on the nodes and templates that have this type of GPU, or with `None` any whole
    /// GPU. It knows only the labels that name a product, or say how a pool slices its cards.
    pub fn label_values<'a>(&'a self, key: &str, kind: Option<&str>) -> Vec<&'a str> {
        let on_nodes = self.gpu_labels.keys().filter(|label| label.key == key && label.gpu.answers_to(kind));
        let templates = self.templates().map(|template| &template.node);
        let of_type = templates.filter(|node| node.gpus.iter().any(|gpu| gpu.answers_to(kind)));
        on_nodes
            .map(|label| label.value.as_str())
            .chain(of_type.filter_map(|node| node.labels.get(key)))
            .collect()
    }

    /// A resource's name in the letter case that nodes use, if any node or template has the resource.
    pub fn resource_named(&self, name: &str) -> Option<&Name> {
        let in_templates = self
            .templates()
            .flat_map(|template| template.node.installed.extended())
            .map(|(resource, _)| resource);
        self.resources.keys().chain(in_templates).find(|resource| resource.eq_ignore_ascii_case(name))
    }
}
