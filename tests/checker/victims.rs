//! Whom a waiting workload may evict: nobody whom a guarantee or a minimum runtime protects, nobody who could stay,
//! and nobody in a loop.

use super::Report;
use super::history::{Plan, Pod};
use super::load::Load;
use super::teams::Quota;
use super::timeline::{Spell, Timeline, between};
use super::view::View;

pub const RECLAIM: &str = "to reach that guarantee";
pub const RECALL: &str = "needs what it borrowed";
/// A Job's task may be evicted for one workload, start elsewhere, and be evicted for a second that waited too.
const MOST_IN_A_ROW: usize = 2;

/// The evictions so far that made room for a waiting workload.
#[derive(Default)]
pub struct Victims<'a>(Vec<Victim<'a>>);

struct Victim<'a> {
    pod: &'a Pod,
    at: f64,
    /// The namespace for which it went, unless a reservation recalled it.
    namespace: Option<String>,
}

impl<'a> Victims<'a> {
    /// `why` is the message of the operator's Event.
    pub fn check(
        &mut self,
        view: &View,
        timeline: &Timeline<'a>,
        victim: &str,
        why: &str,
        report: &mut Report,
    ) {
        let quota = quota_in(view, why);
        let namespace = namespace_in(view, why);
        if namespace.is_none() && !why.contains(RECALL) {
            return;
        }
        let pod = timeline.pods[victim].last().unwrap().was;
        let at = view.at;
        report.check("minimum runtime", pod.bound_at + pod.min_runtime <= at, || {
            format!("{victim} is evicted too young, at {at}")
        });
        if let Some(quota) = quota {
            check_need(view, timeline, pod, quota, report);
            report.check("guaranteed pod", pod.is_preemptible || pod.load.gpu == 0, || {
                format!("{victim} is not preemptible, and is reclaimed at {at}")
            });
        }
        self.0.push(Victim { pod, at, namespace: namespace.map(String::from) });
        if let Some(namespace) = namespace
            && pod.inside.is_none()
            && pod.load.gpu > 0
        {
            self.check_guarantees(view, pod, namespace, report);
        }
        self.check_loop(timeline, pod, at, report);
    }

    /// Each team of the victim's that is a stranger to this namespace keeps its guarantee. It may fall short only by
    /// a part of one workload, which the guarantee did not cover whole.
    fn check_guarantees(&self, view: &View, victim: &Pod, namespace: &str, report: &mut Report) {
        let just_now = self.0.iter().filter(|victim| victim.at == view.at);
        let evicted = just_now.clone().map(|victim| victim.pod);
        let gpus_with_fellows = |pod: &Pod| -> i64 {
            let fellows = view.pods.values().copied().chain(evicted.clone());
            let mut unit =
                Vec::from_iter(fellows.filter(|other| other.is_fellow_of(pod) || other.name == pod.name));
            unit.sort_by_key(|member| &member.name);
            unit.dedup_by_key(|member| &member.name);
            unit.iter().filter(|member| member.node.is_some()).map(|member| member.load.gpu).sum()
        };
        let strangers =
            view.quotas_of(&victim.namespace).into_iter().filter(|quota| !view.is_in(namespace, quota));
        for quota in strangers {
            let stays = |pod: &&Pod| {
                pod.node.is_some()
                    && pod.leaving_by.is_none()
                    && evicted.clone().all(|gone| gone.name != pod.name)
            };
            // Pods of the team's own are about to take the place of those that went for them.
            let is_for_team =
                |victim: &&Victim| victim.namespace.as_deref().is_some_and(|name| view.is_in(name, quota));
            let replaced = just_now.clone().filter(is_for_team).map(|victim| victim.pod);
            let kept = view.pods.values().copied().filter(stays).chain(replaced);
            let keeps = view.gpus_in(quota, kept) + view.booked_in(quota);
            let own = evicted.clone().filter(|pod| view.is_in(&pod.namespace, quota));
            let largest = own.map(gpus_with_fellows).max().unwrap_or(0);
            report.check("guaranteed pod", keeps + largest > quota.gpus, || {
                format!("without {}, GpuQuota {} keeps only {keeps} at {}", victim.name, quota.name, view.at)
            });
        }
    }

    /// A Job's task is not evicted again and again while nothing else happens.
    fn check_loop(&self, timeline: &Timeline, victim: &Pod, at: f64, report: &mut Report) {
        let task = |pod: &Pod| pod.name.split("-r").next().map(String::from);
        let own = self.0.iter().rev().filter(|other| task(other.pod) == task(victim));
        let is_loop = own.map(|other| other.at).nth(MOST_IN_A_ROW).is_some_and(|since| {
            let was_evicted = |name: &str| self.0.iter().any(|other| other.pod.name == name);
            let is_between = |time: f64| since < time && time <= at;
            let is_news = |(name, spells): (&&str, &Vec<Spell<Pod>>)| {
                let is_submitted = is_between(spells[0].from) && spells[0].was.queued_since > since;
                let end = spells.iter().find(|spell| spell.was.is_finished || spell.was.leaving_by.is_some());
                is_submitted || (end.is_some_and(|end| is_between(end.from)) && !was_evicted(name))
            };
            !timeline.pods.iter().any(is_news)
        });
        report.check("eviction loop", !is_loop, || format!("{} is evicted yet again at {at}", victim.name));
    }
}

fn word_after<'w>(words: &str, why: &'w str) -> Option<&'w str> {
    why.split_once(words)?.1.split(' ').next()
}

fn quota_in<'a>(view: &View<'a>, why: &str) -> Option<&'a Quota> {
    view.quotas.get(word_after("GpuQuota ", why)?).copied()
}

/// The namespace for which a pod is evicted, going by the operator's Event.
pub fn namespace_in<'a>(view: &View<'a>, why: &'a str) -> Option<&'a str> {
    if why.contains(RECLAIM) {
        quota_in(view, why)?.namespaces.first().map(String::as_str)
    } else {
        word_after(" in namespace ", why)
    }
}

/// A reclaim takes no lone stranger beside whom all the team's waiting pods would fit, once the other victims have gone.
/// It is judged only where amounts alone decide.
fn check_need(view: &View, timeline: &Timeline, victim: &Pod, quota: &Quota, report: &mut Report) {
    let node = victim.node.as_deref().unwrap();
    let lag = view.tolerances.lag;
    let is_of_team = |pod: &Pod| view.is_in(&pod.namespace, quota);
    let waits = |pod: &&Pod| pod.node.is_none() && !pod.is_finished && is_of_team(pod);
    let waiting =
        timeline.pods.values().filter_map(|spells| between(spells, view.at - lag, view.at).find(waits));
    let is_victim_too = |spells: &[Spell<Pod>]| {
        between(spells, view.at, view.at)
            .any(|pod| pod.leaving_by.is_some_and(|by| by <= view.at + lag + victim.grace as f64))
    };
    let others = timeline.pods.values().filter(|spells| !is_victim_too(spells));
    let is_here = |pod: &&Pod| pod.node.as_deref() == Some(node) && !pod.is_finished;
    let others = others.filter_map(|spells| between(spells, view.at - lag, view.at + lag).find(is_here));
    let others = others.filter(|pod| waiting.clone().chain([victim]).all(|known| known.name != pod.name));
    let is_plain = |pod: &Pod| {
        !(pod.is_exclusive || pod.is_shy || pod.asks_for_more || pod.host_port.is_some() || pod.load.gpu == 0)
    };
    let is_planned_here = |plan: &Plan| plan.node == node && waiting.clone().all(|pod| pod.name != plan.pod);
    let is_simple = victim.gang.is_none()
        && !is_of_team(victim)
        && view.horizons_of(victim).next().is_none()
        && waiting.clone().chain([victim]).all(is_plain)
        && waiting.clone().all(|pod| view.policies_of(pod).all(|policy| policy.caps.is_empty()))
        && view.bookings.values().all(|(booking, ..)| !booking.shares.contains_key(node))
        && !view.plans.iter().any(is_planned_here);
    if is_simple {
        let asked: Load = waiting.clone().map(|pod| pod.load).sum();
        let used = others.map(|pod| pod.load).sum::<Load>() + victim.load;
        report.check("needless victim", !asked.fits(used, view.nodes[node].load), || {
            format!("GpuQuota {} has room on {node} beside {} at {}", quota.name, victim.name, view.at)
        });
    }
}
