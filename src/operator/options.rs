//! The command line.

use std::net::{IpAddr, SocketAddr};

use super::uninstall;
use crate::grammar::time::Seconds;
use crate::grammar::{Name, duration};

/// The operator of Slurm-style GPU reservations, policies and tiers. The Helm chart sets its options.
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "gres-operator", version)]
pub enum Command {
    /// Serve the webhooks and the scheduler extender, and run the controllers
    Serve(Box<Options>),
    /// Remove the webhooks, let the scheduler drain, and list the pods that are left
    Uninstall(uninstall::Options),
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The name of the Service, Lease, Secret and webhook configurations
    #[arg(long)]
    pub(super) name: String,
    /// The namespace that the operator is installed in
    #[arg(long)]
    pub(super) namespace: String,
    /// This replica's name in the Lease
    #[arg(long, env = "POD_NAME")]
    pub(super) identity: String,
    /// The address to serve webhooks on, at which other replicas reach this one
    #[arg(long, env = "POD_IP")]
    pub(super) address: IpAddr,
    /// The port for webhooks and other replicas, over TLS
    #[arg(long)]
    pub(super) webhook_port: u16,
    /// The port for the scheduler beside this replica, on loopback
    #[arg(long)]
    pub(super) extender_port: u16,
    /// The port for probes and metrics
    #[arg(long)]
    pub(super) health_port: u16,
    /// How long each serving certificate lasts
    #[arg(long, value_parser = certificate_lifetime)]
    pub(super) certificate_lifetime: Seconds,
    /// Serve with the certificate in this Secret, and do not make one
    #[arg(long, value_name = "NAME")]
    pub(super) tls_secret: Option<String>,
    /// Take webhook calls only from clients with a certificate from this CA, in PEM
    #[arg(long, env = "CLIENT_CA", value_name = "PEM")]
    pub(super) client_ca: Option<String>,
    #[arg(long)]
    pub(super) log_format: LogFormat,
    /// The profile of the scheduler that asks our extender
    #[arg(long)]
    pub(super) scheduler_name: Name,
    /// A scheduler, besides the default one, whose pods may be sent to ours
    #[arg(long = "adopt-scheduler", value_name = "NAME")]
    pub(super) adopt_schedulers: Vec<Name>,
    /// A namespace whose pods no rule applies to
    #[arg(long = "exempt-namespace", value_name = "NAME")]
    pub(super) exempt_namespaces: Vec<Name>,
    /// The longest grace period that an eviction honours
    #[arg(long, value_parser = duration::parse)]
    pub(super) max_grace_period: Seconds,
    /// How long a Ready node may lack GPUs or their labels before a booking moves
    #[arg(long, value_parser = duration::parse, default_value = "2m")]
    pub(super) repair_delay: Seconds,
}

fn certificate_lifetime(text: &str) -> Result<Seconds, String> {
    Some(duration::parse(text)?)
        .filter(|seconds| (30..=3650 * 86_400).contains(seconds))
        .ok_or("must be from 30s to 3650d".into())
}

impl Options {
    pub(super) fn webhook_address(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.webhook_port)
    }

    pub(super) fn server_name(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }
}
