//! The `gres-operator` program: how a replica starts, listens and stops.

mod dispatch;
mod probes;
mod replica;
mod server;
mod uninstall;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

pub use self::replica::Replica;
use crate::runtime::options::{LogFormat, Options};
use crate::runtime::process;

/// The operator of Slurm-style GPU reservations, policies and tiers. The Helm chart sets its options.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "gres-operator", version)]
pub enum Command {
    /// Serve the webhooks and the scheduler extender, and run the controllers
    Serve(Box<Options>),
    /// Remove the webhooks, let the scheduler drain, and list the pods that are left
    Uninstall(uninstall::Options),
}

/// Runs until SIGTERM or SIGINT.
pub fn main(command: Command) -> anyhow::Result<()> {
    // kube's client would log each failed call. That is turned off, since the caller logs what
    // a failure means.
    let level = std::env::var("RUST_LOG").unwrap_or("info".into());
    let filter = EnvFilter::new(format!("kube_client::client::builder=off,{level}"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match &command {
        Command::Serve(options) if options.log_format == LogFormat::Json => logs.json().init(),
        _ => logs.with_ansi(std::io::IsTerminal::is_terminal(&std::io::stderr())).init(),
    }
    process::exit_on_panic();
    // The cache is behind one lock, so more threads would only cost memory.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    match command {
        Command::Serve(options) => runtime.block_on(run(*options)),
        Command::Uninstall(options) => runtime.block_on(uninstall::run(options)),
    }
}

async fn run(options: Options) -> anyhow::Result<()> {
    let config = kube::Config::infer().await.context("cannot find the cluster's address and credentials")?;
    let replica = Replica::new(config, options).await?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    process::exit_when_stuck(replica.ctx.clone())?;
    let signalled = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    replica.run_until(signalled).await
}
