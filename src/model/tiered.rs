//! A TieredResource.

use kube::ResourceExt;

use super::gpu;
use super::gres::{gres_name, resource_name, word};
use super::labels::LabelSelector;
use super::node::Node;
use crate::api::{TieredResource, keys};
use crate::parse::{At, Invalid, Name, is_same_name, keyword, quantity, quoted};

/// The most combinations of tiers that are tried for one pod. Each may cost a look at every node.
pub const MAX_COMBINATIONS: usize = 256;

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
        let picks = [("AtCreation", Pick::AtCreation), ("AtPlacement", Pick::AtPlacement)];
        let unit = spec.unit.as_ref().map_or("1Gi".into(), |unit| unit.text());
        let mut tiered = Self {
            name: gres_name(&object.name_any()).at("metadata.name")?,
            pick: spec
                .pick
                .as_deref()
                .map_or(Ok(Pick::AtCreation), |pick| keyword(pick, &picks))
                .at("spec.pick")?,
            tiers: Vec::new(),
            mount_path: spec.mount_path.as_deref().map(|path| path.trim().to_owned()),
            unit: quantity::parse(&unit, 0).map_err(|fault| fault.describe(&unit)).at("spec.unit")?.value,
        };
        for (index, tier) in spec.tiers.iter().enumerate() {
            let field = |name: &str| format!("spec.tiers[{index}].{name}");
            let tier = Tier {
                name: word(&tier.name).at(field("name"))?,
                resource: resource_name(&tier.resource).at(field("resource"))?,
                nodes: LabelSelector::parse(tier.node_selector.as_ref(), &field("nodeSelector"))?,
                storage_class: tier
                    .storage_class_name
                    .as_deref()
                    .map(word)
                    .transpose()
                    .at(field("storageClassName"))?,
            };
            if tiered.tiers.iter().any(|earlier| earlier.name == tier.name) {
                return Err(Invalid::new(field("name"), format!("two tiers are named {}", tier.name)));
            }
            if tiered.tiers.iter().any(|earlier| {
                earlier.resource == tier.resource && (earlier.nodes == tier.nodes || earlier.nodes.is_empty())
            }) {
                let cause =
                    "an earlier tier has the same resource on the same nodes; give each a nodeSelector";
                return Err(Invalid::new(field("resource"), cause));
            }
            tiered.tiers.push(tier);
        }
        tiered.check(spec.unit.is_some()).map(|()| tiered)
    }

    fn check(&self, has_unit: bool) -> Result<(), Invalid> {
        let has_volumes = self.tiers.iter().any(|tier| tier.storage_class.is_some());
        let refuse = |field: &str, cause: &str| Err(Invalid::new(format_args!("spec.{field}"), cause));
        let is_mount_path =
            |path: &str| path.starts_with('/') && !path.trim_matches('/').is_empty() && !path.contains(':');
        match (&self.mount_path, self.pick) {
            (_, Pick::AtPlacement) if has_volumes => refuse(
                "pick",
                "AtPlacement cannot give volumes, as a pod's volumes are fixed when it is created",
            ),
            (_, Pick::AtPlacement)
                if self.shared_resource().is_none()
                    && self.tiers.iter().any(|tier| gpu::is_gpu(&tier.resource)) =>
            {
                refuse(
                    "pick",
                    "AtPlacement cannot choose between device plugins, as a pod's requests are fixed when it is created",
                )
            }
            (None, _) if has_volumes => refuse("mountPath", "is needed, since a tier has a storageClassName"),
            (Some(_), _) if !has_volumes => refuse("mountPath", "needs a tier with a storageClassName"),
            (Some(path), _) if !is_mount_path(path) => {
                refuse("mountPath", &format!("{} is not an absolute path below /", quoted(path)))
            }
            _ if has_unit && has_volumes && self.unit < 1 << 10 => {
                refuse("unit", "is less than 1Ki; give a suffix, as in 1Gi")
            }
            _ => Ok(()),
        }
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
    lists.fold(vec![vec![]], |so_far, list| {
        so_far
            .iter()
            .flat_map(|head| list.iter().map(|item| [&head[..], &[*item]].concat()))
            .take(MAX_COMBINATIONS)
            .collect()
    })
}
