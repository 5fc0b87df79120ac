//! A finished period, which leaves its shard for a ConfigMap of its own.

use serde::{Deserialize, Serialize};

use super::period::Period;
use super::shard::{RETENTION, Shard, VERSION};
use crate::parse::Name;

/// One past period of one shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    pub version: u32,
    pub policy: Name,
    pub period: Period,
    /// A copy of the part of [`Shard::undated`] that is in this period.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undated: Vec<Period>,
}

impl Shard {
    /// Closed periods that can no longer change. Their usage by user is left out, as the history has that.
    pub fn archives(&self) -> impl Iterator<Item = Archive> {
        let is_settled = |period: &&Period| period.end.is_some_and(|end| end + RETENTION < self.as_of);
        self.closed.iter().filter(is_settled).map(|period| self.archive_of(period))
    }

    fn archive_of(&self, period: &Period) -> Archive {
        Archive {
            version: VERSION,
            policy: self.policy.clone(),
            period: Period {
                start: period.start,
                end: period.end,
                used: period.used.clone(),
                ..Period::default()
            },
            undated: self.undated_in(period).cloned().collect(),
        }
    }
}
