//! The usage that the operator shows never falls, ends as what the pods held, and is within the budget.

use std::collections::BTreeMap;

use serde_json::Value;

use super::history::{Change, GPU, Pod, Record};
use super::policies::{Per, Policy};
use super::timeline::{Spell, Timeline};
use super::{Report, bookers};

/// How far the operator's watch may be ahead of ours or behind it.
const SKEW: f64 = 0.25;

/// GPU-seconds. The manual allows any charge between `least` and `most`.
#[derive(Default)]
struct Usage {
    least: f64,
    most: f64,
    /// Held before the pod's start or past its time limit, which no budget funds.
    unfunded: f64,
}

fn seconds(minutes: &Value) -> f64 {
    60.0 * minutes.as_f64().or_else(|| minutes.as_str()?.parse().ok()).unwrap_or(0.0)
}

fn charged(policy: &Policy, namespace: &Value, tres: &str) -> f64 {
    let mut rows = policy.status["usage"].as_array().into_iter().flatten();
    rows.find(|row| row["namespace"] == *namespace).map_or(0.0, |row| seconds(&row["tresMins"][tres]))
}

pub fn check(changes: &[Change], timeline: &Timeline, report: &mut Report) {
    let mut policies = BTreeMap::<&str, &Policy>::new();
    for Change { name, at, record, .. } in changes {
        let Record::Policy(policy) = record else { continue };
        let Some(old) = policies.insert(name, policy) else { continue };
        for row in old.status["usage"].as_array().into_iter().flatten() {
            for tres in ["gpu", "cpu"] {
                let [was, is] = [old, &**policy].map(|policy| charged(policy, &row["namespace"], tres));
                let fault = || {
                    format!(
                        "{name} had {was:.0} {tres}-seconds for {}, and {is:.0} at {at:.1}",
                        row["namespace"]
                    )
                };
                report.check("rising charge", was <= is, fault);
            }
        }
    }

    for policy in policies.values() {
        for (pool, Usage { least, most, unfunded }) in by_pool(timeline, policy) {
            if policy.per == Per::Namespace && !policy.status.is_null() {
                let shown = charged(policy, &pool.into(), "gpu");
                let booked = bookers::booked_time(timeline, pool);
                let rule = if booked.is_some() { "booked time" } else { "usage" };
                let booked = booked.unwrap_or_default();
                let least = least + booked.start;
                let most = most + booked.end;
                report.check(rule, (least - 0.1..=most + 0.1).contains(&shown), || {
                    format!("{pool} held {least:.0} to {most:.0} GPU-seconds, and is charged {shown:.0}")
                });
            }
            if let Some(budget) = policy.budget
                && !policy.budget_varies
            {
                report.check("budget", least <= budget + unfunded, || {
                    format!("pool {pool:?} of {} used {least} GPU-seconds of {budget}", policy.name)
                });
            }
        }
    }
}

fn by_pool<'a>(timeline: &Timeline<'a>, policy: &Policy) -> BTreeMap<&'a str, Usage> {
    let mut pools = BTreeMap::<&str, Usage>::new();
    if policy.per == Per::Namespace {
        let bookers = timeline.bookings.values().filter_map(|spells| spells[0].was.namespace.as_deref());
        for namespace in bookers.filter(|namespace| policy.selects(namespace)) {
            pools.entry(namespace).or_default();
        }
    }
    for spells in timeline.pods.values().filter(|spells| spells[0].was.asks(GPU) > 0) {
        let pod = spells.last().unwrap().was;
        // Its GpuBooking pays for it.
        if pod.is_in_booking {
            continue;
        }
        let Some(pool) = policy.pool_of(pod) else { continue };
        let Some(Usage { least, most, unfunded }) = held(timeline, spells) else { continue };
        let gpus = pod.asks(GPU) as f64;
        let usage = pools.entry(pool).or_default();
        usage.least += gpus * least;
        usage.most += gpus * most;
        // A pod with no time limit may overdraw.
        usage.unfunded += gpus * if pod.limit.is_none() { most } else { unfunded };
    }
    pools
}

/// For one GPU of a pod. `None` if no kubelet took it in, or it has not ended.
fn held(timeline: &Timeline, spells: &[Spell<Pod>]) -> Option<Usage> {
    let first = spells.iter().find(|spell| spell.was.is_running || spell.was.finished_at.is_some())?;
    let (bound, started) = (first.was.bound_at, first.was.started_at?);
    let last = spells
        .iter()
        .find(|spell| spell.was.is_finished)
        .or(spells.last().filter(|last| last.until < f64::MAX))?;
    let recorded = last.was.finished_at.unwrap_or(0.0);
    let (mut early, mut late) = (recorded.max((last.from - SKEW).floor()), (last.from + SKEW).floor());

    // On a node that is down, it is written off when its time is up.
    let out_of_time = started + first.was.limit.unwrap_or(f64::MAX);
    let deleted =
        spells.iter().filter(|spell| spell.from < last.from).filter_map(|spell| spell.was.leaving_by);
    let due = deleted.fold(out_of_time, f64::min);
    let mut down = timeline.nodes[first.was.node.as_deref()?].iter().filter(|spell| !spell.was.is_ready);
    if let Some(down) = down.find(|down| down.until + SKEW > due && down.from < last.from) {
        let off = due.max(down.from);
        early = early.min((off - SKEW).floor());
        if down.until > off + 2.0 && timeline.forgetful(off).next().is_none() {
            late = late.min(off.floor() + 2.0);
        }
    }
    // An end that no leader saw is estimated, and a whole run may be missed.
    for gap in timeline.forgetful(early) {
        early = if first.from > gap.from - 3.0 { bound } else { early.min(gap.from - 10.0) };
        late = late.max(gap.until + 3.0);
    }
    let unfunded = (started - bound).max(0.0) + (early - out_of_time).max(0.0);
    Some(Usage { least: (early - bound).max(0.0), most: (late - bound).max(0.0), unfunded })
}
