//! One shard of a policy's ledger: what it holds, and how it is kept small.

use std::collections::BTreeMap;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::draws::Draws;
use super::period::Period;
use super::run::Group;
use crate::model::policy::periods::Periods;
use crate::parse::Name;
use crate::parse::time::{MINUTE, Seconds, Time};
use crate::quota::accounts::ByAccount;
use crate::quota::decay::{Decay, Decayed};

/// The format that we write. `version1.rs` opens the format before it.
pub const VERSION: u32 = 2;
/// With more users than this in its period, a shard forgets the idle users. Its ConfigMap could not hold much more
/// than twice as many.
const MANY_USERS: usize = 3000;
/// How long a shard remembers that a pod has ended, so that the pod is not charged twice. A closed period can
/// be corrected for the same time.
pub const RETENTION: Seconds = 2 * MINUTE;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Shard {
    pub(super) version: u32,
    pub policy: Name,
    /// The index of this shard.
    pub shard: usize,
    /// The time up to which the running pods have been charged.
    pub as_of: Time,
    /// The present period.
    pub period: Period,
    /// Periods that have ended and are not archived yet.
    pub closed: Vec<Period>,
    /// The days that have no record in the history yet.
    #[serde(default)]
    pub days: BTreeMap<Date, ByAccount>,
    /// The last day that has a record in the history. Any later correction of that day goes to the day after.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_recorded: Option<Date>,
    /// The usage that the shard had in format version 1, which knows neither days nor users.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undated: Vec<Period>,
    /// The running pods, by namespace and then in the order of their users.
    pub running: BTreeMap<Name, Vec<Group>>,
    /// The pods whose charge ended within the last [`RETENTION`], by key. They must not be charged again.
    pub ended: BTreeMap<Name, Time>,
    /// `None` unless the policy has `fairShare`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decayed: Option<Decayed>,
    /// `None` in every shard but [`TOP_UPS`](super::keys::TOP_UPS).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draws: Option<Draws>,
}

impl Shard {
    pub fn new(policy: &Name, shard: usize, periods: &Periods, now: Time) -> Self {
        let start = periods.around(now).start;
        Self {
            version: VERSION,
            policy: policy.clone(),
            shard,
            as_of: now,
            period: Period::starting_at(start),
            closed: Vec::new(),
            days: BTreeMap::new(),
            last_recorded: None,
            undated: Vec::new(),
            running: BTreeMap::new(),
            ended: BTreeMap::new(),
            decayed: None,
            draws: None,
        }
    }

    /// Starts, changes or ends the decayed usage. What was counted in another TRES is dropped.
    pub fn set_decay(&mut self, decay: Option<&Decay>) {
        let old = self.decayed.take();
        let Some(decay) = decay else { return };
        let used = match old {
            Some(old) if old.decay.tres == decay.tres => old.used,
            _ => BTreeMap::new(),
        };
        self.decayed = Some(Decayed { decay: decay.clone(), used });
    }

    /// If the period has many users, moves the usage of each user who has none in `days` to the unknown user. The
    /// history still has that usage by name.
    pub fn forget_idle_users(&mut self) {
        if self.period.by_user.iter().count() <= MANY_USERS {
            return;
        }
        for (namespace, users) in &mut self.period.by_user.0 {
            let is_active = |user: &Name| self.days.values().any(|day| day.contains(namespace, user));
            let idle: Vec<_> = users.extract_if(.., |user, _| !is_active(user)).collect();
            for (_, used) in idle {
                users.entry(Name::default()).or_default().add_sums(&used, 1);
            }
        }
        self.period.has_forgotten_users = true;
    }

    /// The oldest day, if it can no longer change.
    pub fn finished_day(&self, periods: &Periods) -> Option<(Date, &ByAccount)> {
        let (&date, used) = self.days.first_key_value()?;
        (date < periods.date_at(self.as_of - RETENTION)).then_some((date, used))
    }
}
