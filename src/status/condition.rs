//! The conditions in a status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, Condition};

use crate::parse::Invalid;
use crate::parse::time::{self, Time};

/// A condition, without its times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConditionValue {
    pub is_true: bool,
    pub reason: &'static str,
    pub message: String,
}

impl ConditionValue {
    pub fn yes(reason: &'static str, message: impl Into<String>) -> Self {
        Self { is_true: true, reason, message: message.into() }
    }

    pub fn no(reason: &'static str, message: impl Into<String>) -> Self {
        Self { is_true: false, reason, message: message.into() }
    }

    pub fn invalid(invalid: &Invalid) -> Self {
        Self::no("Invalid", invalid.to_string())
    }
}

pub fn api_time(at: Time) -> Option<meta::Time> {
    time::timestamp(at).map(meta::Time)
}

/// Builds a condition. It keeps the `lastTransitionTime` from `earlier` for as long as the condition's status
/// stays the same.
pub fn condition(
    type_: &str,
    value: &ConditionValue,
    generation: i64,
    earlier: &[Condition],
    now: Time,
) -> Condition {
    let status = if value.is_true { "True" } else { "False" };
    let same = earlier.iter().find(|condition| condition.type_ == type_ && condition.status == status);
    let since = same.map(|condition| condition.last_transition_time.clone()).or(api_time(now));
    Condition {
        type_: type_.into(),
        status: status.into(),
        reason: value.reason.into(),
        message: value.message.clone(),
        observed_generation: Some(generation),
        last_transition_time: since.unwrap_or(meta::Time(jiff::Timestamp::UNIX_EPOCH)),
    }
}
