//! How one replica starts its parts, and the order in which it stops them.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum_server::tls_rustls::RustlsConfig;
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock, watch};

use super::certificate::Keeper;
use super::credentials::Credentials;
use super::deadlines::{CALL_DEADLINE, set_deadlines};
use super::{Callers, Metrics, Operator, Options, Peers, Vitals, lease, process};
use crate::controllers::events::Outbox;
use crate::rules::Settings;
use crate::state::{State, feeds};
use crate::{controllers, doors};

pub struct Replica {
    pub operator: Arc<Operator>,
    options: Options,
    config: kube::Config,
    keeper: Keeper,
    credentials: Credentials,
}

impl Replica {
    /// Waits until the API server has given it a certificate.
    pub async fn new(mut config: kube::Config, options: Options) -> anyhow::Result<Self> {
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
        Ok(Self { operator, options, config, keeper, credentials })
    }

    /// Serves until `stop` resolves. Then it stores what it has counted, and hands the Lease back.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Self { operator, options, config, keeper, credentials } = self;
        let tls = RustlsConfig::from_config(credentials.server_config(options.client_ca.as_deref())?);
        let server = axum_server::Handle::new();
        let addresses = doors::Addresses {
            webhooks: options.webhook_address(),
            extender: SocketAddr::from(([127, 0, 0, 1], options.extender_port)),
        };
        let mut doors = tokio::spawn(doors::serve(operator.clone(), addresses, tls.clone(), server.clone()));
        let probes = process::apart("probes", {
            let (operator, address) =
                (operator.clone(), SocketAddr::new(options.address, options.health_port));
            move || doors::serve_probes(operator, address)
        })?;
        let mut lease = pin!(process::apart("the Lease", {
            let operator = operator.clone();
            move || lease::hold(operator, options, config)
        })?);
        // Each of these runs for as long as the process does, so a replica that has lost one must not go on.
        tokio::select! {
            served = &mut doors => return served?,
            served = probes => return served,
            ended = &mut lease => anyhow::bail!("leader election stopped: {ended:?}"),
            ended = tokio::spawn(feeds::run(operator.clone())) => anyhow::bail!("the watches stopped: {ended:?}"),
            ended = tokio::spawn(controllers::run(operator.clone())) => anyhow::bail!("the controllers stopped: {ended:?}"),
            () = keeper.run(&operator, tls, credentials) => {}
            () = stop => {}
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
}
