//! Writes to our resources that we approved, and that are not in force yet.
//!
//! A pod that is sent after such a write waits for it, so that one file can hold a rule and a pod that meets
//! it. The write may have been refused after us, so nobody waits until the API server says that it is stored.

use std::time::Duration;

use crate::model::now::Monotonic;
use crate::parse::Name;

/// The longest that a stored write is waited for. A watch shows it within milliseconds.
pub const EXPECT_FOR: Duration = Duration::from_millis(1500);
/// A pod waits for the last few writes only, since each costs it a read. They come in order.
const LAST_FEW: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct PendingWrite {
    pub kind: Name,
    pub name: Name,
    pub uid: Name,
    pub generation: i64,
    /// Only this user's pods wait for it. A booking takes time to decide, which is nobody else's concern.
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

    pub fn fulfil(&mut self, uid: &str, generation: i64) {
        self.0.retain(|write| write.uid != uid || write.generation > generation);
    }

    pub fn awaited_by(&self, user: &str, now: Monotonic) -> Vec<PendingWrite> {
        let open = self.0.iter().rev().take_while(|write| now.since(write.approved) < EXPECT_FOR);
        open.filter(|write| write.only_for.as_ref().is_none_or(|only| only == user))
            .take(LAST_FEW)
            .cloned()
            .collect()
    }

    pub fn is_open(&self, write: &PendingWrite, now: Monotonic) -> bool {
        now.since(write.approved) < EXPECT_FOR && self.0.contains(write)
    }
}
