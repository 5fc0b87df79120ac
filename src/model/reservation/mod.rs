//! A GpuReservation as its spec asks for it. [`booking`] has the capacity that it was given.

pub mod access;
pub mod booking;
pub mod calendar;
pub mod demand;
pub mod schedule;

use std::sync::Arc;

use kube::ResourceExt;

use self::access::Access;
use self::demand::Demand;
use self::schedule::Timing;
use super::pod::Pod;
use crate::api::GpuReservation;
use crate::api::scalar::Scalar;
use crate::parse::time::{DAY, Seconds, Time};
use crate::parse::{At, Invalid, Name, Parsed, duration, keyword};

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

    /// Whether it is `Magnetic` and admits this pod, so that the pod may run in it without naming it.
    pub fn draws(&self, pod: &Pod) -> bool {
        self.has(Flag::Magnetic) && self.access.objection(pod).is_none()
    }

    /// Whether outsiders may still be using its capacity when it starts.
    pub fn may_start_occupied(&self) -> bool {
        self.has(Flag::IgnoreJobs) || self.has(Flag::Preempt) || self.hold_before.is_some()
    }

    /// Whether its nodes are never replaced.
    pub fn is_static(&self) -> bool {
        self.has(Flag::StaticAlloc) || self.has(Flag::Maint)
    }

    /// Whether pods that name it become ordinary pods when it is over.
    pub fn releases_pods(&self) -> bool {
        self.has(Flag::Flex) || self.has(Flag::NoHoldJobsAfter)
    }
}
