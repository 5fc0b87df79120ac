//! Finds the pods of gangs that hold their nodes in vain, as the gang is not whole.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::OVERDUE;
use crate::model::gangs::{Gang, MemberState, TIME_TO_REPLACE, deadline};
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::{MINUTE, Seconds, Time};

/// How long a gang that has never been whole may stay partly bound. It has done no work yet.
const TIME_TO_START: Seconds = MINUTE;

/// A gang that has some pods on nodes and lacks others.
#[derive(Debug)]
struct Incomplete {
    /// Since when the gang has lacked pods without gaining any.
    since: Time,
    /// How many of its pods have a node.
    placed: usize,
    /// When those pods are to be evicted.
    evicted_at: Time,
}

/// What this leader has seen of the gangs. A new leader starts afresh, so time with no leader does not count.
#[derive(Debug, Default)]
pub struct BrokenGangs {
    /// When this leader first looked.
    began: Option<Time>,
    incomplete: HashMap<Name, Incomplete>,
    /// The running gangs that we have seen whole.
    seen_whole: HashSet<Name>,
    /// The running gangs that we have seen begin to start, and never seen whole.
    starting: HashSet<Name>,
    /// The next time at which members that outlast their run are due.
    outlasting_until: Option<Time>,
}

impl BrokenGangs {
    /// Call it once a member is approved.
    pub fn note_approved(&mut self, cluster: &Cluster, pod: &Pod) {
        let Some(membership) = &pod.gang else { return };
        let Some(gang) = cluster.gangs.of(pod) else { return };
        if gang.missing() == 0 {
            self.starting.remove(&membership.key);
            self.seen_whole.insert(membership.key.clone());
        } else if gang.placed() == 1 {
            self.seen_whole.remove(&membership.key);
            self.starting.insert(membership.key.clone());
        }
    }

    /// The pods to evict now. Call it once a second.
    pub fn due(&mut self, cluster: &Cluster, now: Time) -> Vec<Arc<Pod>> {
        let began = *self.began.get_or_insert(now);
        let is_running = |key: &Name| cluster.gangs.get(key).is_some_and(Gang::is_running);
        self.seen_whole.retain(is_running);
        self.starting.retain(is_running);
        let mut earlier = std::mem::take(&mut self.incomplete);
        let mut due = Vec::new();
        self.outlasting_until = None;
        for (key, gang) in cluster.gangs.iter() {
            due.extend(gang.in_state(MemberState::BeingEvicted).cloned());
            if let Some(until) = gang.outlasting_until() {
                if until <= now {
                    due.extend(
                        gang.in_state(MemberState::Outlasting).filter(|pod| !is_ending(pod, now)).cloned(),
                    );
                } else if self.outlasting_until.is_none_or(|next| until < next) {
                    self.outlasting_until = Some(until);
                }
            }
            if !gang.is_running() {
                continue;
            }
            if gang.missing() == 0 {
                self.starting.remove(key);
                self.seen_whole.insert(key.clone());
                continue;
            }
            // Without a loss or a waiting pod, the missing pods may have succeeded before we led.
            let lost_at = gang.losses().last().map(|&(at, _)| at.max(began));
            if lost_at.is_none() && gang.needed().next().is_none() && !self.starting.contains(key) {
                continue;
            }
            // A gang that still gains pods is only slow to start.
            let unchanged = earlier.remove(key).filter(|earlier| earlier.placed >= gang.placed());
            let since = unchanged.map_or(lost_at.unwrap_or(now), |earlier| earlier.since);
            let evicted_at = since + self.time_to_become_whole(key, gang);
            self.incomplete.insert(key.clone(), Incomplete { since, placed: gang.placed(), evicted_at });
            if evicted_at <= now {
                due.extend(gang.in_state(MemberState::Placed).cloned());
            }
        }
        due
    }

    fn time_to_become_whole(&self, key: &Name, gang: &Gang) -> Seconds {
        let has_been_whole =
            self.seen_whole.contains(key) || (!self.starting.contains(key) && was_whole(gang));
        if has_been_whole { TIME_TO_REPLACE } else { TIME_TO_START }
    }

    pub fn next_event(&self) -> Option<Time> {
        self.incomplete.values().map(|gang| gang.evicted_at).chain(self.outlasting_until).min()
    }
}

/// Whether the pod has reached its time limit, so that its kubelet is stopping it, and it is not overdue yet.
fn is_ending(pod: &Pod, now: Time) -> bool {
    (deadline(pod)..=pod.gone_by(now).saturating_add(OVERDUE)).contains(&now)
}

/// Whether a gang whose start we did not see has been whole. A gang starts only once all its pods exist, so a pod
/// that was created after the first binding replaces another.
fn was_whole(gang: &Gang) -> bool {
    let began = gang.in_state(MemberState::Placed).filter_map(|pod| pod.bound).min();
    began.is_some_and(|began| gang.needed().all(|pod| pod.created > began))
}
