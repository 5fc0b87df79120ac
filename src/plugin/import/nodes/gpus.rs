//! Counts the GPUs that slurm.conf gives to nodes.

use std::collections::BTreeMap;

use crate::parse::Name;
use crate::parse::tres::Tres;

/// Counts by a name such as `gpu` or `gpu:a100`. No GPU is counted under two names.
#[derive(Clone, Default)]
pub struct Gpus(pub BTreeMap<Tres, i64>);

impl Gpus {
    pub fn add(&mut self, tres: &Tres, count: i64) {
        if count > 0 {
            let sum = self.0.entry(tres.clone()).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        for (tres, &count) in &other.0 {
            self.add(tres, count);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn total(&self) -> i64 {
        self.0.values().fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// How many have this type. `gpu` stands for all types.
    pub fn count(&self, tres: &Tres) -> i64 {
        if tres.kind.is_none() { self.total() } else { self.0.get(tres).copied().unwrap_or(0) }
    }

    /// The same number of GPUs, all under the name `gpu`.
    pub fn without_types(&self) -> Self {
        let mut gpus = Self::default();
        gpus.add(&Tres::new("gpu", None), self.total());
        gpus
    }
}

#[derive(Default)]
pub struct GpusByNode(BTreeMap<Name, Gpus>);

impl GpusByNode {
    pub fn add(&mut self, nodes: &[Name], tres: &Tres, count: i64) {
        for node in nodes {
            self.0.entry(node.clone()).or_default().add(tres, count);
        }
    }

    pub fn has(&self, node: &Name) -> bool {
        self.0.contains_key(node)
    }

    pub fn on<'a>(&self, nodes: impl IntoIterator<Item = &'a Name>) -> Gpus {
        let mut sum = Gpus::default();
        for gpus in nodes.into_iter().filter_map(|node| self.0.get(node)) {
            sum.add_all(gpus);
        }
        sum
    }

    pub fn all(&self) -> Gpus {
        self.on(self.0.keys())
    }
}
