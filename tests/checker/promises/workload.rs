//! What waits as one: a lone pod, or the pods that a gang needs to be whole.

use crate::checker::history::Pod;
use crate::checker::load::Load;

pub struct Workload<'a> {
    /// The oldest comes first.
    pub pods: Vec<&'a Pod>,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    New,
    /// It replaces members of a gang that runs.
    Replacement,
    /// It is one more pod of a gang that is whole.
    Extra,
    /// All the waiting pods of a gang of which the checker cannot tell which must start together, as when a
    /// launcher is left from before a restart. They are owed nothing, and whatever they keep is taken as sound.
    Unclear,
}

impl<'a> Workload<'a> {
    pub fn first(&self) -> &'a Pod {
        self.pods[0]
    }

    pub fn name(&self) -> &'a str {
        &self.first().name
    }

    pub fn load(&self) -> Load {
        self.pods.iter().map(|pod| pod.load).sum()
    }

    pub fn asks(&self, resource: &str) -> i64 {
        self.pods.iter().map(|pod| pod.counts_for(resource)).sum()
    }

    pub fn stay(&self) -> f64 {
        self.pods.iter().map(|pod| pod.stay()).fold(0.0, f64::max)
    }

    /// The GPU-seconds that a budget must have for it. A pod with no time limit needs only that some are left.
    pub fn cost(&self) -> f64 {
        self.pods.iter().map(|pod| pod.load.gpu as f64 * pod.limit.unwrap_or(0.0)).sum()
    }

    pub fn is_launcher(&self) -> bool {
        self.role == Role::Extra && self.load().gpu == 0
    }

    /// Whether the two may be in one line, of which only the first need have a plan.
    pub fn is_like(&self, other: &Self) -> bool {
        let one = self.first();
        let other = other.first();
        one.gang.is_none()
            && other.gang.is_none()
            && one.namespace == other.namespace
            && one.load == other.load
    }
}
