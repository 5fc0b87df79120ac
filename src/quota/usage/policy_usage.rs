//! One policy's usage, and how it follows the clock and the policy's settings.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::pool_usage::{Horizon, PoolUsage, Promise};
use crate::model::pod::Pod;
use crate::model::pod::account::Account;
use crate::model::policy::Policy;
use crate::model::policy::periods::Periods;
use crate::model::policy::pools::{Per, PoolId};
use crate::parse::Name;
use crate::parse::time::Time;
use crate::quota::decay::Decay;
use crate::quota::ledger::{self, Run, Shard};
use crate::quota::rate::Rate;

/// What a pod counts for against the limits, from its approval until it is charged.
#[derive(Clone, Debug)]
pub struct AssumedUse {
    pub account: Account,
    pub rate: Rate,
    pub run: Run,
}

#[derive(Clone, Debug, Default)]
pub struct PolicyUsage {
    pub(super) name: Name,
    pub periods: Periods,
    pub horizon: Horizon,
    pub shards: BTreeMap<usize, Shard>,
    /// The shards that cannot be read, each with the reason. Such a shard is neither overwritten nor read as
    /// empty.
    pub damaged: BTreeMap<usize, String>,
    /// The shards that the API server refuses to store, each with the reason.
    pub unwritable: BTreeMap<usize, String>,
    /// The shards that must be stored soon, as when a pod has started or ended, or a period was reset.
    pub dirty: BTreeSet<usize>,
    /// The running pods, by UID.
    pub pods: HashMap<Name, Arc<Pod>>,
    /// What each assumed pod adds to the usage, by UID.
    pub(super) assumed: HashMap<Name, AssumedUse>,
    /// The usage of the whole policy and of each namespace, and with `per: User` of each user too.
    pub by_pool: BTreeMap<PoolId, PoolUsage>,
    /// What GpuBookings have still to use.
    pub promises: Vec<Promise>,
    pub(super) decay: Option<Decay>,
    pub(super) is_per_user: bool,
    /// When the draws on top-ups were last counted.
    pub(super) drawn_at: Time,
    /// When the charges for GpuBookings were last brought up to date.
    pub bookings_charged_until: Option<Time>,
    /// Rises whenever a charge starts or stops.
    pub revision: u64,
    /// Whether the last recount found nothing that runs or is promised, so that the sums do not change with time.
    pub(super) is_idle: bool,
}

impl PolicyUsage {
    pub fn new(name: &Name) -> Self {
        Self { name: name.clone(), ..Self::default() }
    }

    /// Charges the running pods up to `now`. If `periods` has changed, the usage so far still counts until
    /// the next reset of the new periods. Returns whether a period has ended.
    pub fn advance(&mut self, periods: &Periods, now: Time) -> bool {
        if now <= self.horizon.now && *periods == self.periods {
            return false;
        }
        let mut has_reset = false;
        let now = now.max(self.horizon.now);
        for (index, shard) in &mut self.shards {
            if shard.advance(periods, now) {
                self.dirty.insert(*index);
                has_reset = true;
            }
            shard.ended.retain(|_, at| *at + ledger::RETENTION > now);
        }
        let is_same_period = now < self.horizon.reset && *periods == self.periods;
        if is_same_period {
            self.horizon.now = now;
        } else {
            self.periods = periods.clone();
            self.horizon = Horizon::new(periods, now);
        }
        if has_reset || !is_same_period || !self.is_idle {
            self.recount();
        }
        has_reset
    }

    /// Takes over a policy's settings, apart from its periods.
    pub fn follow(&mut self, policy: &Policy) {
        self.set_decay(Decay::of(policy));
        let is_per_user = policy.limits().is_some_and(|limits| limits.per == Per::User);
        if is_per_user != self.is_per_user {
            self.is_per_user = is_per_user;
            self.recount();
        }
    }

    fn set_decay(&mut self, decay: Option<Decay>) {
        if decay != self.decay {
            for (index, shard) in &mut self.shards {
                shard.set_decay(decay.as_ref());
                self.dirty.insert(*index);
            }
            self.decay = decay;
        }
    }

    /// The shard with this index, or a new shard that begins at the time `at`.
    pub(super) fn shard_or_new(&mut self, index: usize, at: Time) -> &mut Shard {
        self.shards.entry(index).or_insert_with(|| {
            let mut shard = Shard::new(&self.name, index, &self.periods, at);
            shard.set_decay(self.decay.as_ref());
            shard
        })
    }
}
