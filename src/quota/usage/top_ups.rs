//! What a policy's pools have drawn on its top-ups, and what is left of those.

use std::collections::BTreeMap;

use super::PolicyUsage;
use crate::model::cluster::Cluster;
use crate::model::pod::account::Account;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::Per;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::parse::tres::Tres;
use crate::quota::draws::Parts;
use crate::quota::ledger::{self, TOP_UPS};

impl PolicyUsage {
    /// Counts the usage past the budgets against the top-ups. Unless `is_urgent`, it does so only once a second.
    pub fn count_draws(&mut self, cluster: &Cluster, limits: &Limits, is_urgent: bool) {
        let now = self.horizon.now;
        let is_stored = self.shards.contains_key(&TOP_UPS);
        let is_due = std::mem::replace(&mut self.drawn_at, now) < now || is_urgent;
        if !is_due || (limits.top_ups.is_empty() && !is_stored) || self.damaged.contains_key(&TOP_UPS) {
            return;
        }
        let mut closed = BTreeMap::<Time, Parts>::new();
        let mut present = Parts::default();
        for shard in self.shards.values() {
            for part in shard.closed.iter().chain([&shard.period]) {
                let parts = part.end.map_or(&mut present, |end| closed.entry(end).or_default());
                parts.parts.push(part);
                parts.undated.extend(shard.undated.iter().filter(|old| old.start == part.start));
            }
        }
        let groups = self.shards.values().flat_map(|shard| ledger::groups(&shard.running));
        let running = groups.map(|(namespace, group)| Account::new(namespace, &group.user)).collect();
        let before = self.shards.get(&TOP_UPS).and_then(|shard| shard.draws.as_ref());
        let mut draws = before.cloned().unwrap_or_default();
        draws.count(cluster, limits, (&closed, &present), &running, now);
        if before != Some(&draws) {
            self.shard(TOP_UPS, now).draws = Some(draws);
            self.dirty.insert(TOP_UPS);
        }
    }

    /// For each user, their account in the namespace where they may use the most of top-ups.
    pub fn best_accounts(&self, limits: &Limits) -> BTreeMap<&Name, Account> {
        if limits.per != Per::User || limits.top_ups.is_empty() {
            return BTreeMap::new();
        }
        let mut best = BTreeMap::<_, (i128, Account)>::new();
        let accounts = self.shards.values().flat_map(|shard| shard.period.by_user.iter());
        for (namespace, user, _) in accounts {
            let account = Account::new(namespace, user);
            let amount = limits
                .budgets
                .iter()
                .map(|(tres, _)| self.top_up(limits, tres, &account, self.horizon.now))
                .sum();
            if best.get(user).is_none_or(|(most, _)| *most < amount) {
                best.insert(user, (amount, account));
            }
        }
        best.into_iter().map(|(user, (_, account))| (user, account)).collect()
    }

    /// What an account's pool has left, from past periods, of the top-ups that the account may use at this time.
    pub fn top_up(&self, limits: &Limits, tres: &Tres, account: &Account, at: Time) -> i128 {
        let draws = self.shards.get(&TOP_UPS).and_then(|shard| shard.draws.as_ref());
        let open = limits.top_ups.open_to(account, tres).filter(|top_up| at < top_up.until);
        open.map(|top_up| draws.map_or(top_up.amount, |draws| draws.rest(top_up, &limits.per.pool(account))))
            .sum()
    }
}
