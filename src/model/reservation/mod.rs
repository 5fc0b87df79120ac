//! A GpuReservation or a GpuBooking as its spec asks for it. [`assignment`] has the capacity that it was given.

mod access;
pub mod assignment;
pub mod calendar;
pub(crate) mod demand;
pub(crate) mod flags;
pub(crate) mod grant;
pub(crate) mod moves;
pub mod schedule;
mod series;
mod timing;
pub(crate) mod waiting_owners;

use std::sync::Arc;

use kube::ResourceExt;

use self::access::Access;
use self::demand::{Demand, Hosts};
pub use self::flags::{FLAGS, Flag};
use self::grant::Grant;
use self::timing::Timing;
use super::pod::Pod;
use crate::api::reservation::GpuReservationSpec;
use crate::api::scalar::Scalar;
use crate::api::{GpuReservation, keys};
use crate::parse::time::{DAY, HOUR, Seconds, Time};
use crate::parse::{At, Invalid, Name, duration};

/// By default, a GpuBooking's `holdBefore` is its own length, so that it idles no more than it pays for. But it is at
/// least this.
const SHORTEST_HOLD: Seconds = HOUR;

#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    /// For a GpuBooking, its namespace and name, as `physics/paper`.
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
    /// Only a GpuBooking has one.
    pub grant: Option<Arc<Grant>>,
}

impl Reservation {
    pub fn parse(object: &GpuReservation, now: Time) -> Result<Self, Invalid> {
        let spec = &object.spec;
        let grant = Self::grant_of(object)?;
        let terms = grant.as_ref().map(|grant| grant.terms.clone()).unwrap_or_default();
        let flags = flags::parse(&[&spec.flags[..], &terms.flags].concat()).at("spec.flags")?;
        let is_maint = flags.contains(&Flag::Maint);
        let access = parse_access(spec, grant.as_ref(), &flags)?;
        let mut demand = Demand::parse(spec)?;
        if let Some(grant) = &grant {
            demand.also_within = grant.partitions.clone();
        }
        let length = |text: &Option<Scalar>, field: &str| {
            text.as_ref().map(|text| duration::parse(&text.text())).transpose().at(field)
        };
        let purge_after_idle = length(&spec.purge_after_idle, "spec.purgeAfterIdle")?;
        if purge_after_idle == Some(0) {
            return Err(Invalid::new("spec.purgeAfterIdle", "is 0, which would end it as it starts"));
        }
        let timing = Timing::parse(spec, now)?;
        let created = object.creation_timestamp().map_or(now, |time| time.0.as_second());
        let default_hold_before = if terms.holds_by_length {
            Some(timing.schedule(created).length.max(SHORTEST_HOLD))
        } else {
            is_maint.then_some(DAY)
        };
        Ok(Self {
            name: object.key(),
            uid: object.uid().unwrap_or_default().into(),
            generation: object.metadata.generation.unwrap_or(1),
            created,
            timing,
            demand: Arc::new(demand),
            access,
            flags,
            hold_before: length(&spec.hold_before, "spec.holdBefore")?
                .or(terms.hold_before)
                .or(default_hold_before),
            max_start_delay: length(&spec.max_start_delay, "spec.maxStartDelay")?.or(terms.max_start_delay),
            purge_after_idle: purge_after_idle.or(terms.purge_after_idle),
            grant: grant.map(Arc::new),
        })
    }

    /// Returns `None` for a GpuReservation, which has no namespace.
    fn grant_of(object: &GpuReservation) -> Result<Option<Grant>, Invalid> {
        let Some(namespace) = object.namespace() else { return Ok(None) };
        let grant = object.annotations().get(keys::GRANT).and_then(|text| serde_json::from_str(text).ok());
        let grant = grant.ok_or_else(|| {
            Invalid::new(
                keys::GRANT,
                "is missing or damaged, so the operator's webhook never saw the booking",
            )
        })?;
        Ok(Some(Grant { namespace: namespace.into(), ..grant }))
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

    /// Whether it evicts the pods that its `holdBefore` has let in, if they still run at its start. A GpuBooking with the
    /// default `holdBefore` does, since nobody has chosen that it should start short.
    pub fn evicts_latecomers(&self) -> bool {
        self.grant.as_ref().is_some_and(|grant| grant.terms.holds_by_length) && !self.has(Flag::IgnoreJobs)
    }

    /// Whether its nodes are never replaced.
    pub fn is_static(&self) -> bool {
        self.has(Flag::StaticAlloc) || self.has(Flag::Maint)
    }

    /// Whether it keeps its nodes before its start, whoever else could use them.
    pub fn is_pinned(&self) -> bool {
        self.is_static() || matches!(self.demand.hosts, Hosts::Named(_)) || self.demand.takes_every_node()
    }

    /// Whether pods that name it become ordinary pods when it is over.
    pub fn releases_pods(&self) -> bool {
        self.has(Flag::Flex) || self.has(Flag::NoHoldJobsAfter)
    }
}

fn parse_access(spec: &GpuReservationSpec, grant: Option<&Grant>, flags: &[Flag]) -> Result<Access, Invalid> {
    let given = spec.access.as_ref().filter(|access| **access != Default::default());
    if let Some(grant) = grant {
        Access::within(&grant.namespace, given)
    } else if let Some(given) = given {
        Access::parse(given)
    } else if flags.contains(&Flag::Maint) {
        Ok(Access::default())
    } else {
        Err(Invalid::new("spec.access", "admits nobody; give namespaces, users or groups"))
    }
}
