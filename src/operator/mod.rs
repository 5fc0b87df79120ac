//! One replica of the operator: its shared parts, and how it starts and stops.

pub mod callers;
mod certificate;
mod credentials;
mod lease;
mod metrics;
mod options;
pub mod peers;
pub mod process;
mod registration;
pub mod uninstall;
mod vitals;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;
use kube::Client;
use parking_lot::{Mutex, MutexGuard};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, RwLock, watch};
use tracing_subscriber::EnvFilter;

use self::callers::Callers;
use self::certificate::Keeper;
use self::metrics::Metrics;
pub use self::options::Command;
use self::options::{LogFormat, Options};
use self::peers::Peers;
use self::vitals::Vitals;
use crate::controllers::events::Outbox;
use crate::grammar::time::Time;
use crate::rules::Settings;
use crate::state::{State, feeds};
use crate::{controllers, doors};

/// The longest that a call waits for the API server's next byte. A webhook of someone else's may take 10 s of that.
const CALL_DEADLINE: Duration = Duration::from_secs(15);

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

/// A connection that has gone silent is given up, whether it is in use or idle in the pool.
fn set_deadlines(config: &mut kube::Config, silence: Duration) {
    (config.read_timeout, config.write_timeout) = (Some(silence), Some(CALL_DEADLINE));
    (config.connect_timeout, config.reset_reader_on_write) = (Some(Duration::from_secs(5)), true);
    // A 429 from the Eviction API is an answer, and everything else is retried by its own loop.
    config.default_retry = false;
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
    let mut config =
        kube::Config::infer().await.context("cannot find the cluster's address and credentials")?;
    set_deadlines(&mut config, Duration::from_secs(feeds::WATCH_SECONDS.into()) + Duration::from_secs(5));
    let watch_client = Client::try_from(config.clone())?;
    set_deadlines(&mut config, CALL_DEADLINE);
    let client = Client::try_from(config.clone())?;
    let mut keeper = Keeper::new(client.clone(), options.clone());
    let credentials = keeper.obtain().await;
    let mut exempt_namespaces = options.exempt_namespaces.clone();
    exempt_namespaces.push(options.namespace.as_str().into());
    let settings = Settings {
        scheduler: options.scheduler_name.clone(),
        adopt_schedulers: options.adopt_schedulers.clone(),
        exempt_namespaces,
        max_grace: options.max_grace_period,
        repair_delay: options.repair_delay,
    };
    let operator = Arc::new(Operator {
        outbox: Outbox::start(client.clone()),
        client,
        watch_client,
        namespace: options.namespace.clone(),
        state: Mutex::new(State::new(settings)),
        vitals: Mutex::new(Vitals::new()),
        passes: RwLock::new(()),
        changed: watch::Sender::new(()),
        term: watch::Sender::new(0),
        renew: Notify::new(),
        peers: Peers::new(&credentials, options.server_name())?,
        callers: Callers::default(),
        metrics: Metrics::default(),
    });
    let tls = RustlsConfig::from_config(credentials.server_config(options.client_ca.as_deref())?);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let server = axum_server::Handle::new();
    let addresses = doors::Addresses {
        webhooks: options.webhook_address(),
        extender: SocketAddr::from(([127, 0, 0, 1], options.extender_port)),
    };
    let mut doors = tokio::spawn(doors::serve(operator.clone(), addresses, tls.clone(), server.clone()));
    let probes = process::apart("probes", {
        let (operator, address) = (operator.clone(), SocketAddr::new(options.address, options.health_port));
        move || doors::serve_probes(operator, address)
    })?;
    let mut lease = pin!(process::apart("the Lease", {
        let operator = operator.clone();
        move || lease::hold(operator, options, config)
    })?);
    process::exit_when_stuck(operator.clone())?;
    // Each of these runs for as long as the process does, so a replica that has lost one must not go on.
    tokio::select! {
        served = &mut doors => return served?,
        served = probes => return served,
        ended = &mut lease => anyhow::bail!("leader election stopped: {ended:?}"),
        ended = tokio::spawn(feeds::run(operator.clone())) => anyhow::bail!("the watches stopped: {ended:?}"),
        ended = tokio::spawn(controllers::run(operator.clone())) => anyhow::bail!("the controllers stopped: {ended:?}"),
        () = keeper.run(&operator, tls, credentials) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    operator.vitals.lock().is_stopping = true;
    operator.wait_until(Duration::from_secs(3), |state| !state.has_open_claims()).await;
    let _ = tokio::time::timeout(Duration::from_secs(3), operator.passes.write()).await;
    let _ = tokio::time::timeout(Duration::from_secs(3), controllers::flush_ledgers(&operator)).await;
    operator.vitals.lock().is_leaving = true;
    operator.renew.notify_one();
    let _ = tokio::time::timeout(Duration::from_secs(5), lease).await;
    operator.outbox.drain(Duration::from_secs(1)).await;
    server.graceful_shutdown(Some(Duration::from_secs(2)));
    doors.await?
}
