//! Usage by date. Each finished day of a shard is a record of its own. A month's days are then folded into one
//! record, and a year's months likewise. The finer records stay for a while beside the coarser.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::ToSpan;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::accounts::Columns;
use super::ledger::VERSION;
use crate::parse::Name;

const PREFIX: &str = "gres-history-";
/// A day's record is kept for this many months after its month, and a month's record for this many years after its
/// year.
const KEPT_FOR: i16 = 2;
/// After this many days, a date is over in every time zone, and by the clock of whoever reads the history.
const MARGIN_DAYS: i16 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Day,
    Month,
    Year,
}

/// One day, month or year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub first: Date,
    pub unit: Unit,
}

impl Span {
    pub fn day(date: Date) -> Self {
        Self { first: date, unit: Unit::Day }
    }

    pub fn last(self) -> Date {
        match self.unit {
            Unit::Day => self.first,
            Unit::Month => self.first.last_of_month(),
            Unit::Year => self.first.last_of_year(),
        }
    }

    /// The span that this span is folded into.
    fn parent(self) -> Option<Self> {
        match self.unit {
            Unit::Day => Some(Self { first: self.first.first_of_month(), unit: Unit::Month }),
            Unit::Month => Some(Self { first: self.first.first_of_year(), unit: Unit::Year }),
            Unit::Year => None,
        }
    }

    /// The last date on which the records that this span's record was folded from are sure to exist.
    fn keeps_parts_until(self) -> Date {
        match self.unit {
            Unit::Day | Unit::Month => self.first.saturating_add(KEPT_FOR.months()).last_of_month(),
            Unit::Year => self.last().saturating_add(KEPT_FOR.years()),
        }
    }

    /// Parses `2027-01-04`, `2027-01` or `2027`.
    fn parse(text: &str) -> Option<Self> {
        let (suffix, unit) = match text.len() {
            10 => ("", Unit::Day),
            7 => ("-01", Unit::Month),
            4 => ("-01-01", Unit::Year),
            _ => return None,
        };
        Some(Self { first: format!("{text}{suffix}").parse().ok()?, unit })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pattern = match self.unit {
            Unit::Day => "%Y-%m-%d",
            Unit::Month => "%Y-%m",
            Unit::Year => "%Y",
        };
        self.first.strftime(pattern).fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordId {
    pub policy: Name,
    pub shard: usize,
    pub span: Span,
}

impl RecordId {
    /// The name of the record's ConfigMap, such as `gres-history-lab-3.2027-01`.
    pub fn name(&self) -> String {
        format!("{PREFIX}{}-{}.{}", self.policy, self.shard, self.span)
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (policy_and_shard, span) = name.strip_prefix(PREFIX)?.rsplit_once('.')?;
        let (policy, shard) = policy_and_shard.rsplit_once('-')?;
        Some(Self { policy: policy.into(), shard: shard.parse().ok()?, span: Span::parse(span)? })
    }

    fn parent(&self) -> Option<Self> {
        Some(Self { span: self.span.parent()?, ..self.clone() })
    }

    fn ancestors(&self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.parent(), Self::parent)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub used: Columns,
}

impl Record {
    pub fn write(used: Columns) -> String {
        serde_json::to_string(&Self { version: VERSION, used }).unwrap_or_default()
    }

    pub fn read(text: &str) -> Result<Columns, String> {
        match serde_json::from_str(text) {
            Ok(Self { version: VERSION, used }) => Ok(used),
            Ok(Self { version, .. }) => {
                Err(format!("has format version {version}, and we read version {VERSION}"))
            }
            Err(error) => Err(format!("is damaged: {error:.200}")),
        }
    }
}

/// The records to make, each with its parts. `is_complete` says whether a record's shard has handed over all its
/// days in the record's span.
pub fn to_fold(
    stored: &BTreeSet<RecordId>,
    today: Date,
    is_complete: impl Fn(&RecordId) -> bool,
) -> BTreeMap<RecordId, Vec<RecordId>> {
    let mut folds = BTreeMap::<_, Vec<_>>::new();
    for part in stored {
        let is_folded = part.ancestors().any(|whole| stored.contains(&whole));
        if is_folded {
            continue;
        }
        let Some(whole) = part.parent() else { continue };
        if is_past(whole.span.last(), today) && is_complete(&whole) {
            folds.entry(whole).or_default().push(part.clone());
        }
    }
    // A year is not folded while one of its months is still to be folded.
    let waiting_years: Vec<_> = folds.keys().filter_map(RecordId::parent).collect();
    for year in waiting_years {
        folds.remove(&year);
    }
    folds
}

/// The records that were folded long enough ago.
pub fn to_delete(stored: &BTreeSet<RecordId>, today: Date) -> impl Iterator<Item = &RecordId> {
    let replaces =
        move |whole: RecordId| stored.contains(&whole) && is_past(whole.span.keeps_parts_until(), today);
    stored.iter().filter(move |part| part.ancestors().any(replaces))
}

fn is_past(date: Date, today: Date) -> bool {
    date.saturating_add(MARGIN_DAYS.days()) <= today
}

/// The fewest records that have each day from `from` through `to` once. It fails with a month or year that is only
/// partly between those dates, and whose finer records are gone.
pub fn to_read(
    stored: &BTreeSet<RecordId>,
    from: Date,
    to: Date,
    today: Date,
) -> Result<BTreeSet<&RecordId>, Span> {
    let is_inside = |id: &RecordId| from <= id.span.first && id.span.last() <= to;
    let mut chosen = BTreeSet::new();
    for id in stored.iter().filter(|id| from <= id.span.last() && id.span.first <= to) {
        if !is_inside(id) && id.span.keeps_parts_until() < today {
            return Err(id.span);
        }
        if is_inside(id) && !id.ancestors().any(|whole| is_inside(&whole) && stored.contains(&whole)) {
            chosen.insert(id);
        }
    }
    Ok(chosen)
}
