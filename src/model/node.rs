//! What we keep of a Node.

use std::sync::Arc;

use super::dra::pools::{Cards, Pools, Served};
use super::gpu::labels::{product_keys, slicing_keys};
use super::gpu::{self, Gpu, Source};
use super::labels::Labels;
use super::resource_list::{ResourceList, is_extended};
use crate::api::keys;
use crate::api::objects::{NodeObject, Taint};
use crate::parse::{Name, is_same_name};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// Pods or holds name it, but the API server has no such node.
    #[default]
    Absent,
    NotReady,
    Cordoned,
    Up,
}

/// A label that tells one kind of GPU from another, as a node with such a GPU has it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuLabel {
    pub key: &'static str,
    pub value: Name,
    pub gpu: Gpu,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: Name,
    pub uid: Name,
    pub health: Health,
    pub labels: Labels,
    /// The topology labels that it has only just lost. It keeps its domains for now, but starts no gang that needs them.
    pub lost_topology_labels: Labels,
    /// The taints that keep pods off. Those with the effect `PreferNoSchedule` are left out.
    pub taints: Vec<Taint>,
    /// What pods can have now.
    pub allocatable: ResourceList,
    /// Like `allocatable`, but it includes unhealthy devices. All of a device plugin's devices are unhealthy
    /// while it restarts.
    pub installed: ResourceList,
    /// The kinds of GPU that are installed.
    pub gpus: Vec<Gpu>,
    /// Whether it has the annotation `gres.dev/booked`. We set that together with the annotations that stop
    /// autoscalers from removing the node.
    pub has_booked_annotation: bool,
    /// The resources that we advertise on it.
    pub advertised: Vec<Name>,
    pub dra_cards: Cards,
    /// The node as its own object shows it, if GPUs from ResourceSlices have been added to it.
    pub(super) without_dra: Option<Arc<Node>>,
}

impl Node {
    pub fn parse(object: &NodeObject) -> Self {
        let labels = Labels::new(object.metadata.labels.as_ref());
        let allocatable = ResourceList::parse(&object.status.allocatable);
        let installed = installed_on(object, &allocatable);
        let gpus = installed.iter().filter_map(|(resource, count)| Gpu::describe(resource, count, &labels));
        let taints = object.spec.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
        let annotation = |key: &str| object.metadata.annotations.as_ref()?.get(key);
        let advertised = annotation(keys::ADVERTISED).map_or("", String::as_str).split(',');
        Self {
            name: object.metadata.name.as_deref().unwrap_or_default().into(),
            uid: object.metadata.uid.as_deref().unwrap_or_default().into(),
            health: health_of(object),
            taints: taints.cloned().collect(),
            gpus: gpus.collect(),
            has_booked_annotation: annotation(keys::BOOKED).is_some(),
            advertised: advertised.filter(|resource| is_extended(resource)).map(Name::from).collect(),
            labels,
            lost_topology_labels: Labels::default(),
            allocatable,
            installed,
            dra_cards: Cards::default(),
            without_dra: None,
        }
    }

    /// Adds the GPUs that ResourceSlices publish for the node. Where a device plugin advertises the same
    /// resource, they are the same cards, so the larger count is taken.
    pub fn with_dra(self, pools: &Pools) -> Self {
        let (served, dra_cards) = pools.served_on(&self.name);
        if served.is_empty() || self.health == Health::Absent {
            return self;
        }
        let mut node = Self { dra_cards, ..self.clone() };
        for Served { mut gpu, installed, healthy } in served {
            let resource = gpu.resource.clone();
            node.installed.set(&resource, installed.max(self.installed.get(&resource)));
            node.allocatable.set(&resource, healthy.max(self.allocatable.get(&resource)));
            if !gpu.is_slice {
                gpu.kind = gpu::type_override(&self.labels).map(Name::from).or(gpu.kind);
            }
            if let Some(advertised) = self.gpu(&resource)
                && self.allocatable.has(&resource)
            {
                gpu = Gpu {
                    kind: advertised.kind.clone().or(gpu.kind),
                    source: Source::Both,
                    ..advertised.clone()
                };
            }
            node.gpus.retain(|other| other.resource != resource);
            node.gpus.push(gpu);
        }
        node.gpus.sort();
        node.gpus.shrink_to_fit();
        Self { without_dra: Some(Arc::new(self)), ..node }
    }

    pub fn without_dra(&self) -> &Self {
        self.without_dra.as_deref().unwrap_or(self)
    }

    pub fn has_dra(&self) -> bool {
        self.gpus.iter().any(|gpu| gpu.source.has_dra())
    }

    /// Whether DRA serves this GPU resource here, and no device plugin does.
    pub fn has_only_by_dra(&self, resource: &str) -> bool {
        self.gpu(resource).is_some_and(|gpu| gpu.source == Source::Dra)
    }

    /// How many physical cards it has.
    pub fn cards(&self) -> i64 {
        gpu::cards(&self.gpus, &self.installed, &self.labels).max(self.dra_cards.count)
    }

    /// Whether the node is NotReady or deleted, so that no kubelet reports on its pods.
    pub fn is_down(&self) -> bool {
        matches!(self.health, Health::Absent | Health::NotReady)
    }

    pub fn gpu(&self, resource: &str) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.resource == resource)
    }

    /// For each of its GPUs, the labels that name a product or say how a node pool slices its cards.
    pub fn gpu_labels(&self) -> Vec<GpuLabel> {
        let mut gpu_labels = Vec::new();
        for gpu in &self.gpus {
            for key in product_keys().chain(slicing_keys()) {
                if let Some(value) = self.labels.get(key) {
                    gpu_labels.push(GpuLabel { key, value: value.into(), gpu: gpu.clone() });
                }
            }
        }
        gpu_labels
    }

    /// The first taint that is not one of the usual ones. A usual taint is named after a GPU resource, or is
    /// under `node.kubernetes.io/` and reports the node's health.
    pub fn special_taint(&self) -> Option<&Taint> {
        self.taints
            .iter()
            .find(|taint| !gpu::is_gpu(&taint.key) && !taint.key.starts_with("node.kubernetes.io/"))
    }

    /// The type of the first GPU among these amounts.
    pub fn gpu_type(&self, amounts: &ResourceList) -> Option<Name> {
        self.gpus.iter().find(|gpu| amounts.has(&gpu.resource))?.kind.clone()
    }

    /// Whether the node has a feature. It does if it has the label `feature.gres.dev/NAME` with any value but
    /// "false", or a GPU of that type.
    pub fn has_feature(&self, feature: &str) -> bool {
        let is_feature_label = |(key, value): (&str, &str)| {
            key.strip_prefix(keys::FEATURE).is_some_and(|name| is_same_name(name, feature))
                && !value.eq_ignore_ascii_case("false")
        };
        self.gpus.iter().any(|gpu| gpu.answers_to(Some(feature))) || self.labels.iter().any(is_feature_label)
    }
}

fn health_of(object: &NodeObject) -> Health {
    let mut conditions = object.status.conditions.iter();
    if conditions.any(|condition| condition.type_ == "Ready" && condition.status != "True") {
        Health::NotReady
    } else if object.spec.unschedulable {
        Health::Cordoned
    } else {
        Health::Up
    }
}

/// What is allocatable, with the unhealthy devices that only the node's `capacity` includes.
fn installed_on(object: &NodeObject, allocatable: &ResourceList) -> ResourceList {
    let mut installed = allocatable.clone();
    for (resource, capacity) in ResourceList::parse(&object.status.capacity).extended() {
        if object.status.allocatable.contains_key(resource.as_str()) {
            installed.set(resource, capacity.max(allocatable.get(resource)));
        }
    }
    installed
}
