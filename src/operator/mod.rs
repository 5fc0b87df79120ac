//! One replica of the operator: its settings, its shared parts, and how it starts and stops.

mod certificate;
mod lease;
pub mod peers;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use kube::Client;
use parking_lot::{Mutex, MutexGuard};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};
use tracing_subscriber::EnvFilter;

use self::certificate::Credentials;
use self::peers::Peers;
use crate::grammar::time::{Seconds, Time};
use crate::grammar::{Name, duration};
use crate::rules::Settings;
use crate::state::{State, feeds};
use crate::{controllers, doors};

/// Serves the webhooks and the scheduler extender, and runs the controllers. The Helm chart sets
/// these options.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "gres-operator", version)]
pub struct Options {
    /// The name of the Service, Lease, Secret and webhook configurations
    #[arg(long)]
    name: String,
    /// The namespace that the operator is installed in
    #[arg(long)]
    namespace: String,
    /// This replica's name in the Lease
    #[arg(long, env = "POD_NAME")]
    identity: String,
    /// The address to serve webhooks on, at which other replicas reach this one
    #[arg(long, env = "POD_IP")]
    address: IpAddr,
    /// The port for webhooks and other replicas, over TLS
    #[arg(long)]
    webhook_port: u16,
    /// The port for the scheduler beside this replica, on loopback
    #[arg(long)]
    extender_port: u16,
    /// The profile of the scheduler that asks our extender
    #[arg(long)]
    scheduler_name: Name,
    /// A scheduler, besides the default one, whose pods may be sent to ours
    #[arg(long = "adopt-scheduler", value_name = "NAME")]
    adopt_schedulers: Vec<Name>,
    /// A namespace whose pods no rule applies to
    #[arg(long = "exempt-namespace", value_name = "NAME")]
    exempt_namespaces: Vec<Name>,
    /// The longest grace period that an eviction honours
    #[arg(long, value_parser = duration::parse)]
    max_grace_period: Seconds,
}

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
        self.wait_until(Duration::from_secs(1), |state| !state.objects.is_behind(asked)).await;
    }
}

/// Runs until SIGTERM or SIGINT.
pub fn main(options: Options) -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    let ansi = std::io::IsTerminal::is_terminal(&std::io::stderr());
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(ansi).with_writer(std::io::stderr).init();
    // The state is behind one lock, so more threads would only cost memory.
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?.block_on(run(options))
}

async fn run(options: Options) -> anyhow::Result<()> {
    let mut config =
        kube::Config::infer().await.context("cannot find the cluster's address and credentials")?;
    // A 429 from the Eviction API is an answer, and everything else is retried by its own loop.
    config.default_retry = false;
    let client = Client::try_from(config)?;
    let credentials =
        Credentials::obtain(&client, &options).await.context("cannot get the serving certificate")?;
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
    });
    let tls = credentials.server_config().await?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let server = axum_server::Handle::new();
    let addresses = (options.webhook_address(), SocketAddr::from(([127, 0, 0, 1], options.extender_port)));
    let mut doors = tokio::spawn(doors::serve(operator.clone(), addresses, tls, server.clone()));
    let mut lease = tokio::spawn(lease::hold(operator.clone(), options.clone()));
    // Each of these runs for as long as the process does, so a replica that has lost one must not go on.
    tokio::select! {
        served = &mut doors => return served?,
        ended = &mut lease => anyhow::bail!("leader election stopped: {ended:?}"),
        ended = tokio::spawn(feeds::run(operator.clone())) => anyhow::bail!("the watches stopped: {ended:?}"),
        ended = tokio::spawn(controllers::run(operator.clone())) => anyhow::bail!("the controllers stopped: {ended:?}"),
        () = certificate::publish(&operator.client, &options, &credentials) => {}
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

impl Options {
    fn webhook_address(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.webhook_port)
    }

    fn server_name(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }
}
