//! What the controllers do once a second, as one step for a caller that moves the clock itself.
//!
//! Such a caller skips the seconds in which nothing happens. [`Cache::next_event`] says how far it may skip.

use std::sync::Arc;

use super::Cache;
use crate::model::cluster::timed_pod::OVERDUE;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::quota::usage::LimitedPolicy;
use crate::scheduling::evictions::{self, Eviction};
use crate::scheduling::preemption::system::Author;
use crate::status::summary::planned_pods;

/// The writes to the API server that a tick calls for.
#[derive(Default)]
pub struct Tick {
    /// The evictions that are due.
    pub evictions: Vec<Eviction>,
    /// When the next eviction is due.
    pub next_eviction: Option<Time>,
    pub pods_to_unmark: Vec<Arc<Pod>>,
    pub nominations: Vec<Nomination>,
    pub volumes_to_read: Vec<Arc<Pod>>,
}

pub struct Nomination {
    pub pod: Arc<Pod>,
    pub node: Name,
}

/// A planned start, as the leader publishes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PlannedStart {
    /// The pod's name.
    pub pod: Name,
    pub node: Name,
    pub start: Time,
}

impl Cache {
    /// Runs each controller once, except for [`Self::notices`]. The watches are taken to be up to date, so an
    /// overdue assumed pod is forgotten.
    pub fn tick(&mut self) -> Tick {
        let now = self.now();
        self.update_usage();
        self.write_off_overdue();
        for overdue in self.sweep() {
            self.expire(&overdue);
        }
        let mut tick = Tick::default();
        for pod in self.pods_that_need_help() {
            let steps = self.help(&pod, Author::Unknown, || 0);
            tick.evictions.extend(steps.evictions);
            if let Some(node) = steps.nominated_node {
                tick.nominations.push(Nomination { pod, node });
            }
        }
        let planned = evictions::plan(&self.cluster, &self.usage, now, &self.pdb_protected);
        tick.next_eviction = planned.values().map(|eviction| eviction.at).filter(|&at| at > now).min();
        tick.evictions.extend(planned.into_values().filter(|eviction| eviction.at <= now));
        tick.evictions.extend(self.queue_evictions());
        tick.evictions.sort_by(|a, b| a.pod.uid.cmp(&b.pod.uid));
        tick.pods_to_unmark = self.pods_to_unmark();
        tick.volumes_to_read = self.volumes_to_read();
        self.take_finished();
        self.take_deleted_reservations();
        tick
    }

    /// Whether [`Self::notices`] has more to look at.
    pub fn has_pods_to_notify(&mut self) -> bool {
        self.dispatcher().has_pods_to_notify()
    }

    /// The plans for later, in the order of the pods' names.
    pub fn planned_starts(&self) -> Vec<PlannedStart> {
        let mut starts = Vec::new();
        for (pod, start) in planned_pods(&self.cluster) {
            if !pod.constraints().is_vacancy {
                let node = pod.node.clone().unwrap_or_default();
                starts.push(PlannedStart { pod: pod.name.clone(), node, start });
            }
        }
        starts.sort();
        starts
    }

    /// The next second at which time alone may change something, or [`NEVER`]. Evictions are left to [`Tick`].
    pub fn next_event(&mut self) -> Time {
        let now = self.now();
        let mut times = Vec::new();
        times.extend(self.dispatcher().next_event());
        if self.assumed_pods.count() > 0 {
            return now + 1;
        }
        times.extend(self.broken_gangs.next_event());
        times.extend(self.cluster.teams.sums.next_expiry());
        if let Some(settled_at) = self.leadership.lease().settled_at {
            times.push(now + settled_at.since(self.now.monotonic).as_secs() as Seconds);
        }
        for LimitedPolicy { limits, policy_usage: usage, .. } in self.usage.with_limits(&self.cluster) {
            if !limits.budgets.is_empty() {
                times.push(usage.horizon.reset);
            }
        }
        times.extend(self.cluster.held_nodes().map(|node_info| node_info.moments(now).valid_until));
        for assignment in self.cluster.reservations().filter_map(|entry| entry.assignment.as_ref()) {
            for window in assignment.schedule.windows(now).take(2) {
                times.extend([window.start, window.end, window.released]);
            }
        }
        // A pod on a node that is down is written off when its time is up, and soon no plan counts on it.
        for pod_info in self.cluster.down_nodes().flat_map(|node_info| node_info.pods()) {
            let gone_by = pod_info.pod.gone_by(now);
            times.extend([gone_by - pod_info.pod.grace, gone_by, gone_by.saturating_add(OVERDUE + 1)]);
        }
        times.into_iter().filter(|&time| time > now).min().unwrap_or(NEVER)
    }
}
