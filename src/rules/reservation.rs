//! A reservation as its spec asks for it, and the booking that answers it.

use std::sync::Arc;

use kube::ResourceExt;

use super::Amounts;
use super::access::Access;
use super::demand::{self, Demand, TresList};
use super::pod::Pod;
use super::schedule::{Schedule, Timing};
use crate::api::objects::second;
use crate::api::reservation::{BookedNode, ReservationStatus};
use crate::api::{GpuReservation, Scalar};
use crate::grammar::time::{DAY, NEVER, Seconds, Time};
use crate::grammar::tres::{self, Tres};
use crate::grammar::{At, Invalid, Name, Parsed, duration, keyword, quantity};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    IgnoreJobs,
    Preempt,
    Flex,
    Magnetic,
    Maint,
    StaticAlloc,
    NoHoldJobsAfter,
}

pub const FLAGS: [(&str, Flag); 7] = [
    ("IgnoreJobs", Flag::IgnoreJobs),
    ("Preempt", Flag::Preempt),
    ("Flex", Flag::Flex),
    ("Magnetic", Flag::Magnetic),
    ("Maint", Flag::Maint),
    ("StaticAlloc", Flag::StaticAlloc),
    ("NoHoldJobsAfter", Flag::NoHoldJobsAfter),
];

impl Flag {
    pub fn parse(text: &str) -> Parsed<Self> {
        keyword(text, &[("NoHoldJobsAfterEnd", Self::NoHoldJobsAfter)]).or_else(|_| keyword(text, &FLAGS))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    pub name: Name,
    pub uid: Name,
    pub generation: i64,
    pub created: Time,
    pub timing: Timing,
    pub demand: Arc<Demand>,
    pub access: Access,
    flags: Vec<Flag>,
    pub hold_before: Option<Seconds>,
    pub max_start_delay: Option<Seconds>,
    pub purge_after_idle: Option<Seconds>,
}

impl Reservation {
    pub fn parse(object: &GpuReservation, now: Time) -> Result<Self, Invalid> {
        let spec = &object.spec;
        let flags = spec.flags.iter().filter(|flag| !flag.trim().is_empty()).map(|flag| Flag::parse(flag));
        let flags: Vec<_> = flags.collect::<Result<_, _>>().at("spec.flags")?;
        let is_maint = flags.contains(&Flag::Maint);
        if flags.contains(&Flag::IgnoreJobs) && flags.contains(&Flag::Preempt) {
            return Err(Invalid::new(
                "spec.flags",
                "IgnoreJobs lets pods run on and Preempt evicts them; choose one",
            ));
        }
        let access = match spec.access.as_ref().filter(|access| **access != Default::default()) {
            Some(access) => Access::parse(access)?,
            None if is_maint => Access::default(),
            None => {
                return Err(Invalid::new("spec.access", "admits nobody; give namespaces, users or groups"));
            }
        };
        let length = |text: &Option<Scalar>, field: &str| {
            text.as_ref().map(|text| duration::parse(&text.text())).transpose().at(field)
        };
        let purge_after_idle = length(&spec.purge_after_idle, "spec.purgeAfterIdle")?;
        if purge_after_idle == Some(0) {
            return Err(Invalid::new("spec.purgeAfterIdle", "is 0, which would end it as it starts"));
        }
        Ok(Self {
            name: object.name_any().into(),
            uid: object.uid().unwrap_or_default().into(),
            generation: object.metadata.generation.unwrap_or(1),
            created: object.creation_timestamp().map_or(now, |time| time.0.as_second()),
            timing: Timing::parse(spec, now)?,
            demand: Arc::new(Demand::parse(spec)?),
            access,
            flags,
            hold_before: length(&spec.hold_before, "spec.holdBefore")?.or(is_maint.then_some(DAY)),
            max_start_delay: length(&spec.max_start_delay, "spec.maxStartDelay")?,
            purge_after_idle,
        })
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    /// Whether it may take this pod without being named.
    pub fn draws(&self, pod: &Pod) -> bool {
        self.has(Flag::Magnetic) && self.access.objection(pod).is_none()
    }

    /// Whether it lets outsiders be on its capacity at its start.
    pub fn may_start_occupied(&self) -> bool {
        self.has(Flag::IgnoreJobs) || self.has(Flag::Preempt) || self.hold_before.is_some()
    }

    /// Whether its nodes are never replaced.
    pub fn is_static(&self) -> bool {
        self.has(Flag::StaticAlloc) || self.has(Flag::Maint)
    }

    /// Whether pods that name it become ordinary pods when it is over.
    pub fn lets_go(&self) -> bool {
        self.has(Flag::Flex) || self.has(Flag::NoHoldJobsAfter)
    }
}

/// The part of a booking on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Share {
    pub node: Name,
    /// By the names that were asked for.
    pub tres: TresList,
    pub amounts: Amounts,
    pub gpu_type: Option<Name>,
}

impl Share {
    pub fn merge(&mut self, other: &Self) {
        self.amounts.add(&other.amounts);
        add_tres(&mut self.tres, &other.tres);
        self.gpu_type = self.gpu_type.take().or_else(|| other.gpu_type.clone());
    }

    pub fn to_status(&self) -> BookedNode {
        BookedNode {
            name: self.node.to_string(),
            tres: self
                .tres
                .iter()
                .map(|(tres, amount)| (tres.to_string(), tres::show(&tres.name, *amount)))
                .collect(),
            resources: self.amounts.to_quantities(),
            gpu_type: self.gpu_type.as_ref().map(Name::to_string),
        }
    }

    pub(super) fn from_status(node: &BookedNode) -> Self {
        let entry = |(name, amount): (&String, &String)| {
            let tres = Tres::parse(name).ok()?;
            let amount = quantity::parse(amount, tres::decimals(&tres.name)).ok()?;
            Some((tres, amount.value))
        };
        let mut tres = node.tres.iter().filter_map(entry).collect();
        demand::sort(&mut tres);
        let gpu_type = node.gpu_type.as_ref().map(Name::from);
        Self { node: node.name.as_str().into(), tres, amounts: Amounts::parse(&node.resources), gpu_type }
    }
}

pub fn add_tres(list: &mut TresList, more: &[(Tres, i64)]) {
    for (tres, amount) in more {
        match list.iter_mut().find(|(known, _)| known == tres) {
            Some((_, sum)) => *sum = sum.saturating_add(*amount),
            None => list.push((tres.clone(), *amount)),
        }
    }
    demand::sort(list);
}

/// Capacity that has been promised to a reservation.
#[derive(Clone, Debug, PartialEq)]
pub struct Booking {
    /// The generation of the spec that this answers, and that spec's demand.
    pub generation: i64,
    pub demand: Arc<Demand>,
    pub booked_at: Time,
    pub schedule: Arc<Schedule>,
    /// In order of node name.
    pub shares: Vec<Share>,
}

impl Booking {
    /// Rebuilds a booking from the status that records it.
    pub fn from_status(reservation: &Reservation, status: &ReservationStatus) -> Option<Self> {
        let (booked_at, generation) = (second(&status.booked_at)?, status.booked_generation?);
        let mut schedule = reservation.timing.schedule(booked_at).purged_at(second(&status.purged_at));
        let shares: Vec<_> = status.nodes.iter().map(Share::from_status).collect();
        let mut demand = reservation.demand.clone();
        if generation != reservation.generation {
            // The spec is newer than the booking, so only the status knows what was booked, and for when.
            schedule = schedule.only(second(&status.start_time)?, second(&status.end_time).unwrap_or(NEVER));
            let mut total = Vec::new();
            shares.iter().for_each(|share| add_tres(&mut total, &share.tres));
            demand =
                Arc::new(Demand::exactly(total, shares.iter().map(|share| share.node.clone()).collect()));
        }
        Some(Self { generation, demand, booked_at, schedule: Arc::new(schedule), shares })
    }

    pub fn share_on(&self, node: &str) -> Option<&Share> {
        self.shares.binary_search_by(|share| share.node.as_str().cmp(node)).ok().map(|at| &self.shares[at])
    }

    /// Whether it will never hold anything again.
    pub fn is_over(&self, now: Time) -> bool {
        self.schedule.windows(now).next().is_none()
    }
}
