//! Keeps the usage in step with the pods and with the stored ledger. Only the leader does this.

mod charges;
pub(super) mod pace;
pub mod policy_statuses;
pub mod quota_statuses;
mod storage;
mod update;

use super::Cache;
use super::ledger_store::LedgerStore;
use crate::quota::charging::{Accountant, ChargedUntil};
use crate::quota::usage::Usage;

impl Cache {
    /// Only the leader accounts for usage, and each of its terms starts afresh from what is stored. So this drops the
    /// usage and the ledgers of any earlier term.
    pub(super) fn drop_usage_of_old_term(&mut self) {
        let term = self.leadership.lease().term;
        if self.ledgers.term() != term || !self.leadership.was_last_to_lead() {
            self.ledgers = LedgerStore::new(term);
            self.usage = Usage::default();
        }
    }

    pub(super) fn accountant<'a>(&'a mut self, charged_until: Option<&'a ChargedUntil>) -> Accountant<'a> {
        Accountant { cluster: &self.cluster, usage: &mut self.usage, charged_until, now: self.now.wall }
    }
}
