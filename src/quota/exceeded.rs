//! Which limit keeps a pod from starting, with Slurm's name for it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::policy::pools::Per;
use crate::parse::time::{NEVER, Seconds};
use crate::parse::tres::{self, BILLING, Tres};
use crate::parse::{Name, duration, quantity};

// Slurm's reasons. Each list has them in this order: CPU, memory, billing, any GRES and, if it has a fifth, pods.
const PER_POD: &[&str] =
    &["QOSMaxCpuPerJobLimit", "QOSMaxMemoryPerJob", "QOSMaxBillingPerJob", "QOSMaxGRESPerJob"];
const AT_ONCE: &[&str] =
    &["QOSGrpCpuLimit", "QOSGrpMemLimit", "QOSGrpBilling", "QOSGrpGRES", "QOSGrpJobsLimit"];
const PER_USER: &[&str] = &[
    "QOSMaxCpuPerUserLimit",
    "QOSMaxMemoryPerUser",
    "QOSMaxBillingPerUser",
    "QOSMaxGRESPerUser",
    "QOSMaxJobsPerUserLimit",
];
const BUDGET: &[&str] =
    &["QOSGrpCPUMinutesLimit", "QOSGrpMemoryMinutes", "QOSGrpBillingMinutes", "QOSGrpGRESMinutes"];
/// Where the reason for any GRES is in each list. It also stands in for a reason that a list lacks.
const ANY_GRES: usize = 3;
const WALL: &str = "QOSMaxWallDurationPerJobLimit";
const LEDGER: &str = "AccountingPolicy";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    /// `maxTresPerPod`
    PerPod,
    /// `grpTres`
    AtOnce,
    /// `grpTresMins`
    Budget,
}

/// What other pods leave of a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rest {
    /// What the running pods neither use nor were promised.
    pub unused: i128,
    /// What is left of `unused` for the pod, once the pods ahead of it in the queue have what they need.
    pub free: i128,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Exceeded {
    Amount {
        policy: Name,
        kind: Kind,
        per: Per,
        tres: Tres,
        /// For a budget, `limit`, `needs` and `rest` are in TRES-seconds.
        limit: i128,
        needs: i128,
        /// `None` if the pod alone is over the limit.
        rest: Option<Rest>,
        /// How many pods `needs` is for.
        pods: usize,
    },
    /// The pod's time limit is over `maxWall`.
    Wall { policy: Name, limit: Seconds, asked: Seconds },
    /// The policy's usage is not known, so no pod can be checked against it.
    Ledger { policy: Name, trouble: String },
}

impl Exceeded {
    /// Whether it is a limit of `grpTres` that the pod could pass once other pods have ended.
    pub fn is_at_once(&self) -> bool {
        matches!(self, Self::Amount { kind: Kind::AtOnce, rest: Some(_), .. })
    }

    /// Whether the pod would fit if it did not have to leave room for the pods ahead of it in the queue.
    pub fn is_behind(&self) -> bool {
        matches!(self, Self::Amount { needs, rest: Some(rest), .. } if rest.unused >= (*needs).max(1))
    }

    pub fn reason(&self) -> &'static str {
        let (reasons, tres) = match self {
            Self::Wall { .. } => return WALL,
            Self::Ledger { .. } => return LEDGER,
            Self::Amount { kind: Kind::PerPod, tres, .. } => (PER_POD, tres),
            Self::Amount { kind: Kind::AtOnce, per: Per::User, tres, .. } => (PER_USER, tres),
            Self::Amount { kind: Kind::AtOnce, tres, .. } => (AT_ONCE, tres),
            Self::Amount { kind: Kind::Budget, tres, .. } => (BUDGET, tres),
        };
        let index = ["cpu", "memory", BILLING, "gpu", tres::PODS].iter().position(|name| tres.name == *name);
        index.and_then(|index| reasons.get(index)).unwrap_or(&reasons[ANY_GRES])
    }
}

/// Every word that [`Exceeded::reason`] gives.
pub fn reasons() -> impl Iterator<Item = &'static str> {
    [PER_POD, AT_ONCE, PER_USER, BUDGET].into_iter().flatten().copied().chain([WALL, LEDGER])
}

/// Prints TRES-seconds as TRES-minutes.
pub fn minutes(tres: &Tres, seconds: i128) -> String {
    in_units(tres, seconds, 60)
}

pub fn hours(tres: &Tres, seconds: i128) -> String {
    in_units(tres, seconds, 3600)
}

/// Prints TRES-seconds in a unit of time that is `unit` seconds long. `quantity::decimal` takes thousandths.
fn in_units(tres: &Tres, seconds: i128, unit: i128) -> String {
    if tres::is_in_bytes(&tres.name) {
        let thousandths_of_gi = (seconds / unit).saturating_mul(1000) >> 30;
        return format!("{}Gi", quantity::decimal(thousandths_of_gi));
    }
    let thousandths = if tres::decimals(&tres.name) == 0 { seconds.saturating_mul(1000) } else { seconds };
    let rounded = thousandths.saturating_add(unit / 2) / unit;
    quantity::decimal(rounded)
}

pub fn amount(tres: &Tres, amount: i128) -> String {
    tres::show(&tres.name, amount.clamp(0, i64::MAX.into()) as i64)
}

/// How a message names a limit, such as "allows 8 gpu at once (grpTres)".
fn limit_clause(kind: Kind, per: Per, tres: &Tres, limit: &str) -> impl fmt::Display {
    let each = if per == Per::User { " for each user" } else { "" };
    fmt::from_fn(move |f| match kind {
        Kind::PerPod => write!(f, "allows a pod {limit} {tres} (maxTresPerPod)"),
        Kind::AtOnce => write!(f, "allows {limit} {tres} at once{each} (grpTres)"),
        Kind::Budget => write!(f, "has a budget of {limit} {tres}-minutes{each} (grpTresMins)"),
    })
}

impl fmt::Display for Exceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Amount { policy, kind, per, tres, limit, needs, rest, pods } => {
                let who = if *pods > 1 { "the gang" } else { "the pod" };
                let show = |value: i128| {
                    if *kind == Kind::Budget { minutes(tres, value.max(0)) } else { amount(tres, value) }
                };
                write!(f, "GresPolicy {policy} {}", limit_clause(*kind, *per, tres, &show(*limit)))?;
                let Some(Rest { unused, free }) = *rest else {
                    return write!(f, ", and {who} alone needs {}", show(*needs));
                };
                let left = if self.is_behind() { free.max(0) } else { unused };
                if *needs == 0 {
                    write!(f, "; {} is left that is neither used nor promised", show(left))?;
                } else {
                    write!(f, "; {who} needs {} and {} is left", show(*needs), show(left))?;
                }
                if self.is_behind() {
                    let kept = show(unused - left);
                    write!(f, "; another {kept} is unused, but pods ahead of it in the queue need that")?;
                }
                Ok(())
            }
            Self::Wall { policy, limit, asked } => {
                let asked = if *asked == NEVER { "none".into() } else { duration::show(*asked) };
                write!(
                    f,
                    "GresPolicy {policy} allows a time limit of {} (maxWall), and the pod has {asked}",
                    duration::show(*limit)
                )
            }
            Self::Ledger { policy, trouble } => {
                write!(f, "the usage of GresPolicy {policy} is not known: {trouble}")
            }
        }
    }
}
