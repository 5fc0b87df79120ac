//! The stored record of usage.
//!
//! A policy's ledger is split by namespace into shards, each stored whole in one write. A shard
//! says what was used up to `asOf` *and* which pods were running then, so whoever reads it can
//! carry on from that second and charge nothing twice.
//!
//! `version1.rs` opens what older releases stored.

mod archive;
mod charges;
pub(crate) mod draws;
mod keys;
pub(crate) mod period;
mod run;
mod shard;
mod stored;
pub(crate) mod version1;

pub use self::archive::Archive;
pub use self::charges::Stopped;
pub use self::keys::{SHARDS, TOP_UPS, key_of, shard_of};
pub use self::run::{Counts, Group, Run, groups};
pub use self::shard::{RETENTION, Shard, VERSION};
pub(super) use self::stored::PLAUSIBLE_TIMES;
