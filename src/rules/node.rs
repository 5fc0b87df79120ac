//! What we keep of a Node.

use super::Amounts;
use super::gpu::{self, Gpu};
use super::labels::Labels;
use crate::api::keys;
use crate::api::objects::{NodeObject, Taint};
use crate::grammar::Name;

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
    pub allocatable: Amounts,
    pub gpus: Vec<Gpu>,
    /// It carries our mark for autoscalers.
    pub marked: bool,
}

impl Node {
    pub fn parse(object: &NodeObject) -> Self {
        let labels = Labels::new(object.metadata.labels.as_ref());
        let allocatable = Amounts::parse(&object.status.allocatable);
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
            gpus: allocatable.iter().filter_map(|(resource, _)| Gpu::describe(resource, &labels)).collect(),
            marked: object.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(keys::BOOKED)),
            labels,
            allocatable,
        }
    }

    pub fn gpu(&self, resource: &str) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.resource == resource)
    }

    /// The type of the first GPU among these amounts.
    pub fn gpu_type(&self, amounts: &Amounts) -> Option<Name> {
        self.gpus.iter().find(|gpu| amounts.has(&gpu.resource))?.kind.clone()
    }

    /// A feature is a label under `feature.gres.dev/` that is not "false", or a GPU type.
    pub fn has_feature(&self, feature: &str) -> bool {
        let labelled = |(key, value): (&str, &str)| {
            key.strip_prefix(keys::FEATURE).is_some_and(|name| name.eq_ignore_ascii_case(feature))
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
