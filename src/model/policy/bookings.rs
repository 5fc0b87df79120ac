//! A policy's `bookings`: how much its namespaces may book with GpuBookings, and on which terms.

use crate::api::policy as api;
use crate::api::scalar::Scalar;
use crate::model::reservation::flags::{self, Flag};
use crate::model::reservation::grant::Terms;
use crate::model::tres_list::{TresList, parse_map};
use crate::parse::time::{NEVER, Seconds};
use crate::parse::tres::Tres;
use crate::parse::{At, Invalid, duration};

const FIELD: &str = "spec.pods.bookings";

/// What the namespaces of a policy may book.
#[derive(Clone, Debug, PartialEq)]
pub struct Allowance {
    pub per_namespace: TresList,
    pub per_user: TresList,
    /// Each is [`NEVER`] if there is no limit.
    pub max_duration: Seconds,
    pub max_ahead: Seconds,
    pub terms: Terms,
}

impl Allowance {
    pub fn parse(spec: &api::Bookings) -> Result<Self, Invalid> {
        let at = |name: &str| format!("{FIELD}.{name}");
        let length = |given: &Option<Scalar>, name: &str| {
            given.as_ref().map(|given| duration::parse(&given.text())).transpose().at(at(name))
        };
        let positive_length = |given: &Option<Scalar>, name: &str| match length(given, name)? {
            Some(0) => Err(Invalid::new(at(name), "is 0; to set no limit, leave it out")),
            length => Ok(length),
        };
        let flags = flags::parse(&spec.flags).at(at("flags"))?;
        if let Some(flag) = flags.iter().find(|flag| matches!(flag, Flag::Flex | Flag::Maint)) {
            return Err(Invalid::new(
                at("flags"),
                format!("{flag:?} would let a booking take more than its allowance"),
            ));
        }
        Ok(Self {
            per_namespace: parse_map(&spec.max_tres, &at("maxTres"), Tres::amount)?,
            per_user: parse_map(&spec.max_tres_per_user, &at("maxTresPerUser"), Tres::amount)?,
            max_duration: positive_length(&spec.max_duration, "maxDuration")?.unwrap_or(NEVER),
            max_ahead: length(&spec.max_ahead, "maxAhead")?.unwrap_or(NEVER),
            terms: Terms {
                flags: flags.iter().map(|flag| format!("{flag:?}")).collect(),
                hold_before: length(&spec.hold_before, "holdBefore")?,
                holds_by_length: false,
                max_start_delay: length(&spec.max_start_delay, "maxStartDelay")?,
                purge_after_idle: positive_length(&spec.purge_after_idle, "purgeAfterIdle")?,
            },
        })
    }
}
