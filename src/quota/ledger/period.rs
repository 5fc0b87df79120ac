//! One shard's usage in one of its policy's periods.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::parse::Name;
use crate::parse::time::Time;
use crate::quota::accounts::ByAccount;
use crate::quota::rate::{Rate, Sums};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Period {
    pub start: Time,
    /// `None` for the present period.
    pub end: Option<Time>,
    /// TRES-seconds by namespace, with CPU and billing in thousandths and memory in bytes.
    pub used: BTreeMap<Name, Sums>,
    /// The usage in `used` by user. It lacks the shard's `undated` usage, which has no users.
    #[serde(default, skip_serializing_if = "ByAccount::is_empty")]
    pub by_user: ByAccount,
    /// Whether the usage of some users was moved to the unknown user, to keep the shard small.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_forgotten_users: bool,
}

impl Period {
    pub(in crate::quota) fn starting_at(start: Time) -> Self {
        Self { start, ..Self::default() }
    }

    pub fn add(&mut self, namespace: &Name, user: &Name, rate: &Rate, seconds: i128) {
        self.used.entry(namespace.clone()).or_default().add(rate, seconds);
        self.by_user.add(namespace, user, rate, seconds);
    }
}
