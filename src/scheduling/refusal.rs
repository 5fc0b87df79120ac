//! Why a pod may not take a node, in the words that its user reads.
//!
//! Each text starts with Slurm's name for the reason. None names the node, because the scheduler
//! counts nodes by distinct text.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::topology::shortage::DomainShortage;
use crate::model::cluster::claims_on_node::ClaimObstacle;
use crate::model::pod::singleton::Singleton;
use crate::model::resource_list::Shortfall;
use crate::parse::Name;
use crate::parse::time::{self, Time};
use crate::parse::tres::{self, Tres};
use crate::quota::exceeded::Exceeded;
use crate::quota::guarantee::Beyond;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
        objection: Name,
    },
    /// The pod names a reservation that has no allocation on this node.
    Outside {
        reservation: Name,
    },
    /// The pod's own reservation is used up on this node.
    Full {
        reservation: Name,
        held: i64,
        short: Shortfall,
    },
    /// Other owners still use that part of the reservation, on nodes that its assignment has left.
    Displaced {
        reservation: Name,
        short: Shortfall,
    },
    /// Another reservation holds what the pod needs, now or `from` a later time. `short` gives the amount
    /// that is held and the shortfall. It is `None` if the pod or the reservation wants the whole node.
    Reserved {
        reservation: Name,
        maintenance: bool,
        from: Option<Time>,
        short: Option<(i64, Shortfall)>,
    },
    NoRoom(Shortfall),
    /// No node could take the pod even if it were empty, or only one outside this partition.
    NoSuchNode {
        partition: Option<Name>,
    },
    /// The nodes that could take the pod are all down, cordoned or tainted, or an autoscaler has yet to add one.
    NoOpenNode,
    /// The scheduler has ruled out every node for this pod, or for the pod of its gang that `fellow` names.
    Unschedulable {
        fellow: Option<Name>,
    },
    /// Another pod on the node has this host port.
    PortTaken(i64),
    /// Another pod on the node has its one IMEX channel.
    ChannelTaken,
    /// The anti-affinity of the pod or of other pods keeps it off every node that has room.
    Neighbours,
    Lacks(Tres),
    TierGone(Tres),
    Claim(ClaimObstacle),
    BelowMinimum {
        policy: Name,
        tres: Tres,
        minimum: i64,
        /// What so many `pods` of a gang ask for together.
        asked: i64,
        pods: usize,
    },
    PolicyGone {
        policy: Name,
        is_qos: bool,
    },
    OutsidePartition {
        partition: Name,
    },
    Headroom {
        policy: Name,
        kept: i64,
        short: Shortfall,
    },
    NoMemoryRequest {
        policy: Name,
    },
    /// An exclusive pod has the node.
    Taken,
    /// The pod is exclusive, and others are on the node.
    NotEmpty,
    /// The pod is exclusive, and the node has more GRES than admission raised the pod's requests to.
    OtherShape,
    Limit(Box<Exceeded>),
    /// The pod would keep for too long what other teams are guaranteed.
    Guarantee(Box<Beyond>),
    /// The workload is within the guarantee of this quota, and no eviction would make room for it in time.
    BrokenUp {
        quota: Name,
        /// A reservation that holds a node which could take the pod, at some time in the pod's stay.
        reservation: Option<Name>,
    },
    /// The workload is within the guarantee of this quota, and its room will be free in time.
    Reclaims {
        quota: Name,
    },
    /// The pod would take room that is kept for a workload ahead of it: for its planned `start`, or for its turn now.
    Planned {
        start: Option<Time>,
    },
    /// The pod would take the room of a pod that a gang has lost.
    KeptForReplacement,
    /// The pod is gated, as enough pods like it wait for nodes ahead of it.
    Queued,
    /// So many pods of the gang have not been created, or have other scheduling gates.
    GangIncomplete {
        size: usize,
        lacks: usize,
    },
    /// Even if they were empty, the nodes would have `places` for only some of the gang's `pods`.
    GangTooLarge {
        pods: usize,
        places: usize,
    },
    /// So many pods of the gang wait for room at the same time.
    GangWaits {
        pods: usize,
    },
    /// No domains have room to keep the gang together now.
    NoFreeDomain(Box<DomainShortage>),
    /// No domains could keep the gang together even if they were empty.
    DomainsTooSmall(Box<DomainShortage>),
    /// The node is not in the `domain` that the pod shares with its gang, or in none that would do.
    OutsideDomain {
        level: Name,
        domain: Option<Name>,
    },
    /// A new leader cannot know yet what its predecessor approved.
    Handover,
}

/// Every word that [`Refusal::reason`] gives, apart from those of limits.
pub const REASONS: [&str; 14] = [
    "QuotaGuarantee",
    "InvalidQOS",
    "Priority",
    "GangIncomplete",
    "Reservation",
    "ReservationDeleted",
    "ReqNodeNotAvail",
    "Resources",
    "BadConstraints",
    "PartitionDown",
    "PartitionConfig",
    "QOSMinCpuNotSatisfied",
    "QOSMinMemory",
    "QOSMinGRES",
];

impl Refusal {
    /// The refusal of a pod that needs what another pod on the node has.
    pub fn taken(singleton: &Singleton) -> Self {
        match singleton {
            Singleton::HostPort(port) => Self::PortTaken(port.number),
            Singleton::ImexChannel => Self::ChannelTaken,
        }
    }

    /// Whether evicting pods from the node could change the answer.
    pub fn is_about_room(&self) -> bool {
        matches!(
            self,
            Self::Full { .. }
                | Self::Reserved { .. }
                | Self::NoRoom(_)
                | Self::PortTaken(_)
                | Self::ChannelTaken
                | Self::Headroom { .. }
                | Self::Taken
                | Self::NotEmpty
        )
    }

    /// One word, for an Event.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NotBooked { .. }
            | Self::NotStarted { .. }
            | Self::Ended { .. }
            | Self::AccessDenied { .. }
            | Self::Outside { .. }
            | Self::Displaced { .. }
            | Self::Full { .. } => "Reservation",
            Self::Planned { .. } | Self::KeptForReplacement | Self::Queued => "Priority",
            Self::GangIncomplete { .. } => "GangIncomplete",
            Self::GangWaits { .. } | Self::PortTaken(_) | Self::ChannelTaken | Self::Neighbours => {
                "Resources"
            }
            Self::NoFreeDomain(_) | Self::OutsideDomain { .. } => "Resources",
            Self::Deleted { .. } => "ReservationDeleted",
            Self::Reserved { .. } | Self::Handover | Self::NoOpenNode => "ReqNodeNotAvail",
            Self::NoRoom(_) | Self::Headroom { .. } | Self::Taken | Self::NotEmpty => "Resources",
            Self::NoSuchNode { partition: None }
            | Self::Unschedulable { .. }
            | Self::GangTooLarge { .. }
            | Self::DomainsTooSmall(_)
            | Self::Lacks(_)
            | Self::TierGone(_)
            | Self::Claim(_)
            | Self::NoMemoryRequest { .. }
            | Self::OtherShape => "BadConstraints",
            Self::PolicyGone { is_qos: false, .. } => "PartitionDown",
            Self::PolicyGone { is_qos: true, .. } => "InvalidQOS",
            Self::OutsidePartition { .. } | Self::NoSuchNode { .. } => "PartitionConfig",
            Self::Limit(exceeded) => exceeded.reason(),
            Self::Guarantee(beyond) if beyond.is_behind => "Priority",
            Self::Guarantee(_) => "QuotaGuarantee",
            Self::BrokenUp { .. } | Self::Reclaims { .. } => "Resources",
            Self::BelowMinimum { tres, .. } => match tres.name.as_str() {
                "cpu" => "QOSMinCpuNotSatisfied",
                "memory" => "QOSMinMemory",
                _ => "QOSMinGRES",
            },
        }
    }
}

impl fmt::Display for Refusal {
    #[expect(clippy::too_many_lines, reason = "a table with the text of each refusal")]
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
            Self::Displaced { reservation, short } => write!(
                f,
                ": pods of reservation {reservation} still hold {} on nodes that it has left; {short}",
                short.resource
            ),
            Self::NoSuchNode { partition: None } => {
                f.write_str(": no node has all that the pod asks for and selects, even when empty")
            }
            Self::NoSuchNode { partition: Some(partition) } => {
                write!(f, ": the nodes that have what the pod asks for are not in partition {partition}")
            }
            Self::Reserved { reservation, maintenance, from, short } => {
                let purpose =
                    if *maintenance { "Reserved for maintenance" } else { "May be reserved for other job" };
                let when = from
                    .map(|from| format!(" from {}, before the pod would be gone", time::show(from)))
                    .unwrap_or_default();
                write!(f, ", {purpose}: reservation {reservation} holds ")?;
                match short {
                    Some((held, short)) => {
                        write!(f, "{} {} on the node{when}; {short}", short.show(*held), short.resource)
                    }
                    None => write!(f, "all or part of the node{when}, and leaves the pod no place on it"),
                }
            }
            Self::TierGone(tres) => match &tres.kind {
                Some(tier) => write!(f, ": TieredResource {} no longer has the pod's tier {tier}", tres.name),
                None => {
                    write!(f, ": TieredResource {tres} no longer exists, or has no tier left for the pod")
                }
            },
            Self::PolicyGone { policy: partition, .. } => {
                write!(f, ": GresPolicy {partition} no longer exists or no longer selects the pod")
            }
            Self::OutsidePartition { partition } => write!(f, ": the node is not in partition {partition}"),
            Self::Headroom { policy, kept, short } => {
                write!(
                    f,
                    ": GresPolicy {policy} keeps {} {} of the node as headroom for pods with GPUs; {short}",
                    short.show(*kept),
                    short.resource
                )
            }
            Self::NoMemoryRequest { policy } => {
                write!(
                    f,
                    ": GresPolicy {policy} keeps memory as headroom for pods with GPUs, so a pod without one needs a memory request"
                )
            }
            Self::Planned { start: Some(start) } => {
                write!(
                    f,
                    ": a pod ahead in the queue is planned to start on the node at {}, before the pod would be gone",
                    time::show(*start)
                )
            }
            Self::Planned { start: None } => {
                f.write_str(": a pod ahead in the queue is about to take the node's room")
            }
            Self::KeptForReplacement => f.write_str(
                ": a gang has lost a pod, and the node's room is kept for a replacement for up to 15 minutes",
            ),
            Self::Queued => f.write_str(": pods ahead of it in the queue wait for the same nodes"),
            Self::GangIncomplete { size, lacks } => {
                write!(
                    f,
                    ": the gang lacks {lacks} of its {size} pods, which do not exist yet, have other scheduling gates, or are left from a run that reached its time limit"
                )
            }
            Self::GangWaits { pods } => {
                write!(f, ": the gang waits until there is room for {pods} pods at once")
            }
            Self::GangTooLarge { pods, places } => {
                write!(
                    f,
                    ": the gang can never fit, as the nodes have room for {places} of its {pods} pods even when empty"
                )
            }
            Self::NoFreeDomain(shortage) => write!(f, ": {}", shortage.describe_wait()),
            Self::DomainsTooSmall(shortage) => write!(f, ": {}", shortage.describe_excess()),
            Self::OutsideDomain { level, domain: Some(domain) } => {
                write!(f, ": the pod must stay with its gang, so it needs room in {level} {domain}")
            }
            Self::OutsideDomain { level, domain: None } => {
                write!(f, ": the pod needs room in a {level} that it can share with its gang or segment")
            }
            Self::NoOpenNode => f.write_str(": no node that could take the pod is up and open to it"),
            Self::Unschedulable { fellow: None } => {
                f.write_str(": the scheduler finds no node for the pod, whatever room there is")
            }
            Self::Unschedulable { fellow: Some(name) } => {
                write!(f, ": the scheduler finds no node for pod {name} of the gang, whatever room there is")
            }
            Self::PortTaken(port) => write!(f, ": another pod has host port {port}"),
            Self::ChannelTaken => write!(f, ": another pod has the node's IMEX channel"),
            Self::Neighbours => {
                f.write_str(": an anti-affinity keeps the pod from the other pods on the nodes")
            }
            Self::Taken => f.write_str(": an exclusive pod has the node"),
            Self::NotEmpty => f.write_str(": the pod is exclusive, and other pods are on the node"),
            Self::OtherShape => {
                f.write_str(": the pod is exclusive, and was sized for nodes with other GRES")
            }
            Self::Claim(obstacle) => write!(f, ": {obstacle}"),
            Self::Limit(exceeded) => write!(f, ": {exceeded}"),
            Self::Guarantee(beyond) => write!(f, ": {beyond}"),
            Self::BrokenUp { quota, reservation } => {
                write!(f, ": the pod is within the guarantee of GpuQuota {quota}, but ")?;
                if let Some(reservation) = reservation {
                    write!(f, "reservation {reservation} or ")?;
                }
                f.write_str("pods that cannot be evicted break up the nodes")
            }
            Self::Reclaims { quota } => write!(
                f,
                ": the pod is within the guarantee of GpuQuota {quota}, and waits for the pods in its way to end or be evicted"
            ),
            Self::NoRoom(short) => write!(f, ": other pods hold the node's {}; {short}", short.resource),
            Self::Lacks(tres) => write!(f, ": the node has no {tres}"),
            Self::BelowMinimum { policy, tres, minimum, asked, pods: pods @ 2.. } => write!(
                f,
                ": GresPolicy {policy} requires at least {} {tres} for each pod, and the gang's {pods} pods ask for {}",
                tres::show(&tres.name, *minimum),
                tres::show(&tres.name, *asked)
            ),
            Self::BelowMinimum { policy, tres, minimum, asked, .. } => write!(
                f,
                ": GresPolicy {policy} requires at least {} {tres}, and the pod asks for {}",
                tres::show(&tres.name, *minimum),
                tres::show(&tres.name, *asked)
            ),
            Self::Handover => f.write_str(
                ": contested capacity waits under a minute after the operator's leader has failed",
            ),
        }
    }
}
