//! A TieredResource: one name that a pod asks for, and the tiers that can serve it, best first.

use kube::ResourceExt;

use super::gpu;
use super::gres::{gres_name, resource_name, word};
use super::labels::LabelSelector;
use super::node::Node;
use crate::api::{TieredResource, keys, tiered as api};
use crate::parse::{At, Invalid, Name, is_same_name, keyword, quantity, quoted};

/// The most combinations of tiers that are tried for one pod. Each may cost a look at every node.
pub const MAX_COMBINATIONS: usize = 256;

/// When a pod's tier is picked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    AtCreation,
    AtPlacement,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tier {
    pub name: Name,
    pub resource: Name,
    pub nodes: LabelSelector,
    pub storage_class: Option<Name>,
}

impl Tier {
    /// Reads the tier at this index of `spec.tiers`, which must differ from the `earlier` ones.
    fn parse(spec: &api::Tier, index: usize, earlier: &[Self]) -> Result<Self, Invalid> {
        let field = |name: &str| format!("spec.tiers[{index}].{name}");
        let storage_class = spec.storage_class_name.as_deref();
        let tier = Self {
            name: word(&spec.name).at(field("name"))?,
            resource: resource_name(&spec.resource).at(field("resource"))?,
            nodes: LabelSelector::parse(spec.node_selector.as_ref(), &field("nodeSelector"))?,
            storage_class: storage_class.map(word).transpose().at(field("storageClassName"))?,
        };
        if earlier.iter().any(|earlier| earlier.name == tier.name) {
            return Err(Invalid::new(field("name"), format!("two tiers are named {}", tier.name)));
        }
        if earlier.iter().any(|earlier| earlier.hides(&tier)) {
            let cause = "an earlier tier has the same resource on the same nodes; give each a nodeSelector";
            return Err(Invalid::new(field("resource"), cause));
        }
        Ok(tier)
    }

    /// Whether this tier leaves a later one no node.
    fn hides(&self, later: &Self) -> bool {
        self.resource == later.resource && (self.nodes == later.nodes || self.nodes.is_empty())
    }

    pub fn capacity(&self, node: &Node) -> i64 {
        let capacity = node.installed.get(&self.resource);
        if capacity > 0 && self.nodes.matches(&node.labels) { capacity } else { 0 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tiered {
    pub name: Name,
    pub pick: Pick,
    /// Best first.
    pub tiers: Vec<Tier>,
    pub mount_path: Option<String>,
    /// The size of the pod's volume, in bytes, for each unit that it requests.
    pub unit: i64,
}

impl Tiered {
    pub fn parse(object: &TieredResource) -> Result<Self, Invalid> {
        let spec = &object.spec;
        let name = gres_name(&object.name_any()).at("metadata.name")?;
        let picks = [("AtCreation", Pick::AtCreation), ("AtPlacement", Pick::AtPlacement)];
        let pick = match &spec.pick {
            Some(text) => keyword(text, &picks).at("spec.pick")?,
            None => Pick::AtCreation,
        };
        let unit = spec.unit.as_ref().map_or("1Gi".into(), |unit| unit.text());
        let unit = quantity::parse(&unit, 0).map_err(|fault| fault.describe(&unit)).at("spec.unit")?.value;
        let mut tiers = Vec::new();
        for (index, tier) in spec.tiers.iter().enumerate() {
            let tier = Tier::parse(tier, index, &tiers)?;
            tiers.push(tier);
        }
        let mount_path = spec.mount_path.as_deref().map(|path| path.trim().to_owned());
        let tiered = Self { name, pick, tiers, mount_path, unit };
        tiered.check_pick()?;
        tiered.check_volumes()?;
        Ok(tiered)
    }

    fn has_volumes(&self) -> bool {
        self.tiers.iter().any(|tier| tier.storage_class.is_some())
    }

    fn check_pick(&self) -> Result<(), Invalid> {
        if self.pick == Pick::AtCreation {
            return Ok(());
        }
        if self.has_volumes() {
            let cause = "AtPlacement cannot give volumes, as a pod's volumes are fixed when it is created";
            return Err(Invalid::new("spec.pick", cause));
        }
        if self.shared_resource().is_none() && self.tiers.iter().any(|tier| gpu::is_gpu(&tier.resource)) {
            let cause = "AtPlacement cannot choose between device plugins, as a pod's requests are fixed when it is created";
            return Err(Invalid::new("spec.pick", cause));
        }
        Ok(())
    }

    fn check_volumes(&self) -> Result<(), Invalid> {
        let Some(path) = &self.mount_path else {
            if self.has_volumes() {
                return Err(Invalid::new("spec.mountPath", "is needed, since a tier has a storageClassName"));
            }
            return Ok(());
        };
        if !self.has_volumes() {
            return Err(Invalid::new("spec.mountPath", "needs a tier with a storageClassName"));
        }
        if !path.starts_with('/') || path.trim_matches('/').is_empty() || path.contains(':') {
            let cause = format!("{} is not an absolute path below /", quoted(path));
            return Err(Invalid::new("spec.mountPath", cause));
        }
        if self.unit < 1024 {
            return Err(Invalid::new("spec.unit", "is less than 1Ki; give a suffix, as in 1Gi"));
        }
        Ok(())
    }

    /// Whether this is the resource of any of its tiers.
    pub(super) fn has_resource(&self, resource: &str) -> bool {
        self.tiers.iter().any(|tier| tier.resource == resource)
    }

    /// The name of the resource that a pod requests: `gres.dev/NAME`.
    pub fn resource(&self) -> String {
        format!("{}{}", keys::PREFIX, self.name)
    }

    pub fn tier(&self, name: &str) -> Option<&Tier> {
        let exact = self.tiers.iter().find(|tier| tier.name == name);
        exact.or_else(|| self.tiers.iter().find(|tier| is_same_name(&tier.name, name)))
    }

    /// The tier that a resource belongs to on this node. If the selectors of several tiers match the node, it
    /// is the best of them.
    pub fn tier_on(&self, resource: &str, node: &Node) -> Option<&Tier> {
        self.tiers.iter().find(|tier| tier.resource == resource && tier.capacity(node) > 0)
    }

    /// The resource that all its tiers share, if they differ only in their nodes.
    pub fn shared_resource(&self) -> Option<&Name> {
        let (first, others) = self.tiers.split_first()?;
        others.iter().all(|tier| tier.resource == first.resource).then_some(&first.resource)
    }
}

/// The ways to pick one item from each list, in order of preference. There are at most [`MAX_COMBINATIONS`].
pub fn combinations<T: Copy>(lists: impl Iterator<Item = Vec<T>>) -> Vec<Vec<T>> {
    let mut combinations = vec![Vec::new()];
    for list in lists {
        let longer =
            combinations.iter().flat_map(|head| list.iter().map(|item| [&head[..], &[*item]].concat()));
        combinations = longer.take(MAX_COMBINATIONS).collect();
    }
    combinations
}
