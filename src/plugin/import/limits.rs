//! A limit of a QOS, an association or a partition, in the terms of a policy.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::parse::time::Seconds;
use crate::parse::tres::PODS;
use crate::parse::{Name, Parsed, duration};

/// Whose pods count together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Each pod is judged by itself.
    Job,
    All,
    User,
    Account,
}

impl Scope {
    /// The value of a policy's `limits.per`.
    pub fn per(self) -> &'static str {
        match self {
            Self::Job | Self::All => "Policy",
            Self::User => "User",
            Self::Account => "Namespace",
        }
    }
}

/// The field of a policy that a limit goes into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    GrpTres,
    GrpTresMins,
    MaxTresPerPod,
    Minimum,
    MaxWall,
}

/// What is limited.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    pub scope: Scope,
    pub field: Field,
    /// It is empty for [`Field::MaxWall`].
    pub tres: Name,
}

impl Limit {
    /// The number of pods that may run in all. An amount of 0 keeps every pod out.
    pub fn running_pods() -> Self {
        Self { scope: Scope::All, field: Field::GrpTres, tres: PODS.into() }
    }

    /// The scope and the field that one of Slurm's keys sets, or `None` if the key is no limit.
    pub fn scope_and_field(key: &str) -> Option<(Scope, Field)> {
        Some(match key {
            "GrpTRES" | "GrpJobs" => (Scope::All, Field::GrpTres),
            "GrpTRESMins" | "GrpWall" => (Scope::All, Field::GrpTresMins),
            "MaxTRESPerUser" | "MaxJobsPerUser" | "MaxJobs" => (Scope::User, Field::GrpTres),
            "MaxTRESPerAccount" | "MaxJobsPerAccount" => (Scope::Account, Field::GrpTres),
            "MaxTRESPerJob" | "MaxTRESPerNode" => (Scope::Job, Field::MaxTresPerPod),
            "MinTRESPerJob" => (Scope::Job, Field::Minimum),
            "MaxWall" => (Scope::Job, Field::MaxWall),
            _ => return None,
        })
    }
}

/// Each amount is in the units of [`crate::parse::tres::Tres::amount`], or in seconds.
pub type Limits = BTreeMap<Limit, i64>;

/// A limit with the key of Slurm's that set it. Two keys may come to the same limit, as `MaxTRESPerJob` and
/// `MaxTRESPerNode` do. But an account's key overrides only the same key of its parent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyedLimit {
    pub limit: Limit,
    pub key: Name,
}

pub type KeyedLimits = BTreeMap<KeyedLimit, i64>;

/// Where several keys come to the same limit, the smallest amount holds.
pub fn tightest(keyed: KeyedLimits) -> Limits {
    let mut limits = Limits::new();
    for (KeyedLimit { limit, .. }, amount) in keyed {
        let smallest = limits.entry(limit).or_insert(amount);
        *smallest = amount.min(*smallest);
    }
    limits
}

/// Parses a duration, and rounds it up to whole minutes as Slurm does.
pub fn parse_time_limit(text: &str) -> Parsed<Seconds> {
    duration::parse(text).map(duration::in_whole_minutes)
}

/// A whole number as a number, and anything else as text, which is what the schemas take.
pub fn scalar(text: &str) -> Value {
    text.parse::<i64>().map_or_else(|_| text.into(), Value::from)
}
