//! What we keep of a Node.

use super::Amounts;
use super::amounts::is_extended;
use super::gpu::{self, Gpu};
use super::labels::Labels;
use crate::api::keys;
use crate::api::objects::{NodeObject, Taint};
use crate::grammar::{Name, is_same_name};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// Pods or holds name it, but the API server has no such node.
    #[default]
    Absent,
    NotReady,
    Cordoned,
    Up,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: Name,
    pub uid: Name,
    pub health: Health,
    pub labels: Labels,
    /// Only those that keep pods off.
    pub taints: Vec<Taint>,
    /// What pods can have now.
    pub allocatable: Amounts,
    /// The same with the devices that are unhealthy, as all are while their plugin restarts.
    pub installed: Amounts,
    /// The kinds that are installed.
    pub gpus: Vec<Gpu>,
    /// It carries our mark for autoscalers.
    pub marked: bool,
    /// The resources that we advertise on it.
    pub advertised: Vec<Name>,
}

impl Node {
    pub fn parse(object: &NodeObject) -> Self {
        let labels = Labels::new(object.metadata.labels.as_ref());
        let allocatable = Amounts::parse(&object.status.allocatable);
        let mut installed = allocatable.clone();
        for (resource, capacity) in Amounts::parse(&object.status.capacity).extended() {
            if object.status.allocatable.contains_key(resource.as_str()) {
                installed.set(resource, capacity.max(allocatable.get(resource)));
            }
        }
        let mut conditions = object.status.conditions.iter();
        let health = if conditions.any(|condition| condition.type_ == "Ready" && condition.status != "True") {
            Health::NotReady
        } else if object.spec.unschedulable {
            Health::Cordoned
        } else {
            Health::Up
        };
        Self {
            name: object.metadata.name.as_deref().unwrap_or_default().into(),
            uid: object.metadata.uid.as_deref().unwrap_or_default().into(),
            health,
            taints: object
                .spec
                .taints
                .iter()
                .filter(|taint| taint.effect != "PreferNoSchedule")
                .cloned()
                .collect(),
            gpus: installed.iter().filter_map(|(resource, _)| Gpu::describe(resource, &labels)).collect(),
            marked: object.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(keys::BOOKED)),
            advertised: (object.metadata.annotations.iter().filter_map(|all| all.get(keys::ADVERTISED)))
                .flat_map(|list| list.split(',').filter(|resource| is_extended(resource)).map(Name::from))
                .collect(),
            labels,
            allocatable,
            installed,
        }
    }

    /// Whether no kubelet is heard from.
    pub fn is_down(&self) -> bool {
        matches!(self.health, Health::Absent | Health::NotReady)
    }

    pub fn gpu(&self, resource: &str) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.resource == resource)
    }

    /// A taint other than the usual ones, which are named after a GPU resource or tell of its health.
    pub fn special_taint(&self) -> Option<&Taint> {
        self.taints
            .iter()
            .find(|taint| !gpu::is_gpu(&taint.key) && !taint.key.starts_with("node.kubernetes.io/"))
    }

    /// The cards in the node. Where there are only slices, a label says how many, or it is one.
    pub fn installed_gpus(&self) -> i64 {
        let whole = self
            .gpus
            .iter()
            .filter(|gpu| !gpu.is_slice)
            .fold(0i64, |sum, gpu| sum.saturating_add(self.installed.get(&gpu.resource)));
        let labelled =
            || self.labels.get("nvidia.com/gpu.count").and_then(|count| count.parse().ok()).unwrap_or(1);
        if self.gpus.iter().any(|gpu| gpu.is_slice) { whole.max(labelled()).max(1) } else { whole }
    }

    /// The type of the first GPU among these amounts.
    pub fn gpu_type(&self, amounts: &Amounts) -> Option<Name> {
        self.gpus.iter().find(|gpu| amounts.has(&gpu.resource))?.kind.clone()
    }

    /// A feature is a label under `feature.gres.dev/` that is not "false", or a GPU type.
    pub fn has_feature(&self, feature: &str) -> bool {
        let labelled = |(key, value): (&str, &str)| {
            key.strip_prefix(keys::FEATURE).is_some_and(|name| is_same_name(name, feature))
                && !value.eq_ignore_ascii_case("false")
        };
        self.gpus.iter().any(|gpu| gpu.answers_to(Some(feature))) || self.labels.iter().any(labelled)
    }
}

/// GPUs and slices together.
pub fn gpu_count(amounts: &Amounts) -> i64 {
    amounts
        .iter()
        .filter(|(resource, _)| gpu::is_gpu(resource))
        .fold(0, |sum, (_, count)| sum.saturating_add(count))
}
