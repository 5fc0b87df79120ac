//! The levels of the network, and the labels that give a node's domain at each.

use std::sync::{Arc, LazyLock};

use crate::api::policy::{MAX_LEVELS, TopologyLevel};
use crate::model::labels::check_label;
use crate::parse::{At, Invalid, Name, Parsed, is_word, quoted};

/// Every node of a cloud has this label, whatever its network is like.
pub const CLOUD_ZONE: &str = "topology.kubernetes.io/zone";

/// The levels that hold if no policy has any, widest first. At each level, the first label that a node has counts.
const WELL_KNOWN: [(&str, &[&str]); 3] = [
    (
        "zone",
        &[
            "topology.k8s.aws/network-node-layer-1",
            "oci.oraclecloud.com/rdma.hpc_island_id",
            "fabric.topograph.run/tier-2",
            "network.topology.nvidia.com/core",
            CLOUD_ZONE,
        ],
    ),
    (
        "block",
        &[
            "cloud.google.com/gce-topology-block",
            "topology.k8s.aws/network-node-layer-2",
            "oci.oraclecloud.com/rdma.network_block_id",
            "oci.oraclecloud.com/host.network_block_id",
            "fabric.topograph.run/tier-1",
            "network.topology.nvidia.com/spine",
        ],
    ),
    (
        "rack",
        &[
            // NVLink domains come first, since a job that needs one does not run across two.
            "nvidia.com/gpu.clique",
            "ds.coreweave.com/nvlink.domain",
            "topology.k8s.aws/ultraserver-id",
            "accelerator.topograph.run/domain",
            "network.topology.nvidia.com/accelerator",
            "cloud.google.com/gce-topology-subblock",
            "topology.k8s.aws/network-node-layer-3",
            "oci.oraclecloud.com/rdma.local_block_id",
            "oci.oraclecloud.com/host.rack_id",
            "fabric.topograph.run/tier-0",
            "network.topology.nvidia.com/leaf",
        ],
    ),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Level {
    pub name: Name,
    /// The first of these labels that a node has names its domain.
    pub labels: Vec<Name>,
}

/// Widest first. Elsewhere a level is known by its *depth*, which is its index here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Levels(Arc<[Level]>);

impl Default for Levels {
    fn default() -> Self {
        static LEVELS: LazyLock<Levels> = LazyLock::new(|| {
            let level = |(name, labels): (&str, &[&str])| Level {
                name: name.into(),
                labels: labels.iter().copied().map(Name::from).collect(),
            };
            Levels(WELL_KNOWN.map(level).into())
        });
        LEVELS.clone()
    }
}

impl Levels {
    /// Reads a policy's `nodes.topology`. `None` if that is empty.
    pub fn parse(specs: &[TopologyLevel]) -> Result<Option<Self>, Invalid> {
        if specs.len() > MAX_LEVELS {
            return Err(Invalid::new("spec.nodes.topology", format!("has more than {MAX_LEVELS} levels")));
        }
        let mut levels = Vec::<Level>::new();
        for (index, spec) in specs.iter().enumerate() {
            let field = |name: &str| format!("spec.nodes.topology[{index}].{name}");
            let name = level_name(&spec.name).at(field("name"))?;
            let label = Name::from(spec.label.trim());
            check_label(&label, "").at(field("label"))?;
            if levels.iter().any(|wider| wider.name == name) {
                return Err(Invalid::new(field("name"), format!("there is a level {name} already")));
            }
            if let Some(wider) = levels.iter().find(|wider| wider.labels.contains(&label)) {
                return Err(Invalid::new(field("label"), format!("level {} has it already", wider.name)));
            }
            levels.push(Level { name, labels: vec![label] });
        }
        Ok(if levels.is_empty() { None } else { Some(Self(levels.into())) })
    }

    pub fn all(&self) -> &[Level] {
        &self.0
    }

    pub fn depth_of(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|level| level.name == name)
    }

    pub fn has_label(&self, key: &str) -> bool {
        self.0.iter().flat_map(|level| &level.labels).any(|label| label == key)
    }
}

/// A level's name, in lower case.
pub fn level_name(text: &str) -> Parsed<Name> {
    let name = text.trim().to_ascii_lowercase();
    if name.len() > 63 || !is_word(&name, "-_") {
        return Err(format!("{} is not the name of a level, such as rack", quoted(text)));
    }
    Ok(name.into())
}
