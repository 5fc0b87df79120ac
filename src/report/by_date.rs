//! Usage in a span of whole days, each in its policy's time zone.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use jiff::civil::Date;

use super::query::Query;
use super::rows::{Report, Row, Who};
use super::stored::Ledgers;
use crate::model::cluster::Cluster;
use crate::model::policy::Policy;
use crate::model::policy::periods::Periods;
use crate::parse::Name;
use crate::parse::time::{self, DAY, Time};
use crate::parse::tres::Tres;
use crate::quota::accounts::{ByAccount, Columns};
use crate::quota::borrowing::is_counted_as_borrowed;
use crate::quota::history::{self, RecordId, Span};
use crate::quota::ledger::version1::{self, UndatedSpan};
use crate::quota::rate::is_counted;

/// A report that is being added up.
pub struct Sum<'a> {
    cluster: &'a Cluster,
    query: &'a Query,
    /// The first and the last day that are asked for.
    from: Date,
    to: Date,
    /// For each policy and row, the TRES-seconds of each TRES that is asked for.
    used: BTreeMap<Name, BTreeMap<Who, Vec<Total>>>,
    warnings: BTreeSet<String>,
}

/// The TRES-seconds of one row.
#[derive(Clone, Default)]
struct Total {
    used: i128,
    borrowed: i128,
}

/// The indices of the columns that make up a [`Total`]. For example, `gpu:a100` has a column for each type of A100.
struct Sources {
    used: Vec<usize>,
    borrowed: Vec<usize>,
}

impl Sources {
    fn of(cluster: &Cluster, columns: &Columns, tres: &Tres) -> Self {
        let indices = |counts: fn(&Cluster, &Tres, &Tres) -> bool| {
            (0..columns.tres.len()).filter(|&index| counts(cluster, tres, &columns.tres[index])).collect()
        };
        Self { used: indices(is_counted), borrowed: indices(is_counted_as_borrowed) }
    }

    fn add_to(&self, total: &mut Total, amounts: &[i128]) {
        let add = |sum: i128, indices: &[usize]| {
            indices.iter().filter_map(|&index| amounts.get(index).copied()).fold(sum, i128::saturating_add)
        };
        total.used = add(total.used, &self.used);
        total.borrowed = add(total.borrowed, &self.borrowed);
    }
}

/// Adds up what the ledgers have of the span, and names the history's records that are still to be added.
pub fn begin<'a>(
    cluster: &'a Cluster,
    ledgers: &Ledgers,
    records: &BTreeSet<RecordId>,
    query: &'a Query,
    now: Time,
) -> anyhow::Result<(Sum<'a>, BTreeSet<RecordId>)> {
    let from = query.from.unwrap_or(Date::MIN);
    let to = query.to.unwrap_or(Date::MAX);
    let utc = Periods::default();
    ensure!(from <= to, "the span ends on {to}, before it starts on {from}");
    ensure!(from <= utc.date_at(now + DAY), "the span starts on {from}, which is in the future");
    let wanted = match history::to_read(records, from, to, utc.date_at(now)) {
        Ok(wanted) => wanted.into_iter().cloned().collect(),
        Err(span) => bail!(
            "the usage of {span} is kept only as one sum, so the span must have all of {} to {} or none of it",
            span.first,
            span.last()
        ),
    };
    let mut sum = Sum { cluster, query, from, to, used: BTreeMap::new(), warnings: BTreeSet::new() };
    sum.add_unrecorded_days(ledgers, records);
    let undated = version1::undated_usage(&ledgers.shards, &ledgers.archives);
    for (span, used) in &undated {
        sum.add_undated(span, used);
    }

    let recorded_days = records.iter().map(|id| id.span.first);
    let unrecorded_days = ledgers.shards.iter().flat_map(|shard| shard.days.keys().copied());
    let undated_days = undated.keys().map(|span| sum.first_known_day(span));
    let Some(first) = recorded_days.chain(unrecorded_days).chain(undated_days).min() else {
        bail!("the history has no usage yet");
    };
    if to < first && sum.warnings.is_empty() {
        bail!("the span lies before the history, which begins on {first}");
    }
    Ok((sum, wanted))
}

impl Sum<'_> {
    fn periods_of(&self, policy: &str) -> Periods {
        let limits = self.cluster.policy(policy).and_then(Policy::limits);
        limits.map(|limits| limits.periods.clone()).unwrap_or_default()
    }

    /// Adds the days that are still in their shards and have no record in the history.
    fn add_unrecorded_days(&mut self, ledgers: &Ledgers, records: &BTreeSet<RecordId>) {
        for shard in &ledgers.shards {
            for (&date, used) in &shard.days {
                let id = RecordId { policy: shard.policy.clone(), shard: shard.shard, span: Span::day(date) };
                if (self.from..=self.to).contains(&date) && !records.contains(&id) {
                    self.add(&shard.policy, &used.to_columns());
                }
            }
        }
    }

    /// Undated usage cannot be split by day. So it is added if all of its days are asked for, and left out with a
    /// warning if only some are.
    fn add_undated(&mut self, span: &UndatedSpan, used: &ByAccount) {
        let UndatedSpan { policy, start, end } = *span;
        let periods = self.periods_of(policy);
        let first = periods.date_at(start);
        let last = periods.date_at(end - 1);
        let includes_start = self.from <= first || (start == 0 && self.query.from.is_none());
        if includes_start && last <= self.to {
            self.add(policy, &used.to_columns());
        } else if self.from <= last && first <= self.to {
            let since = if start == 0 { "its start".into() } else { first.to_string() };
            self.warnings.insert(format!(
                "left out: GresPolicy {policy} has no days for its usage from {since} to {}, and the span has only part of that",
                time::show(end)
            ));
        }
    }

    /// The first day of undated usage, or its last day if its start is not known.
    fn first_known_day(&self, span: &UndatedSpan) -> Date {
        let time = if span.start == 0 { span.end - 1 } else { span.start };
        self.periods_of(span.policy).date_at(time)
    }

    pub fn add(&mut self, policy: &Name, used: &Columns) {
        let asked_for = self.query.tres_of(self.cluster, policy);
        let sources: Vec<_> = asked_for.iter().map(|tres| Sources::of(self.cluster, used, tres)).collect();
        let by_who = self.used.entry(policy.clone()).or_default();
        for row in used.iter() {
            let Some(who) = self.query.who(row.namespace, row.user) else { continue };
            let totals = by_who.entry(who).or_insert_with(|| vec![Total::default(); asked_for.len()]);
            for (total, sources) in totals.iter_mut().zip(&sources) {
                sources.add_to(total, row.used);
            }
        }
    }

    pub fn finish(self) -> Report {
        let mut rows = Vec::new();
        for (policy, by_who) in &self.used {
            let periods = self.periods_of(policy);
            let start = self.query.from.and_then(|day| periods.start_of(day));
            let end = self.query.to.and_then(|day| periods.end_of(day));
            for (index, tres) in self.query.tres_of(self.cluster, policy).iter().enumerate() {
                rows.extend(by_who.iter().map(|(who, totals)| Row {
                    policy: policy.clone(),
                    who: who.clone(),
                    start,
                    end,
                    tres: tres.to_string(),
                    used: self.query.show(tres, totals[index].used),
                    borrowed: self.query.show_borrowed(tres, totals[index].borrowed),
                    ..Row::default()
                }));
            }
        }
        Report { rows, warnings: self.warnings }
    }
}
