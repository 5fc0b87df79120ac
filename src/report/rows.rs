//! The rows of a usage report.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::parse::Name;
use crate::parse::time::Time;

/// Whose usage a row has.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Who {
    /// `None` for all namespaces.
    pub namespace: Option<Name>,
    pub user: Users,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Users {
    Named(Name),
    /// The users who may not be named to the reader.
    Others,
    Unknown,
    #[default]
    All,
}

/// Amounts are text, since an API server rounds large numbers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Row {
    pub policy: Name,
    pub who: Who,
    pub start: Option<Time>,
    pub end: Option<Time>,
    pub tres: String,
    pub used: String,
    pub budget: Option<String>,
    pub left: Option<String>,
    pub promised: Option<String>,
    /// The part of `used` that was beyond the team's guarantee. `None` for a TRES that cannot be guaranteed.
    pub borrowed: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub rows: Vec<Row>,
    /// What the rows leave out.
    pub warnings: BTreeSet<String>,
}
