//! What pools have drawn from top-ups. A top-up is granted once, so what one period draws is gone in the next.
//!
//! A pool draws as its usage passes its budget. Each count adds only the usage that earlier counts have not covered,
//! so it does no harm to count again after a crash or a restore.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::period::Period;
use crate::model::cluster::Cluster;
use crate::model::pod::account::Account;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::{Per, PoolId};
use crate::model::policy::top_ups::{TopUp, TopUpId};
use crate::parse::time::Time;
use crate::parse::tres::Tres;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Draws {
    /// The end of the last period that is in `past`.
    until: Time,
    /// The sum of the draws of all archived periods.
    past: Drawn,
    /// By their end, the periods that have ended and can still be corrected.
    closed: BTreeMap<Time, Drawn>,
    present: Drawn,
    /// When each top-up was first seen, in the order of their IDs. A period that had ended by then draws nothing on it.
    granted: Vec<(TopUpId, Time)>,
}

/// TRES-seconds by pool and top-up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "Vec<StoredDraw>", from = "Vec<StoredDraw>")]
struct Drawn(BTreeMap<PoolId, BTreeMap<TopUpId, i128>>);

/// One entry of [`Drawn`] as it is stored: `[pool, topUp, amount]`.
#[derive(Serialize, Deserialize)]
// The error for a damaged entry is shown to users, and should not name this type.
#[serde(expecting = "a tuple of size 3")]
struct StoredDraw(PoolId, TopUpId, i128);

impl Drawn {
    fn get(&self, pool: &PoolId, id: &TopUpId) -> i128 {
        self.0.get(pool).and_then(|drawn| drawn.get(id)).copied().unwrap_or(0)
    }

    /// What a pool has drawn on all top-ups of one TRES.
    fn total(&self, pool: &PoolId, tres: &Tres) -> i128 {
        let Some(by_top_up) = self.0.get(pool) else { return 0 };
        by_top_up.iter().filter(|(id, _)| id.tres == *tres).map(|(_, amount)| amount).sum()
    }

    fn add(&mut self, pool: PoolId, id: TopUpId, amount: i128) {
        let sum = self.0.entry(pool).or_default().entry(id).or_default();
        *sum = sum.saturating_add(amount);
    }

    fn add_all(&mut self, draws: Vec<StoredDraw>) {
        for StoredDraw(pool, id, amount) in draws {
            self.add(pool, id, amount);
        }
    }

    fn retain_top_ups(&mut self, ids: &BTreeSet<&TopUpId>) {
        for by_top_up in self.0.values_mut() {
            by_top_up.retain(|id, _| ids.contains(id));
        }
        self.0.retain(|_, by_top_up| !by_top_up.is_empty());
    }
}

impl From<Drawn> for Vec<StoredDraw> {
    fn from(drawn: Drawn) -> Self {
        let mut stored = Vec::new();
        for (pool, by_top_up) in drawn.0 {
            for (id, amount) in by_top_up {
                stored.push(StoredDraw(pool.clone(), id, amount));
            }
        }
        stored
    }
}

impl From<Vec<StoredDraw>> for Drawn {
    fn from(stored: Vec<StoredDraw>) -> Self {
        let mut drawn = Self::default();
        drawn.add_all(stored);
        drawn
    }
}

/// What the draws are counted from: one policy's limits, and its usage in all shards.
pub struct DrawInputs<'a> {
    pub cluster: &'a Cluster,
    pub limits: &'a Limits,
    /// The periods that have ended and are not archived yet, by their end.
    pub closed: BTreeMap<Time, PeriodParts<'a>>,
    pub present: PeriodParts<'a>,
    /// The accounts that have a running pod.
    pub running: BTreeSet<Account>,
}

/// One period of a policy, of which each shard has a part.
#[derive(Default)]
pub struct PeriodParts<'a> {
    pub parts: Vec<&'a Period>,
    /// The usage that `parts` had when their shards were migrated from format version 1. It counts
    /// against the budget, but draws on no top-up even if it is over the budget.
    pub undated: Vec<&'a Period>,
}

/// One pool's use of one TRES in one period.
#[derive(Default)]
struct PoolInPeriod<'a> {
    used: i128,
    /// The part of `used` that is undated.
    undated: i128,
    top_ups: BTreeMap<&'a TopUpId, UsableTopUp<'a>>,
}

/// A top-up that some of a pool's accounts may use. Those accounts are its owners.
struct UsableTopUp<'a> {
    top_up: &'a TopUp,
    used_by_owners: i128,
    has_running_owner: bool,
}

/// Whose a top-up is, in the order in which a pool draws on top-ups.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Owners {
    WholePool,
    /// Some of the pool's accounts, of which at least one has a running pod.
    Running,
    Idle,
}

impl UsableTopUp<'_> {
    fn owners(&self, pool: &PoolId, per: Per) -> Owners {
        let Account { namespace, user } = &self.top_up.id.owner;
        let covers_all_namespaces = namespace.is_empty() || pool.namespace().is_some();
        let covers_all_users = user.is_empty() || per == Per::User;
        if covers_all_namespaces && covers_all_users {
            Owners::WholePool
        } else if self.has_running_owner {
            Owners::Running
        } else {
            Owners::Idle
        }
    }
}

impl Draws {
    fn granted_at(&self, id: &TopUpId) -> Option<Time> {
        let index = self.granted.binary_search_by(|(other, _)| other.cmp(id)).ok()?;
        let (_, granted_at) = self.granted[index];
        Some(granted_at)
    }

    fn is_in_force(&self, top_up: &TopUp, at: Time) -> bool {
        self.granted_at(&top_up.id) <= Some(at) && at < top_up.until
    }

    /// Every amount that is recorded, in any period.
    pub fn amounts(&self) -> impl Iterator<Item = i128> {
        let periods = [&self.past, &self.present].into_iter().chain(self.closed.values());
        periods.flat_map(|drawn| drawn.0.values()).flat_map(BTreeMap::values).copied()
    }

    /// What earlier periods have left of a top-up for a pool.
    pub fn remaining(&self, top_up: &TopUp, pool: &PoolId) -> i128 {
        let earlier = self.closed.values().chain([&self.past]).map(|drawn| drawn.get(pool, &top_up.id));
        (top_up.amount - earlier.sum::<i128>()).max(0)
    }

    /// Brings the draws up to date with the usage in the closed periods and in the present period.
    pub fn count(&mut self, inputs: &DrawInputs, now: Time) {
        self.follow_top_ups(inputs.limits, now);
        self.move_archived_to_past(&inputs.closed);
        for (&end, parts) in inputs.closed.range(self.until.saturating_add(1)..) {
            // A period that has only just ended has its draws so far in `present`.
            let so_far = self.closed.remove(&end).unwrap_or_else(|| std::mem::take(&mut self.present));
            let drawn = self.draw(so_far, inputs, parts, end - 1);
            self.closed.insert(end, drawn);
        }
        let so_far = std::mem::take(&mut self.present);
        self.present = self.draw(so_far, inputs, &inputs.present, now);
    }

    /// Notes the policy's new top-ups as granted now, and forgets the top-ups that were removed from it.
    fn follow_top_ups(&mut self, limits: &Limits, now: Time) {
        let ids: BTreeSet<_> = limits.top_ups.ids().collect();
        self.granted = ids.iter().map(|&id| (id.clone(), self.granted_at(id).unwrap_or(now))).collect();
        self.past.retain_top_ups(&ids);
        self.present.retain_top_ups(&ids);
        for drawn in self.closed.values_mut() {
            drawn.retain_top_ups(&ids);
        }
    }

    fn move_archived_to_past(&mut self, still_in_shards: &BTreeMap<Time, PeriodParts>) {
        for (end, archived) in self.closed.extract_if(.., |end, _| !still_in_shards.contains_key(end)) {
            self.past.add_all(archived.into());
            self.until = self.until.max(end);
        }
    }

    /// Adds to one period's draws the usage over the budget that they do not cover yet. It draws only on the top-ups
    /// that are in force at the time `at`.
    fn draw(&self, mut drawn: Drawn, inputs: &DrawInputs, parts: &PeriodParts, at: Time) -> Drawn {
        for (tres, base) in &inputs.limits.budgets {
            for (pool, PoolInPeriod { used, undated, top_ups }) in inputs.usage_by_pool(tres, parts) {
                let mut uncovered = used - undated.max(*base) - drawn.total(&pool, tres);
                let mut top_ups: Vec<_> =
                    top_ups.into_values().filter(|usable| self.is_in_force(usable.top_up, at)).collect();
                // Of top-ups that are otherwise alike, the least drawn goes first, so that they take turns.
                top_ups.sort_by_key(|usable| {
                    let owners = usable.owners(&pool, inputs.limits.per);
                    (owners, usable.top_up.until, drawn.get(&pool, &usable.top_up.id))
                });
                for UsableTopUp { top_up, used_by_owners, .. } in top_ups {
                    let most = self.remaining(top_up, &pool).min(used_by_owners);
                    let more = uncovered.min(most - drawn.get(&pool, &top_up.id));
                    if more > 0 {
                        uncovered -= more;
                        drawn.add(pool.clone(), top_up.id.clone(), more);
                    }
                }
            }
        }
        drawn
    }
}

impl<'a> DrawInputs<'a> {
    fn usage_by_pool(&self, tres: &'a Tres, period: &PeriodParts) -> BTreeMap<PoolId, PoolInPeriod<'a>> {
        let limits = self.limits;
        let mut pools = BTreeMap::<PoolId, PoolInPeriod>::new();
        for row in period.parts.iter().flat_map(|part| part.by_user.iter()) {
            let account = Account::new(row.namespace, row.user);
            let used = row.used.get(self.cluster, tres);
            let pool = pools.entry(limits.per.pool(&account)).or_default();
            pool.used += used;
            for top_up in limits.top_ups.open_to(&account, tres) {
                let unused = UsableTopUp { top_up, used_by_owners: 0, has_running_owner: false };
                let usable = pool.top_ups.entry(&top_up.id).or_insert(unused);
                usable.used_by_owners += used;
                usable.has_running_owner |= self.running.contains(&account);
            }
        }
        // Undated usage has no user, so it is in no user's pool.
        if limits.per != Per::User {
            for (namespace, sums) in period.undated.iter().flat_map(|part| &part.used) {
                let used = sums.get(self.cluster, tres);
                let pool = pools.entry(limits.per.pool(&Account::new(namespace, ""))).or_default();
                pool.used += used;
                pool.undated += used;
            }
        }
        pools
    }
}
