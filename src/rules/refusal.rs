//! Why a pod may not take a node, in the words that its owner reads.
//!
//! Each text starts with Slurm's name for the reason. None names the node, because the scheduler
//! counts nodes by distinct text.

use std::fmt;

use crate::grammar::Name;
use crate::grammar::time::{self, Time};
use crate::grammar::tres::{self, Tres};

/// How much of a resource a pod needs, and how much it may have.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shortfall {
    pub resource: Name,
    pub needs: i64,
    pub left: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Refusal {
    NotBooked {
        reservation: Name,
    },
    NotStarted {
        reservation: Name,
        start: Time,
    },
    Ended {
        reservation: Name,
    },
    Deleted {
        reservation: Name,
    },
    AccessDenied {
        reservation: Name,
        objection: &'static str,
    },
    /// The pod names a reservation that has no share of this node.
    Outside {
        reservation: Name,
    },
    /// The pod's own reservation is used up on this node.
    Full {
        reservation: Name,
        held: i64,
        short: Shortfall,
    },
    /// Another reservation holds what the pod needs, now or `from` a later time.
    Reserved {
        reservation: Name,
        maintenance: bool,
        from: Option<Time>,
        held: i64,
        short: Shortfall,
    },
    NoRoom(Shortfall),
    Lacks(Tres),
    BelowMinimum {
        policy: Name,
        tres: Tres,
        minimum: i64,
        asked: i64,
    },
    /// A new leader cannot know yet what its predecessor granted.
    Handover,
}

impl Refusal {
    /// Whether evicting pods from the node could change the answer.
    pub fn is_about_room(&self) -> bool {
        matches!(self, Self::Full { .. } | Self::Reserved { .. } | Self::NoRoom(_))
    }

    /// One word, for an Event.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NotBooked { .. }
            | Self::NotStarted { .. }
            | Self::Ended { .. }
            | Self::AccessDenied { .. }
            | Self::Outside { .. }
            | Self::Full { .. } => "Reservation",
            Self::Deleted { .. } => "ReservationDeleted",
            Self::Reserved { .. } | Self::Handover => "ReqNodeNotAvail",
            Self::NoRoom(_) => "Resources",
            Self::Lacks(_) => "BadConstraints",
            Self::BelowMinimum { tres, .. } => match tres.name.as_str() {
                "cpu" => "QOSMinCpuNotSatisfied",
                "memory" => "QOSMinMemory",
                _ => "QOSMinGRES",
            },
        }
    }
}

impl Shortfall {
    fn show(&self, amount: i64) -> String {
        tres::show(&self.resource, amount)
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the pod needs {} and {} is left", self.show(self.needs), self.show(self.left.max(0)))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.reason())?;
        match self {
            Self::NotBooked { reservation } => write!(f, ": reservation {reservation} is not booked yet"),
            Self::NotStarted { reservation, start } => {
                write!(f, ": reservation {reservation} starts at {}", time::show(*start))
            }
            Self::Ended { reservation } => write!(f, ": reservation {reservation} has ended"),
            Self::Deleted { reservation } => write!(f, ": reservation {reservation} no longer exists"),
            Self::AccessDenied { reservation, objection } => {
                write!(f, ": access denied to reservation {reservation}: {objection}")
            }
            Self::Outside { reservation } => write!(f, ": the node is not in reservation {reservation}"),
            Self::Full { reservation, held, short } => write!(
                f,
                ": reservation {reservation} has {} {} on the node; {short}",
                short.show(*held),
                short.resource
            ),
            Self::Reserved { reservation, maintenance, from, held, short } => {
                let purpose =
                    if *maintenance { "Reserved for maintenance" } else { "May be reserved for other job" };
                write!(
                    f,
                    ", {purpose}: reservation {reservation} holds {} {}",
                    short.show(*held),
                    short.resource
                )?;
                match from {
                    Some(from) => write!(
                        f,
                        " on the node from {}, before the pod would be gone; {short}",
                        time::show(*from)
                    ),
                    None => write!(f, " on the node; {short}"),
                }
            }
            Self::NoRoom(short) => write!(f, ": other pods hold the node's {}; {short}", short.resource),
            Self::Lacks(tres) => write!(f, ": the node has no {tres}"),
            Self::BelowMinimum { policy, tres, minimum, asked } => write!(
                f,
                ": GresPolicy {policy} requires at least {} {tres}, and the pod asks for {}",
                tres::show(&tres.name, *minimum),
                tres::show(&tres.name, *asked)
            ),
            Self::Handover => {
                f.write_str(": reserved nodes wait under a minute after the operator's leader has failed")
            }
        }
    }
}
