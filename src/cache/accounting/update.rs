//! Brings the whole usage up to date: with the shards of the ledger that were read or deleted, and with the clock.

use std::sync::Arc;

use crate::cache::ledger_store::IncomingShard;
use crate::cache::{Cache, UnrecordedEnd};
use crate::model::policy::Policy;
use crate::parse::Name;
use crate::quota::borrowing::Borrowing;
use crate::quota::charging::{Accountant, ChargedUntil};
use crate::quota::ledger::SHARDS;

impl Cache {
    /// Takes in the ledger shards that were read or deleted, and charges up to now. Call it only after the
    /// watches have finished their first lists.
    pub fn update_usage(&mut self) {
        self.drop_usage_of_old_term();
        if !self.leadership.was_last_to_lead() {
            return;
        }
        let incoming =
            self.ledgers.take_incoming(|policy| self.usage.knows_periods_of(&self.cluster, policy));
        let has_read_shards = !self.usage.is_loaded || !incoming.is_empty();
        self.usage.is_loaded = true;
        let now = self.now.wall;
        let is_new_second = self.usage_updated_at != now;
        self.usage_updated_at = now;
        let borrowers = if is_new_second || has_read_shards { self.update_borrowing() } else { Vec::new() };
        if has_read_shards {
            let charged_until = self.adopt(incoming);
            self.catch_up(&charged_until);
        }
        self.reset_deleted_shards();
        for uid in &borrowers {
            self.account(uid, None);
        }

        let are_bookings_due = self.bookings_charged_at < now;
        self.bookings_charged_at = now;
        if are_bookings_due {
            self.charge_bookings();
        }

        if !is_new_second && !has_read_shards {
            return;
        }
        let policies: Vec<_> = self.usage.by_policy.keys().cloned().collect();
        for policy in policies {
            // This charges the policy's running pods up to now.
            self.accountant(None).of_policy(&policy);
            if let Some(limits) = self.cluster.policy(&policy).and_then(Policy::limits)
                && let Some(policy_usage) = self.usage.by_policy.get_mut(&policy)
                && (has_read_shards || !policy_usage.are_draws_current())
            {
                policy_usage.count_draws(&self.cluster, limits);
            }
        }
    }

    /// Works out afresh who borrows. Returns the UIDs of the pods whose rates that changes.
    fn update_borrowing(&mut self) -> Vec<Name> {
        let is_recorded = self.cluster.policies().any(|policy| policy.limits().is_some());
        let mut borrowing = Borrowing::default();
        if is_recorded && !self.cluster.teams.quotas.is_empty() {
            self.count_teams();
            if self.usage.borrowing.is_up_to_date(&self.cluster) {
                return Vec::new();
            }
            borrowing = Borrowing::of(&self.cluster, self.now.wall);
        }
        let mut changed = borrowing.changes_since(&self.usage.borrowing);
        changed.retain(|key| self.pods.contains_key(key));
        self.usage.borrowing = Arc::new(borrowing);
        changed
    }

    /// Merges shards that were read into the usage. Returns the time up to which each shard has charged its
    /// pods.
    fn adopt(&mut self, incoming: Vec<IncomingShard>) -> ChargedUntil {
        // The shards that we have already are up to date.
        let known =
            self.usage.by_policy.keys().flat_map(|policy| (0..SHARDS).map(|index| (policy.clone(), index)));
        let mut charged_until: ChargedUntil = known.map(|id| (id, self.now())).collect();
        let mut accountant = self.accountant(None);
        for IncomingShard { id: (policy, index), shard } in incoming {
            match shard {
                Ok(shard) => {
                    for namespace in shard.running.keys() {
                        accountant.usage.index.note_charge(namespace, &policy);
                    }
                    charged_until.insert((policy.clone(), index), shard.as_of);
                    accountant.of_policy(&policy).adopt([shard]);
                }
                Err(cause) => accountant.of_policy(&policy).set_damaged(index, cause),
            }
        }
        charged_until
    }

    /// Applies what has happened to pods since the shards were stored.
    fn catch_up(&mut self, charged_until: &ChargedUntil) {
        let mut accountant = Accountant {
            cluster: &self.cluster,
            usage: &mut self.usage,
            charged_until: Some(charged_until),
            now: self.now.wall,
        };
        for UnrecordedEnd { pod, ended_at, record } in self.unrecorded_ends.values_mut() {
            let is_new_to_a_ledger = accountant.close(pod, Some(*ended_at));
            if is_new_to_a_ledger && let Some(record) = record.take() {
                self.finished.push(record);
            }
        }
        accountant.charge_bookings();
        accountant.close_vanished(self.pods.values());
        self.account_for_all(Some(charged_until));
        self.unrecorded_ends.retain(|_, end| self.ledgers.awaits_policy_of(&end.pod));
        self.line_up_all();
    }

    /// Resets the usage of deleted shards, since deleting a shard is how an administrator asks for that. The pods
    /// are accounted for again only once, however many shards were deleted.
    fn reset_deleted_shards(&mut self) {
        let mut deleted = self.ledgers.take_deleted(self.now.wall);
        deleted.retain(|(policy, _)| self.usage.knows_periods_of(&self.cluster, policy));
        for (policy, index) in &deleted {
            self.accountant(None).of_policy(policy).reset(*index);
        }
        if !deleted.is_empty() {
            self.account_for_all(None);
        }
    }
}
