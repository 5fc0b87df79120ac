//! Nobody starves: what time limits will make room for has a plan, in the right place, and the first keeps its start.

use std::collections::BTreeMap;

use super::nodes::Host;
use super::snapshot::{Planned, Snapshot};
use super::workload::{Role, Workload};
use super::{Suspicion, weigh};
use crate::checker::Report;

/// So many kinds of workload are sure to be planned for.
const PLANNED_KINDS: usize = 20;

pub fn suspect(snapshot: &Snapshot, report: &mut Report) -> Vec<Suspicion> {
    let mut suspicions = Vec::new();
    for workload in snapshot.workloads.iter().filter(|workload| is_ordinary(snapshot, workload)) {
        let name = workload.name();
        let plan = snapshot.plan_of(workload);
        let mut lacks_plan = None;
        if plan.is_none() && is_owed_a_plan(snapshot, workload) {
            lacks_plan = Some(format!("{name} has no plan, although time limits will make room for it"));
        }
        suspicions.extend(weigh(report, "plan", name, lacks_plan));
        if let Some(plan) = plan
            && workload.pods.len() == 1
        {
            suspicions.extend(weigh(report, "plan's node", name, better_node(snapshot, plan)));
        }
        if let Some(&promised) = snapshot.memory.promised.get(name)
            && snapshot.is_first(workload)
        {
            // A victim is evicted in the second after it is chosen.
            let start = plan.map_or(f64::INFINITY, |plan| plan.start - 1.0).max(snapshot.at);
            let story =
                (start > promised).then(|| format!("{name} was planned for {promised}, and is put off"));
            suspicions.extend(weigh(report, "planned start", name, story));
        }
    }
    suspicions
}

/// The earliest start that each first workload has had, for as long as nothing has excused a later one.
pub fn promised<'a>(snapshot: &Snapshot<'_, 'a>) -> BTreeMap<&'a str, f64> {
    let mut promised = BTreeMap::new();
    for workload in &snapshot.workloads {
        let earlier = snapshot.memory.promised.get(workload.name()).copied();
        let is_stale = snapshot.at < snapshot.memory.stale_until;
        let planned = if is_stale { None } else { snapshot.plan_of(workload).map(|plan| plan.start) };
        if let Some(start) = earlier.into_iter().chain(planned).reduce(f64::min)
            && is_ordinary(snapshot, workload)
            && snapshot.is_first(workload)
        {
            promised.insert(workload.name(), start);
        }
    }
    promised
}

/// Replacements, launchers and the owners of reservations have rules of their own.
fn is_ordinary(snapshot: &Snapshot, workload: &Workload) -> bool {
    workload.role == Role::New && workload.first().named.is_none() && snapshot.is_owed(workload)
}

fn is_owed_a_plan<'a>(snapshot: &Snapshot<'_, 'a>, workload: &Workload<'a>) -> bool {
    let plans = snapshot.plans_ahead(workload);
    // In back-off, a plan needs a node that the scheduler has listed, and it lists no full node with DRA.
    let may_lack_list = snapshot.is_doubted(workload) && snapshot.hosts.iter().any(|host| host.node.has_dra);
    if snapshot.may_keep_room_anywhere()
        || may_lack_list
        || !snapshot.fits_in_time(workload, &plans)
        || !snapshot.is_allowed_in_time(workload, &plans)
    {
        return false;
    }
    let ahead = snapshot.workloads.iter().filter(|other| snapshot.may_be_ahead(other, workload));
    let ahead = Vec::from_iter(ahead.filter(|other| !snapshot.is_hopeless(other)));
    let leads_its_line = |other: &&Workload| {
        other.is_like(workload)
            && (snapshot.plan_of(other).is_some()
                || (other.first().limit == workload.first().limit
                    && other.first().queued_since < workload.first().queued_since))
    };
    // One that could start now is the business of the rule `idle`.
    let could_start =
        snapshot.nodes_now(workload, &plans).is_some() && snapshot.is_allowed_now(workload, &plans);
    let may_preempt = snapshot.memory.cleared_until.values().any(|&until| snapshot.at <= until);
    ahead.len() < PLANNED_KINDS && !ahead.iter().any(leads_its_line) && !could_start && !may_preempt
}

/// Tells of a plan that takes idle GPUs, although on another node all that it needs come free at its very start.
fn better_node(snapshot: &Snapshot, plan: &Planned) -> Option<String> {
    // The plan for a lost member's replacement is not published, and may be on the better node.
    if snapshot.may_keep_room_anywhere() {
        return None;
    }
    let pod = plan.pod;
    let freed = |host: &Host, from: f64| -> i64 {
        let leaving =
            host.pods.iter().filter(|other| (from..=plan.start).contains(&snapshot.sure_end(other)));
        leaving.map(|other| other.load.gpu).sum()
    };
    let is_simple = |host: &Host| {
        let mut others = snapshot.plans.iter().filter(|other| !std::ptr::eq(other.pod, pod));
        host.holds.is_empty() && host.lost.is_empty() && !others.any(|other| other.node == host.name)
    };
    let own = snapshot.host(plan.node)?;
    // A plan stays on the node that pods were evicted from, or will be.
    let is_cleared = snapshot.memory.cleared_until.get(own.name).is_some_and(|&until| snapshot.at <= until)
        || own.used.gpu - freed(own, snapshot.at) + pod.load.gpu > own.node.load.gpu;
    if pod.is_exclusive || is_cleared || freed(own, snapshot.at) >= pod.load.gpu || !is_simple(own) {
        return None;
    }
    let idles_none = |host: &&Host| {
        let staying = host.pods.iter().copied().filter(|other| snapshot.sure_end(other) > plan.start);
        freed(host, plan.start) >= pod.load.gpu
            && host.used.gpu == host.node.load.gpu
            && freed(host, snapshot.at) == freed(host, plan.start)
            && host.node.is_open
            && is_simple(host)
            && host.suits(snapshot.view, pod)
            && host.has_room(pod, &Vec::from_iter(staying), f64::INFINITY)
    };
    let better = snapshot.hosts.iter().find(idles_none)?;
    Some(format!("{} is planned on idle GPUs of {}, although {} frees then", pod.name, own.name, better.name))
}
