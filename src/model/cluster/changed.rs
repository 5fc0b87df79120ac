//! Where room has come free or was taken, since the queue last looked.

use std::collections::BTreeSet;

use crate::model::pod::account::Account;
use crate::parse::Name;

#[derive(Clone, Debug, Default)]
pub struct Places {
    pub nodes: BTreeSet<Name>,
    /// Each account stands for the pools that it is in.
    pub accounts: BTreeSet<Account>,
}

impl Places {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.accounts.is_empty()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Changed {
    /// Anything may have changed anywhere.
    pub everything: bool,
    pub freed: Places,
    pub taken: Places,
}
