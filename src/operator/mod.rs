//! One replica of the operator: its shared parts, and how it starts and stops.

mod certificate;
mod credentials;
mod lease;
mod metrics;
mod options;
pub mod peers;
pub mod uninstall;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;
use kube::Client;
use parking_lot::{Mutex, MutexGuard};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};
use tracing_subscriber::EnvFilter;

use self::certificate::Keeper;
use self::metrics::Metrics;
pub use self::options::Command;
use self::options::{LogFormat, Options};
use self::peers::Peers;
use crate::grammar::time::Time;
use crate::rules::Settings;
use crate::state::{State, feeds};
use crate::{controllers, doors};

pub struct Operator {
    pub client: Client,
    pub namespace: String,
    state: Mutex<State>,
    /// Fires when a controller may have something to do.
    pub changed: watch::Sender<()>,
    /// Follows [`crate::state::authority::Authority::term`].
    pub term: watch::Sender<u64>,
    /// Asks for the Lease to be written now.
    renew: Notify,
    pub peers: Peers,
    pub metrics: Metrics,
}

pub fn now() -> Time {
    jiff::Timestamp::now().as_second()
}

impl Operator {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.now = now();
        state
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
            let authority = &mut self.lock().authority;
            authority.wanted = Some(Instant::now());
            if authority.marked {
                return;
            }
        }
        self.renew.notify_one();
        self.wait_until(Duration::from_secs(2), |state| state.authority.marked || !state.authority.leads())
            .await;
    }

    /// Waits for the rules that were applied just before this request.
    pub async fn catch_up(&self) {
        let asked = Instant::now();
        self.wait_until(Duration::from_secs(2), |state| !state.objects.is_behind(asked)).await;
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
    // The state is behind one lock, so more threads would only cost memory.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    match command {
        Command::Serve(options) => runtime.block_on(run(*options)),
        Command::Uninstall(options) => runtime.block_on(uninstall::run(options)),
    }
}

async fn run(options: Options) -> anyhow::Result<()> {
    let mut config =
        kube::Config::infer().await.context("cannot find the cluster's address and credentials")?;
    // A 429 from the Eviction API is an answer, and everything else is retried by its own loop.
    config.default_retry = false;
    let client = Client::try_from(config)?;
    let mut keeper = Keeper::new(client.clone(), options.clone());
    let credentials = keeper.obtain().await;
    let mut exempt_namespaces = options.exempt_namespaces.clone();
    exempt_namespaces.push(options.namespace.as_str().into());
    let settings = Settings {
        scheduler: options.scheduler_name.clone(),
        adopt_schedulers: options.adopt_schedulers.clone(),
        exempt_namespaces,
        max_grace: options.max_grace_period,
    };
    let operator = Arc::new(Operator {
        client,
        namespace: options.namespace.clone(),
        state: Mutex::new(State::new(settings)),
        changed: watch::Sender::new(()),
        term: watch::Sender::new(0),
        renew: Notify::new(),
        peers: Peers::new(&credentials, options.server_name())?,
        metrics: Metrics::default(),
    });
    let tls = RustlsConfig::from_config(credentials.server_config(options.client_ca.as_deref())?);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let server = axum_server::Handle::new();
    let addresses = doors::Addresses {
        webhooks: options.webhook_address(),
        extender: SocketAddr::from(([127, 0, 0, 1], options.extender_port)),
        health: SocketAddr::new(options.address, options.health_port),
    };
    let mut doors = tokio::spawn(doors::serve(operator.clone(), addresses, tls.clone(), server.clone()));
    let mut lease = tokio::spawn(lease::hold(operator.clone(), options.clone()));
    // Each of these runs for as long as the process does, so a replica that has lost one must not go on.
    tokio::select! {
        served = &mut doors => return served?,
        ended = &mut lease => anyhow::bail!("leader election stopped: {ended:?}"),
        ended = tokio::spawn(feeds::run(operator.clone())) => anyhow::bail!("the watches stopped: {ended:?}"),
        ended = tokio::spawn(controllers::run(operator.clone())) => anyhow::bail!("the controllers stopped: {ended:?}"),
        () = keeper.run(&operator, tls, credentials) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    operator.lock().authority.stopping = true;
    operator.wait_until(Duration::from_secs(3), |state| !state.has_open_claims()).await;
    let _ = tokio::time::timeout(Duration::from_secs(3), controllers::store_ledgers(&operator, true)).await;
    operator.lock().authority.is_leaving = true;
    operator.renew.notify_one();
    let _ = tokio::time::timeout(Duration::from_secs(5), lease).await;
    server.graceful_shutdown(Some(Duration::from_secs(2)));
    doors.await?
}
