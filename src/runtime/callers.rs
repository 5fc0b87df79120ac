//! Tells the API server's calls from a stranger's, by a secret in each webhook's path.
//!
//! A path is `/DOOR/EPOCH-SIGNATURE`. The epoch is the time in milliseconds at which the paths were last changed, and
//! only a replica can sign it. A call that fails shows its URL to the user, so the paths change whenever one may
//! have failed, and older ones are refused soon afterwards.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::endpoint::Endpoint;
use super::peers::Peers;

/// Every API server has taken up a new path by then.
const OVERLAP: Duration = Duration::from_secs(10);
/// Some calls fail without our knowledge, so no path is kept for longer.
const LONGEST: Duration = Duration::from_secs(300);
/// By then every replica has seen a new path, and its own overlap is over.
const SETTLED: Duration = Duration::from_secs(60);

pub type Epoch = u64;

#[derive(Default)]
pub struct Callers {
    epochs: Mutex<Epochs>,
    /// The paths were changed after the last call that may have failed.
    is_private: AtomicBool,
}

#[derive(Default)]
struct Epochs {
    /// Older paths are refused.
    oldest: Epoch,
    /// The epoch that every webhook has had since then.
    published: Option<(Epoch, Instant)>,
}

fn clock() -> Epoch {
    jiff::Timestamp::now().as_millisecond().unsigned_abs()
}

pub fn path(peers: &Peers, endpoint: Endpoint, epoch: Epoch) -> String {
    let signed = format!("{}/{epoch}", endpoint.path());
    // A Service's path may have only what a DNS name may.
    let signature: String =
        peers.mac(&signed).as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{signed}-{signature}")
}

/// The epoch of a path that a replica made for this door.
pub fn epoch_of(peers: &Peers, endpoint: Endpoint, given: &str) -> Option<Epoch> {
    let epoch = given.rsplit_once('/')?.1.split_once('-')?.0.parse().ok()?;
    // Signing both sides hides from a caller how much of its guess was right.
    (peers.mac(given).as_ref() == peers.mac(&path(peers, endpoint, epoch)).as_ref()).then_some(epoch)
}

impl Callers {
    pub fn is_api_server(&self, peers: &Peers, endpoint: Endpoint, path: &str) -> bool {
        epoch_of(peers, endpoint, path).is_some_and(|epoch| epoch >= self.epochs.lock().honoured_from())
    }

    /// Has the paths changed at the next chance.
    pub fn suspect_leak(&self) {
        self.is_private.store(false, Ordering::Relaxed);
    }

    /// The epoch that the webhooks should have, given the newest that one of them has.
    pub fn wanted(&self, found: Option<Epoch>) -> Epoch {
        let published = self.epochs.lock().published;
        let newest = found.max(published.map(|(epoch, _)| epoch)).unwrap_or(0);
        // One change at a time, so that a user who makes calls fail cannot keep an old path alive.
        let may_change = published.is_none_or(|(_, since)| since.elapsed() > OVERLAP);
        let is_old = clock().saturating_sub(newest) > LONGEST.as_millis() as Epoch;
        if may_change && (!self.is_private.swap(true, Ordering::Relaxed) || is_old) {
            return clock().max(newest + 1);
        }
        newest
    }

    /// Notes that every webhook now has this epoch. Until then they had `before`, or a later one.
    pub fn published(&self, epoch: Epoch, before: Option<Epoch>) {
        let mut epochs = self.epochs.lock();
        // A new replica need not honour what had been replaced long before it started.
        let is_settled = |before: &Epoch| clock().saturating_sub(*before) > SETTLED.as_millis() as Epoch;
        epochs.oldest = epochs.honoured_from().max(before.filter(is_settled).unwrap_or(0));
        if epochs.published.is_none_or(|(known, _)| known < epoch) {
            epochs.published = Some((epoch, Instant::now()));
        }
    }
}

impl Epochs {
    fn honoured_from(&self) -> Epoch {
        match self.published {
            Some((epoch, since)) if since.elapsed() > OVERLAP => epoch,
            _ => self.oldest,
        }
    }
}
