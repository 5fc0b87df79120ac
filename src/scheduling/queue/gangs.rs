//! Keeps the queue in step with the gangs: which of a gang's pods start together, and which lost pods have a
//! *vacancy* that keeps room for their replacement.

use std::sync::Arc;

use super::Dispatcher;
use super::records::agenda::Task;
use super::records::{GangInQueue, Phase};
use crate::model::gangs::{Gang, MemberState};
use crate::model::pod::Pod;
use crate::model::pod::claims::{Basis, PodClaims};
use crate::parse::{Name, digest};

impl Dispatcher<'_> {
    /// Takes in the gangs that have changed since the last call.
    pub(super) fn follow_gangs(&mut self) {
        for key in std::mem::take(&mut self.cluster.gangs.changed) {
            self.follow_gang(key);
        }
    }

    fn follow_gang(&mut self, key: Name) {
        let old = self.queue.gangs.remove(&key).unwrap_or_default();
        let empty = Gang::default();
        let gang = self.cluster.gangs.get(&key).unwrap_or(&empty);
        let phase = Phase {
            starts_whole: gang.lead().is_some(),
            lacks_pods: gang.missing() > 0,
            holds_gpus: gang.holds_gpus(),
            first_spare: gang.first_spare(),
        };
        let vacancies: Vec<_> = gang.vacancies().map(|lost| Arc::new(vacancy_of(lost))).collect();
        let pod_in_gang_line = if phase.starts_whole { gang.needed().next().cloned() } else { None };
        let mut to_line_up = Vec::new();
        if phase != old.phase {
            to_line_up.extend(gang.in_state(MemberState::Waiting).map(|pod| pod.uid.clone()));
        }

        self.replace_vacancies(&old.vacancies, &vacancies);
        for uid in &to_line_up {
            self.line_up(uid);
        }
        if let Some(line) = pod_in_gang_line.and_then(|pod| self.queue.line_key_of(&pod.uid)) {
            self.retry(line);
        }
        if let Some(plan) = self.cluster.plans.get(&key) {
            self.queue.agenda.add_for(plan, Task::Confirm);
        }
        if phase != Phase::default() {
            let vacancies = vacancies.iter().map(|vacancy| vacancy.uid.clone()).collect();
            self.queue.gangs.insert(key, GangInQueue { phase, vacancies });
        }
    }

    fn replace_vacancies(&mut self, old_uids: &[Name], new: &[Arc<Pod>]) {
        for uid in old_uids {
            if !new.iter().any(|vacancy| vacancy.uid == *uid) {
                self.remove(uid, None);
            }
        }
        for vacancy in new {
            if !old_uids.contains(&vacancy.uid) {
                self.update(vacancy, None);
            }
        }
    }
}

/// A stand-in for the pod that will replace a lost pod. It asks for what the lost pod had, and prefers the same node.
fn vacancy_of(lost: &Pod) -> Pod {
    let mut vacancy = Pod {
        uid: format!("vacancy of {}", lost.uid).into(),
        node: None,
        bound: None,
        started: None,
        deletion_timestamp: None,
        inside: None,
        charge: None,
        ..lost.clone()
    };
    if let Some(claims) = &lost.claims {
        let mut claimed = claims.claimed.clone();
        claimed.devices.clear();
        vacancy.claims =
            Some(Arc::new(PodClaims { claimed, basis: Basis::Allocation, ..PodClaims::default() }));
    }
    let constraints = vacancy.constraints_mut();
    constraints.is_vacancy = true;
    constraints.arrival = Some(digest(&lost.uid));
    constraints.nominated = lost.node.clone();
    constraints.affinity = constraints.affinity.unbound();
    constraints.wants.clear();
    constraints.diagnosis = Default::default();
    constraints.is_queued = false;
    constraints.may_preempt = false;
    vacancy
}
