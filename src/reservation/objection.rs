//! Why a reservation or a GpuBooking is refused: as data for the calendar, and as words for everyone else.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::policy::pools::Per;
use crate::parse::time::{self, Seconds, Time};
use crate::parse::tres::{self, Tres};
use crate::parse::{Invalid, Name, duration};
use crate::quota::booked::MAX_OCCURRENCES;
use crate::quota::exceeded::minutes;

/// The most GpuBookings in one namespace, counting the bookings that are over.
pub const MAX_BOOKINGS: usize = 500;

pub const HAS_PASSED: &str = "its time has passed, so it will hold nothing";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Objection {
    /// The spec is wrong, whatever the cluster has free.
    Invalid {
        field: String,
        cause: String,
    },
    HasPassed,
    /// Other reservations or pods are in the way.
    Busy {
        shortage: Option<Shortage>,
        message: String,
    },
    /// Even empty nodes would not be enough.
    TooLarge {
        shortage: Option<Shortage>,
        message: String,
    },
    /// An edit would let its running pods stay in the way of another reservation.
    OwnersInTheWay {
        node: Name,
    },
    NoSuchPartition {
        name: Name,
    },
    TooManyBookings,
    /// No policy lets the namespace book.
    NoAllowance,
    TooLong {
        policy: Name,
        most: Seconds,
        asked: Seconds,
    },
    TooFarAhead {
        policy: Name,
        most: Seconds,
        start: Time,
    },
    /// `frees_in` is how much later the occurrence would have to start to miss one of the other bookings.
    OverAllowance {
        policy: Name,
        per: Per,
        tres: Tres,
        most: i64,
        total: i64,
        at: Time,
        frees_in: Option<Seconds>,
    },
    /// It would take what other teams are guaranteed. `quota` is that of its own team.
    Borrows {
        quota: Option<Name>,
        tres: Tres,
        needs: i64,
        left: i64,
        at: Time,
    },
    /// A budget cannot fund a booking without an end.
    Endless {
        policy: Name,
    },
    Unfunded(Box<Unfunded>),
    /// The leader has not read the ledger, or this policy's part of it is damaged.
    UsageUnknown {
        policy: Name,
        trouble: Option<String>,
    },
}

/// How many units were wanted, and how many could be placed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortage {
    /// What is counted; nodes if `None`.
    pub tres: Option<Tres>,
    pub wanted: i64,
    pub found: i64,
}

/// One period of a budget that cannot fund its part. The amounts are TRES-seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unfunded {
    pub policy: Name,
    pub tres: Tres,
    pub size: f64,
    pub needs: f64,
    pub left: f64,
    /// `None` for the present period.
    pub period_start: Option<Time>,
    pub period_end: Time,
    /// A top-up is left out of `size`, as it expires before the booking ends.
    pub has_expired_top_ups: bool,
}

impl Objection {
    /// The reason of a `Booked` condition that is false for this.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Busy { .. } => "NodesBusy",
            Self::TooLarge { .. } => "NotEnoughResources",
            Self::OwnersInTheWay { .. } => "OwnersInTheWay",
            Self::NoSuchPartition { .. } => "NoSuchPartition",
            _ => "NotAllowed",
        }
    }

    /// Whether it is the nodes that lack room, and not a rule that forbids the reservation.
    pub fn is_for_lack_of_room(&self) -> bool {
        matches!(
            self,
            Self::Busy { .. }
                | Self::TooLarge { .. }
                | Self::OwnersInTheWay { .. }
                | Self::NoSuchPartition { .. }
        )
    }
}

impl From<Invalid> for Objection {
    fn from(Invalid { field, cause }: Invalid) -> Self {
        Self::Invalid { field, cause }
    }
}

impl fmt::Display for Objection {
    #[expect(clippy::too_many_lines, reason = "a table of messages")]
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid { cause, .. } => f.write_str(cause),
            Self::HasPassed => f.write_str(HAS_PASSED),
            Self::Busy { message, .. } | Self::TooLarge { message, .. } => f.write_str(message),
            Self::OwnersInTheWay { node } => {
                write!(f, "its pods on {node} would run on into another booking of that node")
            }
            Self::NoSuchPartition { name } => write!(f, "there is no GresPolicy {name}"),
            Self::TooManyBookings => {
                write!(
                    f,
                    "has {MAX_BOOKINGS} GpuBookings, which is the most; delete those that are Completed"
                )
            }
            Self::NoAllowance => f.write_str("no GresPolicy has bookings for its namespace"),
            Self::TooLong { policy, most, asked } => write!(
                f,
                "GresPolicy {policy} allows bookings of {} (maxDuration), and this one lasts {}",
                duration::show(*most),
                duration::show(*asked)
            ),
            Self::TooFarAhead { policy, most, start } => write!(
                f,
                "GresPolicy {policy} allows bookings that start within {} (maxAhead), and this one has a start at {}",
                duration::show(*most),
                time::show(*start)
            ),
            Self::OverAllowance { policy, per, tres, most, total, at, .. } => {
                let whom = if *per == Per::User { "a user" } else { "a namespace" };
                let field = if *per == Per::User { "maxTresPerUser" } else { "maxTres" };
                write!(
                    f,
                    "GresPolicy {policy} lets {whom} book {} {tres} at once ({field}), and with this booking it would be {} at {}",
                    tres::show(&tres.name, *most),
                    tres::show(&tres.name, *total),
                    time::show(*at)
                )
            }
            Self::Borrows { quota, tres, needs, left, at } => {
                let source = match quota {
                    Some(quota) => format!("GpuQuota {quota} and of what nobody owns"),
                    None => "what nobody owns, and its namespace is in no GpuQuota".into(),
                };
                write!(
                    f,
                    "a booking cannot borrow what other teams are guaranteed: it needs {} {tres} from {}, when other bookings and running pods leave {} of {source}",
                    tres::show(&tres.name, *needs),
                    time::show(*at),
                    tres::show(&tres.name, *left)
                )
            }
            Self::Endless { policy } => write!(
                f,
                "GresPolicy {policy} has a budget, so a booking needs an end, and a series a repeatUntil within {MAX_OCCURRENCES} occurrences"
            ),
            Self::Unfunded(unfunded) => unfunded.fmt(f),
            Self::UsageUnknown { trouble: None, .. } => {
                f.write_str("the operator's leader has not read the ledger yet; try again")
            }
            Self::UsageUnknown { policy, trouble: Some(trouble) } => {
                write!(f, "the usage of GresPolicy {policy} is not known: {trouble}")
            }
        }
    }
}

impl fmt::Display for Unfunded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { policy, tres, .. } = self;
        let [size, needs, left] =
            [self.size, self.needs, self.left].map(|seconds| minutes(tres, seconds as i128));
        write!(f, "GresPolicy {policy} has a budget of {size} {tres}-minutes (grpTresMins)")?;
        if self.has_expired_top_ups {
            f.write_str(", without the top-ups that expire before the booking ends")?;
        }
        write!(f, "; the booking needs {needs}")?;
        if let Some(start) = self.period_start {
            write!(f, " in the period from {}", time::show(start))?;
        }
        write!(f, " and {left} is left")
    }
}
