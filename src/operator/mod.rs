//! One replica of the operator: its shared parts, and how it starts and stops.

pub mod callers;
mod certificate;
mod credentials;
mod deadlines;
mod lease;
mod metrics;
mod options;
pub mod peers;
pub mod process;
mod registration;
mod replica;
pub mod uninstall;
mod vitals;

use std::time::{Duration, Instant};

use anyhow::Context;
use kube::Client;
use parking_lot::{Mutex, MutexGuard};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, RwLock, watch};
use tracing_subscriber::EnvFilter;

use self::callers::Callers;
use self::metrics::Metrics;
pub use self::options::Command;
use self::options::{LogFormat, Options};
use self::peers::Peers;
pub use self::replica::Replica;
use self::vitals::Vitals;
use crate::controllers::events::Outbox;
use crate::grammar::time::Time;
use crate::state::State;

pub struct Operator {
    pub client: Client,
    /// Its connections may be silent for as long as a watch lasts.
    pub watch_client: Client,
    pub namespace: String,
    state: Mutex<State>,
    vitals: Mutex<Vitals>,
    /// Shared by the controllers' passes, so that a clean stop can wait for them.
    pub passes: RwLock<()>,
    /// Fires when a controller may have something to do.
    pub changed: watch::Sender<()>,
    /// Follows [`crate::state::authority::Tenure::term`].
    pub term: watch::Sender<u64>,
    /// Asks for the Lease to be written now.
    renew: Notify,
    pub peers: Peers,
    pub callers: Callers,
    pub outbox: Outbox,
    pub metrics: Metrics,
}

pub fn now() -> Time {
    jiff::Timestamp::now().as_second()
}

impl Operator {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let vitals = self.vitals.lock();
        (state.now, state.authority.lease, state.authority.stopping) =
            (now(), vitals.lease.clone(), vitals.is_stopping);
        state
    }

    pub fn is_ready(&self) -> bool {
        self.vitals.lock().is_ready()
    }

    pub fn set_synced(&self, is_synced: bool) {
        self.vitals.lock().is_synced = is_synced;
    }

    /// Whether this replica has held the Lease without a break since that term began.
    pub fn is_in_term(&self, term: u64) -> bool {
        let lease = &self.vitals.lock().lease;
        lease.term == term && lease.is_held()
    }

    /// Waits a bounded time for a watch or another task to make something true.
    pub async fn wait_until(&self, limit: Duration, is_so: impl Fn(&State) -> bool) -> bool {
        let deadline = Instant::now() + limit;
        loop {
            if is_so(&self.lock()) {
                return true;
            }
            if Instant::now() >= deadline {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// Whether this replica leads, once a new leader has had a moment to list.
    pub async fn leads(&self) -> bool {
        self.wait_until(Duration::from_secs(2), |state| {
            state.authority.leads() || !state.authority.holds_lease()
        })
        .await;
        let mut state = self.lock();
        if state.authority.leads() && !state.cluster.books.is_open {
            state.keep_books();
        }
        state.authority.leads()
    }

    /// Has the Lease marked, so that claims may be granted. Check again under the lock.
    pub async fn open_claims(&self) {
        {
            let mut vitals = self.vitals.lock();
            vitals.wanted = Some(Instant::now());
            if vitals.lease.marked {
                return;
            }
        }
        self.renew.notify_one();
        self.wait_until(Duration::from_secs(2), |state| {
            state.authority.lease.marked || !state.authority.leads()
        })
        .await;
    }
}

/// Runs until SIGTERM or SIGINT.
pub fn main(command: Command) -> anyhow::Result<()> {
    // The client would log each failed call, and whoever makes one says what it means.
    let level = std::env::var("RUST_LOG").unwrap_or("info".into());
    let filter = EnvFilter::new(format!("kube_client::client::builder=off,{level}"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match &command {
        Command::Serve(options) if options.log_format == LogFormat::Json => logs.json().init(),
        _ => logs.with_ansi(std::io::IsTerminal::is_terminal(&std::io::stderr())).init(),
    }
    process::exit_on_panic();
    // The state is behind one lock, so more threads would only cost memory.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    match command {
        Command::Serve(options) => runtime.block_on(run(*options)),
        Command::Uninstall(options) => runtime.block_on(uninstall::run(options)),
    }
}

async fn run(options: Options) -> anyhow::Result<()> {
    let config = kube::Config::infer().await.context("cannot find the cluster's address and credentials")?;
    let replica = Replica::new(config, options).await?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    process::exit_when_stuck(replica.operator.clone())?;
    let signalled = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    replica.run_until(signalled).await
}
