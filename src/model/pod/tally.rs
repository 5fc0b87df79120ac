//! Adds up what pods take of a node. Pods can share a GPU through DRA, and then it takes room only once.

use super::Pod;
use crate::parse::Name;

/// A running sum of one resource, over pods of one node.
pub struct Tally<'a> {
    resource: &'a str,
    /// The IDs of the GPUs that the total includes.
    counted: Vec<&'a Name>,
    pub total: i128,
}

impl<'a> Tally<'a> {
    pub fn new(resource: &'a str) -> Self {
        Self { resource, counted: Vec::new(), total: 0 }
    }

    pub fn of(resource: &'a str, pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        let mut tally = Self::new(resource);
        for pod in pods {
            tally.add(pod);
        }
        tally
    }

    /// The total, or `i64::MAX` if it is larger.
    pub(in crate::model) fn saturated_total(&self) -> i64 {
        self.total.min(i64::MAX.into()) as i64
    }

    /// Counts a pod, and returns how much it takes beyond the pods that were counted before.
    pub fn add(&mut self, pod: &'a Pod) -> i64 {
        let mut more = pod.amounts.get(self.resource);
        for id in pod.devices(self.resource) {
            if self.counted.contains(&id) {
                more -= 1;
            } else {
                self.counted.push(id);
            }
        }
        self.total += i128::from(more);
        more
    }
}
