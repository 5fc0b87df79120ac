//! Watches budgets run out: who is warned, who must leave, and what the status shows.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::books::{Book, Tally};
use super::breach::{amount, minutes};
use super::limits::Limits;
use super::rate::{Sums, is_counted};
use crate::api::policy::{MAX_USAGE_ROWS, Usage};
use crate::grammar::time::{self, MINUTE, NEVER, Seconds, Time};
use crate::grammar::tres::{BILLING, Tres};
use crate::grammar::{Name, listed};
use crate::rules::Cluster;
use crate::rules::evictions::{Cause, Eviction};
use crate::rules::pod::Pod;
use crate::rules::policy::Policy;

/// An eviction is announced when 90% of the budget is used or promised, or else so long before.
const NOTICE: Seconds = 10 * MINUTE;

/// What is neither used nor promised.
pub fn left(budget: i128, used: i128, promised: i128) -> i128 {
    budget.saturating_sub(used).saturating_sub(promised).max(0)
}

/// One budget as one namespace has it.
pub struct Gauge<'a> {
    pub namespace: &'a Name,
    pub tres: &'a Tres,
    pub budget: i128,
    pub used: i128,
    /// What pods with a time limit may still use.
    pub promised: i128,
    /// What pods without a time limit use each second.
    burn: i128,
}

impl Gauge<'_> {
    pub fn is_nearly_spent(&self) -> bool {
        self.used > 0 && self.used.saturating_mul(10) >= self.budget * 9
    }

    pub fn left(&self) -> i128 {
        left(self.budget, self.used, self.promised)
    }

    /// When pods without a time limit have used all that is not promised, if that is worth saying.
    fn runs_out(&self, now: Time) -> Option<Time> {
        let taken = self.used + self.promised;
        let seconds = Seconds::try_from(self.left().checked_div(self.burn)?).ok()?;
        (seconds <= NOTICE || taken.saturating_mul(10) >= self.budget * 9)
            .then(|| now.saturating_add(seconds))
    }
}

pub fn gauges<'a>(
    cluster: &'a Cluster,
    limits: &'a Limits,
    book: &'a Book,
) -> impl Iterator<Item = Gauge<'a>> {
    let namespaces = book
        .tallies
        .keys()
        .filter(|namespace| !namespace.is_empty() && book.damage_in(limits.pool(namespace)).is_none());
    namespaces.flat_map(move |namespace| gauges_of(cluster, limits, book, namespace))
}

/// Each budget of the pool that one namespace is in.
pub fn gauges_of<'a>(
    cluster: &'a Cluster,
    limits: &'a Limits,
    book: &'a Book,
    namespace: &'a Name,
) -> impl Iterator<Item = Gauge<'a>> {
    let tally = book.tallies.get(limits.pool(namespace));
    limits.budgets.iter().map(move |budget @ (tres, _)| {
        let sum = |pick: fn(&Tally) -> &Sums| tally.map_or(0, |tally| pick(tally).get(cluster, tres));
        Gauge {
            namespace,
            tres,
            budget: limits.topped_up(budget, namespace, book.horizon.now),
            used: sum(|tally| &tally.used),
            promised: sum(|tally| &tally.promised),
            burn: sum(|tally| &tally.unfunded),
        }
    })
}

/// The pods without a time limit whose budget will run out in this period, with the TRES and the time.
fn doomed<'a>(
    cluster: &'a Cluster,
    limits: &'a Limits,
    book: &'a Book,
) -> Vec<(&'a Arc<Pod>, &'a Tres, Time)> {
    let mut ends = BTreeMap::<&Name, Vec<(Time, &Tres)>>::new();
    for gauge in gauges(cluster, limits, book).filter(|_| limits.evicts_when_spent) {
        if let Some(at) = gauge.runs_out(book.horizon.now).filter(|&at| at < book.horizon.reset) {
            ends.entry(gauge.namespace).or_default().push((at, gauge.tres));
        }
    }
    let end_of = |pod: &'a Arc<Pod>| {
        let (ends, (rate, run)) = (ends.get(&pod.namespace)?, book.run_of(pod)?);
        let own = ends
            .iter()
            .filter(|(_, tres)| run.0.is_none() && rate.keys().any(|held| is_counted(cluster, tres, held)));
        own.min().map(|&(at, tres)| (pod, tres, at))
    };
    book.pods
        .values()
        .take_while(|_| !ends.is_empty())
        .filter(|pod| pod.leaving_by.is_none())
        .filter_map(end_of)
        .collect()
}

pub fn foresee(cluster: &Cluster) -> Vec<Eviction> {
    let books = cluster
        .policies()
        .filter_map(|policy| Some((policy, policy.limits()?, cluster.books.by_policy.get(&policy.name)?)));
    let evictions = books.flat_map(|(policy, limits, book)| {
        doomed(cluster, limits, book).into_iter().map(|(pod, tres, at)| {
            Eviction::new(
                cluster,
                pod,
                Cause::Budget { policy: policy.name.clone(), tres: tres.clone() },
                at,
                at,
            )
        })
    });
    evictions.collect()
}

/// What `kubectl apply` is told about these limits, given the usage so far.
pub fn warnings(cluster: &Cluster, policy: &Policy, now: Time) -> Vec<String> {
    let Some(limits) = policy.limits() else { return Vec::new() };
    let mut warnings = Vec::new();
    if limits.has_recurring_extra(now) {
        warnings.push(
            "a top-up outlasts this period, and counts in full in every period until it expires".into(),
        );
    }
    let Some(book) = cluster.books.by_policy.get(&policy.name) else { return warnings };
    let spent = gauges(cluster, limits, book).find(|gauge| gauge.used > 0 && gauge.used >= gauge.budget);
    let ending = doomed(cluster, limits, book).iter().filter(|&&(.., at)| at <= now).count();
    let over = spent.map(|Gauge { namespace, tres, budget, used, .. }| {
        let whose = if limits.per_namespace { format!("namespace {namespace}") } else { "the pool".into() };
        format!(
            "{whose} has already used {} {tres}-minutes, and the budget is {}",
            minutes(tres, used),
            minutes(tres, budget)
        )
    });
    if over.is_some() || ending > 0 {
        let fate = if limits.evicts_when_spent {
            format!("Evict will end {ending} pod(s) now")
        } else {
            "running pods may finish".into()
        };
        warnings.push(format!("{}; {fate}", over.unwrap_or("all of the budget is used or promised".into())));
    }
    warnings
}

/// A few words for the policy's `Ready`.
pub fn summary(cluster: &Cluster, policy: &Policy) -> Option<String> {
    let (limits, book) = (policy.limits()?, cluster.books.by_policy.get(&policy.name)?);
    let mut spent = gauges(cluster, limits, book).filter(|gauge| gauge.used >= gauge.budget);
    let first = spent.next()?;
    let whose = if limits.per_namespace {
        format!(" for {}", listed([first.namespace].into_iter().chain(spent.map(|gauge| gauge.namespace))))
    } else {
        String::new()
    };
    let until = if book.horizon.reset == NEVER {
        String::new()
    } else {
        format!(" until {}", time::show(book.horizon.reset))
    };
    Some(format!("the {} budget is spent{whose}{until}", first.tres))
}

/// Every untyped TRES that was used, and each typed one that is limited.
pub fn usage<'a>(cluster: &'a Cluster, limits: &'a Limits, book: &'a Book) -> Vec<Usage> {
    let limited: Vec<_> = limits
        .budgets
        .iter()
        .map(|(tres, _)| tres)
        .chain(limits.at_once.iter().map(|(tres, _)| tres))
        .collect();
    let row = |sums: &Sums, show: fn(&Tres, i128) -> String| {
        let recorded = sums
            .0
            .keys()
            .filter(|tres| tres.kind.is_none() && (tres.name != BILLING || limits.has_weights()));
        recorded
            .chain(limited.iter().copied())
            .map(|tres| (tres.to_string(), show(tres, sums.get(cluster, tres))))
            .collect()
    };
    let mut tallies: Vec<_> = book.tallies.iter().filter(|(namespace, _)| !namespace.is_empty()).collect();
    if tallies.len() > MAX_USAGE_ROWS {
        let main = limited.first().map_or(Tres::new(BILLING, None), |&tres| tres.clone());
        tallies.sort_by_cached_key(|(_, tally)| std::cmp::Reverse(tally.used.get(cluster, &main)));
        tallies.truncate(MAX_USAGE_ROWS);
        tallies.sort_by_key(|(namespace, _)| *namespace);
    }
    let by_budget = |namespace: &'a Name, pick: &dyn Fn(&Gauge<'a>) -> i128| {
        let gauges = gauges_of(cluster, limits, book, namespace);
        gauges.map(|gauge| (gauge.tres.to_string(), minutes(gauge.tres, pick(&gauge)))).collect()
    };
    let usage = |(namespace, tally): (&'a Name, &Tally)| Usage {
        namespace: namespace.to_string(),
        tres_mins: row(&tally.used, minutes),
        running: row(&tally.running, amount),
        promised_mins: by_budget(namespace, &|gauge| tally.promised.get(cluster, gauge.tres)),
        left_mins: by_budget(namespace, &Gauge::left),
    };
    tallies.into_iter().map(usage).collect()
}
