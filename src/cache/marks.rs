//! Says which pods get our [mark](crate::model::pod::mark), and follows the marks that the watch shows.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::Cache;
use crate::api::objects::PodObject;
use crate::model::pod::Pod;
use crate::model::pod::mark::marked_at;
use crate::parse::Name;
use crate::parse::time::Time;

/// A mark that is to be written.
pub struct NewMark {
    pub pod: Arc<Pod>,
    pub at: Time,
}

impl Cache {
    /// The marks to write before any of these pods is evicted. A gang is marked whole, because its other members
    /// may crash as soon as one has gone, and their Job would count that.
    pub fn marks_for<'a>(&self, victims: impl IntoIterator<Item = &'a Arc<Pod>>) -> Vec<NewMark> {
        let now = self.now.wall;
        let mut marks = BTreeMap::new();
        for victim in victims.into_iter().filter(|victim| victim.needs_mark()) {
            if marks.contains_key(&victim.uid) {
                continue;
            }
            // A member that follows the others gets their time, so that its mark does not end a later run.
            let begun_at = self.cluster.gangs.being_evicted_since(victim);
            let gang = if begun_at.is_none() { self.cluster.gangs.of(victim) } else { None };
            for pod in gang.into_iter().flat_map(|gang| gang.on_nodes()).chain([victim]) {
                marks.insert(pod.uid.clone(), NewMark { pod: pod.clone(), at: begun_at.unwrap_or(now) });
            }
        }
        marks.into_values().collect()
    }

    /// The pods that have a mark although nobody is evicting them or their gang. Their eviction was refused, or
    /// its leader died.
    pub fn pods_to_unmark(&self) -> Vec<Arc<Pod>> {
        let being_evicted = self.evicting.iter().filter_map(|uid| self.pod(uid)?.gang.as_ref());
        let busy_gangs: HashSet<_> = being_evicted.map(|membership| &membership.key).collect();
        let must_follow = |pod: &Pod| {
            pod.gang.as_ref().is_some_and(|membership| busy_gangs.contains(&membership.key))
                || self.cluster.gangs.being_evicted_since(pod).is_some()
        };
        let staying = self.marked_pods.uids().filter_map(|uid| self.staying_pod(uid));
        staying.filter(|pod| !must_follow(pod)).cloned().collect()
    }

    /// Keeps evictions of the pod from beginning until [`Self::end_eviction`], since one would count on the mark that
    /// is being removed.
    pub fn begin_unmarking(&mut self, uid: &Name) {
        self.evicting.insert(uid.clone());
    }

    /// Notes whether the watch shows the pod with a mark.
    pub(super) fn read_mark(&mut self, pod: &Pod, object: &PodObject) {
        match marked_at(object) {
            Some(at) if pod.governed && pod.node.is_some() => self.marked_pods.note_marked(pod, object, at),
            _ => self.marked_pods.note_unmarked(&pod.uid),
        }
    }

    /// If this pod, which is terminating or has ended, has a mark, tells its gang of the eviction. Says whether it has.
    pub(super) fn note_victim_leaving(&mut self, pod: &Pod) -> bool {
        let Some(at) = self.marked_pods.marked_at(&pod.uid) else { return false };
        // The watch is ahead of the answer to our own eviction.
        if self.evicting.contains(&pod.uid) {
            self.cluster.gangs.note_evicted(&pod.uid, at);
        }
        self.cluster.gangs.note_victim(pod, at);
        true
    }
}
