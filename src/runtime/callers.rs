//! Tells the API server's calls from anyone else's, by a secret in each webhook's path.
//!
//! A path is `/ENDPOINT/EPOCH-SIGNATURE`. The epoch is the time in milliseconds at which the paths were last
//! changed, and only a replica can sign it. When a call fails, the API server shows its URL to the user. So
//! the paths change whenever a call may have failed, and older paths are refused soon afterwards.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::endpoint::Endpoint;
use super::peers::Peers;

/// How long an old path still works after a change. By then every API server has taken up the new one.
const OVERLAP: Duration = Duration::from_secs(10);
/// The paths are changed at least this often, because some calls fail without our knowledge.
const LONGEST: Duration = Duration::from_secs(300);
/// This long after a change, every replica has seen the new paths and has stopped accepting the old ones.
const SETTLED: Duration = Duration::from_secs(60);

pub type Epoch = u64;

#[derive(Default)]
pub struct Callers {
    epochs: Mutex<Epochs>,
    /// Whether the paths are still secret: they were changed after the last call that may have failed.
    is_private: AtomicBool,
}

#[derive(Default)]
struct Epochs {
    /// Paths with an epoch before this one are refused.
    oldest: Epoch,
    /// The newest epoch that every webhook is known to have, and when this replica learned that.
    published: Option<(Epoch, Instant)>,
}

fn clock() -> Epoch {
    jiff::Timestamp::now().as_millisecond().unsigned_abs()
}

pub fn path(peers: &Peers, endpoint: Endpoint, epoch: Epoch) -> String {
    let signed = format!("{}/{epoch}", endpoint.path());
    // The signature is in hex, because a webhook's Service path may have only the characters of a DNS name.
    let signature: String =
        peers.mac(&signed).as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{signed}-{signature}")
}

/// The epoch in the `given` path, or `None` unless a replica made that path for this endpoint.
pub fn epoch_of(peers: &Peers, endpoint: Endpoint, given: &str) -> Option<Epoch> {
    let (_, secret) = given.rsplit_once('/')?;
    let (epoch, _signature) = secret.split_once('-')?;
    let epoch = epoch.parse().ok()?;
    // Comparing MACs of the two paths keeps the time taken from showing how much of a guess was right.
    (peers.mac(given).as_ref() == peers.mac(&path(peers, endpoint, epoch)).as_ref()).then_some(epoch)
}

impl Callers {
    pub fn is_api_server(&self, peers: &Peers, endpoint: Endpoint, path: &str) -> bool {
        epoch_of(peers, endpoint, path).is_some_and(|epoch| epoch >= self.epochs.lock().honoured_from())
    }

    /// Notes that a user may have seen a path, so that the paths are changed at the next chance.
    pub fn suspect_leak(&self) {
        self.is_private.store(false, Ordering::Relaxed);
    }

    /// The epoch that the webhooks should have. `found` is the newest epoch that any of them has now.
    pub fn next_epoch(&self, found: Option<Epoch>) -> Epoch {
        let published = self.epochs.lock().published;
        let newest = found.max(published.map(|(epoch, _)| epoch)).unwrap_or(0);
        // A change waits until the last one's overlap is over. Otherwise a user who keeps making calls fail
        // could restart the overlap for ever, and so keep an old path working.
        let may_change = published.is_none_or(|(_, since)| since.elapsed() > OVERLAP);
        let is_old = clock().saturating_sub(newest) > LONGEST.as_millis() as Epoch;
        if may_change && (!self.is_private.swap(true, Ordering::Relaxed) || is_old) {
            return clock().max(newest + 1);
        }
        newest
    }

    /// Notes that every webhook now has `epoch`. `before` is the oldest epoch that any had until now.
    pub fn published(&self, epoch: Epoch, before: Option<Epoch>) {
        let mut epochs = self.epochs.lock();
        // A replica that has just started need not accept paths that were replaced long ago.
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
