//! Works out the status of GpuQuotas, and which of them to write now.
//!
//! A new or edited quota gets its status at once. Any other change waits for the [`Pace`], so with many quotas each
//! is refreshed less often.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::ObjectReference;

use super::pace::Pace;
use crate::api::quota::QuotaStatus;
use crate::cache::Cache;
use crate::cache::objects::Stored;
use crate::parse::time::{Seconds, Time};
use crate::parse::{Name, digest};
use crate::status::quota::figures::{self, ByType};
use crate::status::quota::{Subject, Survey};

/// The least time between two looks at the quotas, unless one was edited.
const WHILE_BUSY: Seconds = 2;
/// The time between two looks while we know of no change.
const WHILE_QUIET: Seconds = 30;

#[derive(Default)]
pub struct QuotaStatuses {
    looked_at: Time,
    /// The [`fingerprint`] at the last look, if that found every status up to date.
    settled: Option<u64>,
    written_at: HashMap<Name, Time>,
    pace: Pace,
}

pub struct Update {
    pub name: Name,
    /// The quota at the resource version that the status was worked out for.
    pub seen: ObjectReference,
    pub status: QuotaStatus,
    cause: Cause,
}

/// Why a status is out of date. The most pressing cause comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Edit,
    Conditions,
    Figures,
}

impl QuotaStatuses {
    /// The statuses to write now.
    pub fn due(&mut self, cache: &mut Cache) -> Vec<Update> {
        if cache.objects.quotas.is_empty() {
            return Vec::new();
        }
        cache.count_teams();
        let now = cache.now();
        let fingerprint = Some(fingerprint(cache));
        let pause = if self.settled == fingerprint { WHILE_QUIET } else { WHILE_BUSY };
        if now < self.looked_at + pause && !cache.objects.quotas.values().any(is_edited) {
            return Vec::new();
        }
        let outdated = outdated(cache);
        self.looked_at = now;
        self.settled = if outdated.is_empty() { fingerprint } else { None };
        self.written_at.retain(|name, _| cache.objects.quotas.contains_key(name));
        self.within_pace(outdated, now)
    }

    /// Within one cause, the status that was written longest ago goes first.
    fn within_pace(&mut self, mut outdated: Vec<Update>, now: Time) -> Vec<Update> {
        outdated.sort_by_cached_key(|update| (update.cause, self.written_at.get(&update.name).copied()));
        let mut due = Vec::new();
        for update in outdated {
            if update.cause != Cause::Edit {
                if !self.pace.has_room(now) {
                    break;
                }
                self.pace.spend(1);
            }
            self.written_at.insert(update.name.clone(), now);
            due.push(update);
        }
        due
    }
}

impl Cache {
    /// Each team's figures, by team, as of the last count of the teams.
    pub fn team_figures(&self) -> Vec<ByType> {
        let pods = self.queue.pods().map(|waiting| &*waiting.pod);
        let stored = pods.filter(|pod| self.stored_as_waiting(&pod.uid).is_some());
        let waiting = stored.filter(|pod| self.assumed_pods.approved(&pod.uid).is_none());
        figures::of_teams(&self.cluster, waiting, self.now())
    }
}

/// Changes with the nodes and their pods, with the waiting pods, and with the quotas.
fn fingerprint(cache: &Cache) -> u64 {
    let quotas = cache.objects.quotas.values();
    let versions: Vec<_> = quotas.map(|stored| &stored.reference.resource_version).collect();
    digest((cache.cluster.revision(), cache.arrivals, cache.pods.len(), versions))
}

fn is_edited(stored: &Stored<QuotaStatus>) -> bool {
    !stored.status.is_for(stored.generation)
}

fn outdated(cache: &Cache) -> Vec<Update> {
    let survey = Survey::new(&cache.cluster, cache.team_figures(), cache.now());
    let mut updates = Vec::new();
    for (name, stored) in &cache.objects.quotas {
        let conditions = &stored.status.conditions;
        let subject =
            Subject { name, generation: stored.generation, invalid: stored.invalid.as_ref(), conditions };
        let status = survey.status_of(&subject);
        let cause = if is_edited(stored) {
            Cause::Edit
        } else if status.conditions != *conditions {
            Cause::Conditions
        } else if status != stored.status {
            Cause::Figures
        } else {
            continue;
        };
        updates.push(Update { name: name.clone(), seen: stored.reference.clone(), status, cause });
    }
    updates
}
