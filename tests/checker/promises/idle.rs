//! Nothing idles in vain: what fits, is allowed and delays no plan ahead of it starts, and a plan needs a witness.

use super::snapshot::{Planned, Snapshot};
use super::workload::{Role, Workload};
use super::{Suspicion, weigh};
use crate::checker::Report;
use crate::checker::history::Pod;

pub fn suspect(snapshot: &Snapshot, report: &mut Report) -> Vec<Suspicion> {
    let mut suspicions = Vec::new();
    if snapshot.may_keep_room_anywhere() {
        return suspicions;
    }
    for workload in snapshot.workloads.iter().filter(|workload| snapshot.is_owed(workload)) {
        let name = workload.name();
        let unplanned = could_start(snapshot, workload, &[]);
        if workload.is_launcher() {
            // Once some workers have succeeded, the others may have too little to make up the launcher's minimum.
            let has_minimum =
                snapshot.view.policies_of(workload.first()).any(|policy| !policy.minimum.is_empty());
            let is_done = |pod: &Pod| pod.has_succeeded && pod.is_fellow_of(workload.first());
            if has_minimum && snapshot.view.ended.iter().any(|ended| is_done(ended.pod)) {
                continue;
            }
            let story = unplanned.map(|nodes| format!("{name} of a running gang waits, and fits on {nodes}"));
            suspicions.extend(weigh(report, "launcher", name, story));
            continue;
        }
        if unplanned.is_none() {
            continue;
        }
        let ahead = snapshot.plans_ahead(workload);
        let idle = could_start(snapshot, workload, &ahead)
            .map(|nodes| format!("{name} waits, and could start on {nodes}"));
        if idle.is_none() {
            suspicions.extend(weigh(report, "witness", name, held_back_in_vain(snapshot, workload, ahead)));
        }
        suspicions.extend(weigh(report, "idle", name, idle));
    }
    suspicions
}

/// The nodes on which the workload could start now beside these plans.
fn could_start<'a>(
    snapshot: &Snapshot<'_, 'a>,
    workload: &Workload<'a>,
    plans: &[Planned<'a>],
) -> Option<String> {
    let nodes = snapshot.nodes_now(workload, plans)?;
    snapshot.is_allowed_now(workload, plans).then(|| nodes.join(" "))
}

fn held_back_in_vain<'a>(
    snapshot: &Snapshot<'_, 'a>,
    workload: &Workload<'a>,
    ahead: Vec<Planned<'a>>,
) -> Option<String> {
    let (sound, void): (Vec<_>, Vec<_>) = ahead.into_iter().partition(|plan| has_witness(snapshot, plan));
    let culprit = &void.first()?.pod.name;
    let nodes = could_start(snapshot, workload, &sound)?;
    Some(format!("{} could start on {nodes}, but for a plan that {culprit} can never use", workload.name()))
}

/// Whether the plan's workload could start as planned.
fn has_witness(snapshot: &Snapshot, plan: &Planned) -> bool {
    let Some(index) = plan.workload else { return false };
    let is_usable =
        |own: &Planned| snapshot.host(own.node).is_some_and(|host| host.suits(snapshot.view, own.pod));
    let usable = snapshot.plans.iter().filter(|own| own.workload == plan.workload && is_usable(own));
    let workload = &snapshot.workloads[index];
    workload.role == Role::Unclear
        || (usable.count() == workload.pods.len() && !snapshot.is_hopeless(workload))
}
