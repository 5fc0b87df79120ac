//! Which pods of a gang are one segment.

use std::collections::BTreeSet;

use crate::model::gangs::{Gang, MemberState};
use crate::model::pod::Pod;
use crate::model::pod::index::Index;

pub struct Segments<'a> {
    /// The indexes of the pods that are divided into segments, in order.
    indexes: Vec<&'a Index>,
    size: usize,
}

/// The index of a pod that has `gres.dev/topology` or `gres.dev/segment`.
fn index_of(pod: &Pod) -> Option<&Index> {
    pod.gang.as_ref().filter(|membership| membership.locality.is_some())?.index.as_ref()
}

impl<'a> Segments<'a> {
    pub fn new(gang: &'a Gang, size: usize) -> Self {
        // A pod with no controller that has succeeded is most likely of an earlier run under the same name.
        let has_controller =
            |pod: &&Pod| pod.gang.as_ref().is_some_and(|membership| membership.controller.is_some());
        let succeeded = gang.in_state(MemberState::Succeeded).map(|pod| &**pod).filter(has_controller);
        let lost = gang.losses().into_iter().map(|(_, pod)| &**pod);
        let pods = gang.live().map(|pod| &**pod).chain(succeeded).chain(lost);
        let mut indexes: Vec<_> = pods.filter_map(index_of).collect();
        indexes.sort_unstable();
        indexes.dedup();
        Self { indexes, size }
    }

    /// The number of the pod's segment, or `None` if the pod has no index.
    pub fn of(&self, pod: &Pod) -> Option<usize> {
        Some(self.of_index(index_of(pod)?))
    }

    /// The numbers of the segments that come before this one.
    pub fn before(&self, segment: usize) -> BTreeSet<usize> {
        self.indexes.iter().map(|index| self.of_index(index)).filter(|&other| other < segment).collect()
    }

    fn of_index(&self, index: &Index) -> usize {
        // Where one controller numbers all the pods, a pod's own number is right even while others are missing.
        let mut ends = self.indexes.first().into_iter().chain(self.indexes.last());
        let rank = if ends.all(|other| other.is_counted_with(index)) {
            index.number
        } else {
            self.indexes.partition_point(|other| *other < index)
        };
        rank / self.size
    }
}
