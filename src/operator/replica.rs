//! How one replica starts its parts, and the order in which it stops them.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum_server::tls_rustls::RustlsConfig;
use kube::Client;

use super::server;
use crate::cache::leadership::Stage;
use crate::controllers;
use crate::runtime::certificate::CertificateRotator;
use crate::runtime::context::Context;
use crate::runtime::credentials::Credentials;
use crate::runtime::deadlines::{CALL_DEADLINE, set_deadlines};
use crate::runtime::options::Options;
use crate::runtime::peers::Peers;
use crate::runtime::{lease, process, watches};

pub struct Replica {
    pub ctx: Arc<Context>,
    options: Options,
    config: kube::Config,
    rotator: CertificateRotator,
    credentials: Credentials,
}

impl Replica {
    /// Waits until the serving certificate has been read from its Secret, or made and stored there.
    pub async fn new(mut config: kube::Config, options: Options) -> anyhow::Result<Self> {
        set_deadlines(
            &mut config,
            Duration::from_secs(watches::WATCH_SECONDS.into()) + Duration::from_secs(5),
        );
        let watch_client = Client::try_from(config.clone())?;
        set_deadlines(&mut config, CALL_DEADLINE);
        let client = Client::try_from(config.clone())?;
        let mut rotator = CertificateRotator::new(client.clone(), options.clone());
        let credentials = rotator.obtain().await;
        let peers = Peers::new(&credentials, options.server_name())?;
        let ctx = Arc::new(Context::new(&options, client, watch_client, peers));
        Ok(Self { ctx, options, config, rotator, credentials })
    }

    /// Serves until `stop` resolves. Then it stores the usage in the ledger, and hands the Lease back.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Self { ctx, options, config, rotator, credentials } = self;
        let tls = RustlsConfig::from_config(credentials.server_config(options.client_ca.as_deref())?);
        let handle = axum_server::Handle::new();
        let addresses = server::Addresses {
            webhooks: options.webhook_address(),
            extender: SocketAddr::from(([127, 0, 0, 1], options.extender_port)),
        };
        let mut listeners = tokio::spawn(server::serve(ctx.clone(), addresses, tls.clone(), handle.clone()));
        let probes = process::on_own_thread("probes", {
            let ctx = ctx.clone();
            let address = SocketAddr::new(options.address, options.health_port);
            move || server::serve_probes(ctx, address)
        })?;
        let mut lease = pin!(process::on_own_thread("the Lease", {
            let ctx = ctx.clone();
            move || lease::run(ctx, options, config)
        })?);
        // Each of these runs for as long as the process does, so a replica that has lost one must not go on.
        tokio::select! {
            served = &mut listeners => return served?,
            served = probes => return served,
            ended = &mut lease => anyhow::bail!("leader election stopped: {ended:?}"),
            ended = tokio::spawn(watches::run(ctx.clone())) => anyhow::bail!("the watches stopped: {ended:?}"),
            ended = tokio::spawn(controllers::run(ctx.clone())) => anyhow::bail!("the controllers stopped: {ended:?}"),
            () = rotator.run(&ctx, tls, credentials) => {}
            () = stop => {}
        }
        tracing::info!("stopping");
        ctx.health.lock().stage = Stage::Stopping;
        ctx.wait_until(Duration::from_secs(3), |cache| !cache.assumed_pods().has_any_approved()).await;
        let _ = tokio::time::timeout(Duration::from_secs(3), ctx.passes.write()).await;
        let _ = tokio::time::timeout(Duration::from_secs(3), controllers::flush_ledgers(&ctx)).await;
        ctx.health.lock().stage = Stage::Leaving;
        ctx.renew.notify_one();
        let _ = tokio::time::timeout(Duration::from_secs(5), lease).await;
        ctx.recorder.drain(Duration::from_secs(1)).await;
        handle.graceful_shutdown(Some(Duration::from_secs(2)));
        listeners.await?
    }
}
