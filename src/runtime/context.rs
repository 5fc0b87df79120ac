//! What the parts of one replica share.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use kube::Client;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, RwLock, watch};

use super::callers::Callers;
use super::clock;
use super::events::EventRecorder;
use super::health::ReplicaHealth;
use super::metrics::Metrics;
use super::options::Options;
use super::peers::Peers;
use crate::cache::Cache;

/// How long a request waits for this replica's own watches or Lease. It must be well under the 4 s that the
/// API server gives a webhook that fails open.
pub const SHORT_WAIT: Duration = Duration::from_secs(2);

pub struct Context {
    pub client: Client,
    /// The client for watches. Its read timeout is longer, since a watch may be silent until it ends.
    pub watch_client: Client,
    /// The name of the install's objects.
    pub name: String,
    pub namespace: String,
    pub(super) cache: Mutex<Cache>,
    pub health: Mutex<ReplicaHealth>,
    /// Each pass of a controller takes a read lock. A clean stop takes the write lock, and so
    /// waits for them all.
    pub passes: RwLock<()>,
    /// Fires when a controller may have something to do.
    pub changed: watch::Sender<()>,
    /// Counts the times that this replica has become leader.
    pub term: watch::Sender<u64>,
    /// Asks for the Lease to be written now.
    pub renew: Notify,
    /// The webhook configurations are gone, so the chart is being removed.
    pub is_uninstalled: AtomicBool,
    /// Our scheduler has lately renewed its Lease. Only the leader looks.
    pub is_scheduler_up: AtomicBool,
    pub peers: Peers,
    pub callers: Callers,
    pub recorder: EventRecorder,
    pub metrics: Metrics,
}

impl Context {
    pub fn new(options: &Options, client: Client, watch_client: Client, peers: Peers) -> Self {
        Self {
            recorder: EventRecorder::start(client.clone()),
            client,
            watch_client,
            name: options.name.clone(),
            namespace: options.namespace.clone(),
            cache: Mutex::new(Cache::new(options.settings())),
            health: Mutex::new(ReplicaHealth::new(&options.identity)),
            passes: RwLock::new(()),
            changed: watch::Sender::new(()),
            term: watch::Sender::new(0),
            renew: Notify::new(),
            is_uninstalled: AtomicBool::new(false),
            is_scheduler_up: AtomicBool::new(false),
            peers,
            callers: Callers::default(),
            metrics: Metrics::default(),
        }
    }

    /// Locks the cache, and tells it the time and the state of the Lease.
    pub fn lock(&self) -> MutexGuard<'_, Cache> {
        let mut cache = self.cache.lock();
        let health = self.health.lock();
        cache.set_time(clock::read());
        cache.leadership_mut().set_lease(health.election.lease().clone(), health.stage);
        cache
    }

    /// Counts a waiting pod's refusal, once for each reason however often it is tried.
    pub fn count_refusal(&self, uid: &str, reason: &'static str) {
        if self.lock().note_reason(uid, reason) {
            self.metrics.refused(reason);
        }
    }

    pub fn is_ready(&self) -> bool {
        self.health.lock().is_ready()
    }

    /// Whether this replica has held the Lease without a break since that term began.
    pub fn is_in_term(&self, term: u64) -> bool {
        let health = self.health.lock();
        let lease = health.election.lease();
        lease.term == term && lease.is_held(clock::monotonic())
    }

    /// Polls the cache until `is_so` is true, for at most `limit`, and says whether it came true.
    pub async fn wait_until(&self, limit: Duration, is_so: impl Fn(&mut Cache) -> bool) -> bool {
        let deadline = Instant::now() + limit;
        loop {
            if is_so(&mut self.lock()) {
                return true;
            }
            if Instant::now() >= deadline {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// Whether this replica leads. If it has only just won the Lease, this first waits a moment for its
    /// watches to list the cluster again.
    pub async fn leads(&self) -> bool {
        self.wait_until(SHORT_WAIT, |cache| cache.leadership().leads() || !cache.leadership().holds_lease())
            .await;
        let mut cache = self.lock();
        if cache.leadership().leads() && !cache.usage().is_loaded {
            cache.update_usage();
        }
        cache.leadership().leads()
    }

    /// Asks for the Lease's flag, which tells a successor that there may be assumed pods, and waits a moment
    /// for the write. No pod may be assumed without the flag. The write can fail, so the caller must check
    /// again under the cache's lock.
    pub async fn flag_lease(&self) {
        if self.health.lock().election.want_flag(clock::monotonic()) {
            return;
        }
        self.renew.notify_one();
        self.wait_until(SHORT_WAIT, |cache| {
            cache.leadership().lease().is_flagged || !cache.leadership().leads()
        })
        .await;
    }
}
