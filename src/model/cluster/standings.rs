//! The usage by which fair share orders the queue.

use std::collections::HashMap;

use crate::parse::Name;

/// A namespace's decayed usage, in thousandths of a TRES-second.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    /// The namespace's usage, divided by its share.
    pub per_share: u64,
    /// The usage of each of its users.
    pub users: HashMap<Name, u64>,
}

/// By namespace.
pub type Standings = HashMap<Name, Standing>;
