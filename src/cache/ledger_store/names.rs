//! The names, labels and key of the ConfigMaps in which usage is stored.

use crate::parse::Name;
use crate::quota::ledger::TOP_UPS;

/// The label that says what a ConfigMap holds. The next four constants are its values.
pub const LABEL: &str = "gres.dev/ledger";
/// A shard of the ledger.
pub const CURRENT: &str = "current";
/// The archive of a past period.
pub const PAST: &str = "past";
/// A record of the history.
pub const HISTORY: &str = "history";
/// The use of reservations.
pub const RESERVATIONS: &str = "reservations";
/// The label by which records of the history are selected.
pub const SHARD: &str = "gres.dev/shard";
/// The key of the JSON in a ConfigMap's data.
pub const KEY: &str = "ledger.json";
const PREFIX: &str = "gres-ledger-";

/// A policy's name, and the index of one of its shards.
pub type Id = (Name, usize);

/// The name of a shard's ConfigMap, such as `gres-ledger-lab-3`.
pub fn name_of((policy, index): &Id) -> String {
    format!("{PREFIX}{policy}-{index}")
}

/// The shard that a ConfigMap of this name holds, if any.
pub fn id_of(name: &str) -> Option<Id> {
    let (policy, index) = name.strip_prefix(PREFIX)?.rsplit_once('-')?;
    let index: usize = index.parse().ok()?;
    if index > TOP_UPS {
        return None;
    }
    let id = (policy.into(), index);
    // An index such as `03` parses too, but we would never write that name.
    (name_of(&id) == name).then_some(id)
}
