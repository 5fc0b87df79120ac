//! A team gets its guarantee in time or is told why not, and other pods wait for guarantees no more than they must.

use super::snapshot::{Planned, Snapshot};
use super::workload::{Role, Workload};
use super::{Suspicion, weigh};
use crate::checker::Report;
use crate::checker::history::{Change, Pod};
use crate::checker::teams::{Kept, Quota};
use crate::checker::view::View;

pub const BROKEN_UP: &str = "pods that cannot be evicted break up the nodes";

pub fn suspect(snapshot: &Snapshot, report: &mut Report) -> Vec<Suspicion> {
    let mut suspicions = Vec::new();
    for workload in &snapshot.workloads {
        let Some(quota) = snapshot.sure_guarantee(workload) else { continue };
        if !snapshot.is_owed(workload)
            || !snapshot.is_first(workload)
            || !snapshot.is_allowed_now(workload, &[])
        {
            continue;
        }
        let name = workload.name();
        let nodes = snapshot.nodes_after_reclaim(workload, quota).map(|nodes| nodes.join(" "));
        let late = nodes.map(|nodes| format!("{name} is within its guarantee, and could have {nodes}"));
        let told = snapshot.memory.last_told.get(name).copied().unwrap_or_default();
        let is_planned =
            snapshot.plan_of(workload).is_some_and(|plan| plan.start <= snapshot.at + quota.reclaim_within);
        let names_a_cause =
            !told.starts_with("Resources") || told.contains(BROKEN_UP) || told.contains("host port");
        let is_silent = !is_planned && !names_a_cause;
        let silent = is_silent.then(|| format!("{name} is within its guarantee, and is only told {told:?}"));
        let both = [weigh(report, "guarantee", name, late), weigh(report, "broken up", name, silent)];
        let in_time = |suspicion| Suspicion { allowed: quota.reclaim_within, ..suspicion };
        suspicions.extend(both.into_iter().flatten().map(in_time));
    }
    suspicions
}

/// Whether a team has lost a pod. Its guarantee may then cover the pods that a plan was to evict.
pub fn may_protect_victims(view: &View, change: &Change, pod: &Pod) -> bool {
    let is_over = change.is_gone || pod.is_finished || pod.leaving_by.is_some();
    is_over && pod.node.is_some() && !view.quotas_of(&pod.namespace).is_empty()
}

/// Whether the pod fills its team's guarantee no later than any pod of the unit.
fn is_kept_before(pod: &Pod, unit: &[&Pod]) -> bool {
    let is_before = |member: &&Pod| {
        pod.priority > member.priority || (pod.priority == member.priority && pod.bound_at <= member.bound_at)
    };
    !pod.is_preemptible || unit.iter().all(is_before)
}

impl<'a> Snapshot<'_, 'a> {
    /// The pods that surely fill guarantees.
    fn filling(&self) -> impl Iterator<Item = &'a Pod> + Clone {
        let is_up = |pod: &Pod| pod.node.as_deref().is_some_and(|node| self.view.nodes[node].is_ready);
        let fills = move |pod: &&Pod| pod.inside.is_none() && pod.leaving_by.is_none() && is_up(pod);
        self.bound.iter().copied().filter(fills)
    }

    /// Whether the workload may be within its team's guarantee or an ancestor's, or have evicted for one.
    pub fn may_be_guaranteed(&self, workload: &Workload) -> bool {
        let first = workload.first();
        let quotas = self.view.quotas_of(&first.namespace);
        let has_room = |quota: &&Quota| {
            let fills_before =
                |pod: &&Pod| first.is_preemptible || !pod.is_preemptible || quota.name != quotas[0].name;
            self.view.gpus_in(quota, self.filling().filter(fills_before)) + workload.load().gpu <= quota.gpus
        };
        let may_have_evicted = self.memory.cleared_until.values().any(|&until| self.at <= until);
        quotas.iter().any(has_room) || (may_have_evicted && !quotas.is_empty())
    }

    /// The workload's own quota, if it is surely within that.
    pub fn sure_guarantee(&self, workload: &Workload) -> Option<&'a Quota> {
        let first = workload.first();
        let quota = *self.view.quotas_of(&first.namespace).first()?;
        self.view.whole_capacity()?;
        let planned = self.plans.iter().map(|plan| plan.pod);
        let of_others = planned.filter(|pod| workload.pods.iter().all(|own| own.name != pod.name));
        let pods = self.bound.iter().chain(&self.lost).copied().chain(of_others);
        let before = pods.filter(|pod| first.is_preemptible || !pod.is_preemptible);
        let filled = self.view.gpus_in(quota, before) + self.view.booked_in(quota);
        let is_within = workload.role == Role::New
            && first.named.is_none()
            && workload.pods.iter().all(|pod| pod.load.gpu > 0 && !pod.is_exclusive)
            && filled + workload.load().gpu <= quota.gpus;
        is_within.then_some(quota)
    }

    /// Whether the guarantees surely allow the workload, beside all that runs or is booked, and these plans.
    pub fn is_allowed_by_guarantees(&self, workload: &Workload<'a>, plans: &[Planned<'a>]) -> bool {
        let more = Kept { namespace: &workload.first().namespace, gpus: workload.load().gpu };
        let with_gpus = workload.pods.iter().filter(|pod| pod.load.gpu > 0);
        with_gpus.flat_map(|pod| self.view.horizons_of(pod)).all(|horizon| {
            let kept = self.kept_beyond(horizon, plans);
            let capacity = self.view.whole_capacity();
            capacity.is_some_and(|capacity| self.view.leaves_guarantees(capacity, horizon, &kept, more))
        })
    }

    /// Whether the teams' guarantees are surely whole beside all that runs, is booked, or is kept for a lost member, at
    /// each horizon at which this pod counts.
    pub fn are_guarantees_whole(&self, pod: &Pod) -> bool {
        self.view.horizons_of(pod).all(|horizon| {
            let claimed = self.view.claimed(horizon, &self.kept_beyond(horizon, &[]));
            self.view.whole_capacity().is_some_and(|capacity| claimed <= capacity)
        })
    }

    /// What cannot be had back within the horizon, with these plans.
    fn kept_beyond(&self, horizon: f64, plans: &[Planned<'a>]) -> Vec<Kept<'a>> {
        let pods = self.bound.iter().chain(&self.lost).copied().chain(plans.iter().map(|plan| plan.pod));
        let slow = pods.filter(|pod| pod.keeps_for() > horizon).map(Kept::by);
        slow.chain(self.view.booked()).collect()
    }

    /// Whether an older workload of its team has no planned start, and may keep the guarantee for itself all the same.
    pub fn may_wait_for_own_team(&self, workload: &Workload<'a>) -> bool {
        let first = workload.first();
        let Some(quota) = self.view.quotas_of(&first.namespace).first().copied() else { return false };
        let awaits_guarantee = |other: &Workload<'a>| {
            !std::ptr::eq(other, workload)
                && other.first().namespace == first.namespace
                && other.first().queued_since <= first.queued_since
                && other.load().gpu <= quota.gpus
                && self.plan_of(other).is_none()
                && self.view.horizons_of(other.first()).next().is_some()
                && !self.is_allowed_by_guarantees(other, &[])
                && !self.is_hopeless(other)
        };
        self.view.horizons_of(first).next().is_some() && self.workloads.iter().any(awaits_guarantee)
    }

    /// Nodes that the workload surely could have within its `reclaimWithin`.
    fn nodes_after_reclaim(&self, workload: &Workload<'a>, quota: &Quota) -> Option<Vec<&'a str>> {
        let deadline = self.at + quota.reclaim_within;
        let borrowers = self.sure_borrowers(workload, quota);
        let stays = |pod: &&Pod| {
            self.sure_end(pod) > deadline && borrowers.iter().all(|borrower| borrower.name != pod.name)
        };
        self.place(workload, |host, pod, fellows| {
            let others = host.pods.iter().copied().filter(stays).chain(fellows.iter().copied());
            host.node.is_open && host.has_room(pod, &Vec::from_iter(others), deadline + pod.stay())
        })
    }

    /// Some pods that the workload may surely evict, all together.
    fn sure_borrowers(&self, workload: &Workload<'a>, own: &Quota) -> Vec<&'a Pod> {
        let first = workload.first();
        // No pod goes in the place of a borrower that is too young to go, or that may end in time.
        let is_spared = |pod: &Pod| {
            let is_young = pod.bound_at + pod.min_runtime > self.at;
            pod.is_preemptible && (is_young || pod.gone_by() <= self.at + own.reclaim_within)
        };
        let mut taken: Vec<&Pod> = Vec::new();
        for pod in self.filling().filter(|pod| pod.load.gpu > 0) {
            let is_with_it = |other: &&Pod| other.name == pod.name || other.is_fellow_of(pod);
            let unit = Vec::from_iter(self.bound.iter().copied().filter(is_with_it));
            let is_evictable = |member: &&Pod| {
                member.inside.is_none()
                    && (member.is_preemptible || member.load.gpu == 0)
                    && member.bound_at + member.min_runtime <= self.at
            };
            let keeps_guarantee = |quota: &&Quota| {
                let is_gone = |other: &Pod| taken.iter().chain(&unit).any(|gone| gone.name == other.name);
                let fills =
                    |other: &&Pod| !is_spared(other) && !is_gone(other) && is_kept_before(other, &unit);
                let keeps = self.view.gpus_in(quota, self.filling().filter(fills));
                let is_own = self.view.is_in(&first.namespace, quota);
                if is_own && pod.namespace == first.namespace {
                    return !first.is_preemptible && keeps + workload.load().gpu >= quota.gpus;
                }
                is_own || keeps >= quota.gpus
            };
            let is_spare = self.view.quotas_of(&pod.namespace).iter().all(keeps_guarantee);
            if is_spare && unit.iter().all(is_evictable) && !taken.iter().any(is_with_it) {
                taken.extend(unit);
            }
        }
        taken
    }
}
