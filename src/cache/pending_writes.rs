//! Writes to our resources that we approved, and that are not in force yet.
//!
//! A pod that is created after such a write waits for it, so that one manifest can have both a rule and a pod
//! that depends on it. The write may have been refused after we approved it, so a pod waits only if the API
//! server says that the write is stored.

use std::time::Duration;

use crate::model::now::Monotonic;
use crate::parse::Name;

/// The longest that a stored write is waited for. A watch shows it within milliseconds.
pub const EXPECT_FOR: Duration = Duration::from_millis(1500);
/// A pod waits only for this many of the latest writes, since each costs a read. Writes arrive in order, so
/// the earlier writes are in force by then.
const LAST_FEW: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct PendingWrite {
    pub kind: Name,
    pub name: Name,
    pub uid: Name,
    pub generation: i64,
    /// If set, only this user's pods wait for the write. A reservation takes time to book, and that should not
    /// delay other users.
    pub only_for: Option<Name>,
    pub approved: Monotonic,
}

#[derive(Debug, Default)]
pub struct PendingWrites(Vec<PendingWrite>);

impl PendingWrites {
    pub fn add(&mut self, write: PendingWrite) {
        self.0.retain(|earlier| write.approved.since(earlier.approved) < EXPECT_FOR);
        self.0.push(write);
    }

    /// Notes that the object is in force up to this generation, so that no pod waits for those writes.
    pub fn fulfil(&mut self, uid: &str, generation: i64) {
        self.0.retain(|write| write.uid != uid || write.generation > generation);
    }

    /// The names of the objects that were written.
    pub fn names(&self) -> Vec<Name> {
        self.0.iter().map(|write| write.name.clone()).collect()
    }

    /// The writes that a new pod of this user waits for, the latest first.
    pub fn awaited_by(&self, user: &str, now: Monotonic) -> Vec<PendingWrite> {
        let open = self.0.iter().rev().take_while(|write| now.since(write.approved) < EXPECT_FOR);
        let awaited = open.filter(|write| write.only_for.as_ref().is_none_or(|only| only == user));
        awaited.take(LAST_FEW).cloned().collect()
    }

    /// Whether pods still wait for the write.
    pub fn is_open(&self, write: &PendingWrite, now: Monotonic) -> bool {
        now.since(write.approved) < EXPECT_FOR && self.0.contains(write)
    }
}
