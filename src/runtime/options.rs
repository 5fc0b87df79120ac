//! The options of `gres-operator serve`.

use std::net::{IpAddr, SocketAddr};

use crate::model::settings::Settings;
use crate::parse::time::{DAY, Seconds};
use crate::parse::{Name, duration};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The name of the Service, Lease, Secret and webhook configurations
    #[arg(long)]
    pub name: String,
    /// The namespace that the operator is installed in
    #[arg(long)]
    pub namespace: String,
    /// This replica's name in the Lease
    #[arg(long, env = "POD_NAME")]
    pub identity: String,
    /// The address to serve webhooks on, at which other replicas reach this one
    #[arg(long, env = "POD_IP")]
    pub address: IpAddr,
    /// The port for webhooks and other replicas, over TLS
    #[arg(long)]
    pub webhook_port: u16,
    /// The port for the scheduler beside this replica, on loopback
    #[arg(long)]
    pub extender_port: u16,
    /// The port for probes and metrics
    #[arg(long)]
    pub health_port: u16,
    /// How long each serving certificate lasts
    #[arg(long, value_parser = certificate_lifetime)]
    pub certificate_lifetime: Seconds,
    /// Serve with the certificate in this Secret, and do not make one
    #[arg(long, value_name = "NAME")]
    pub tls_secret: Option<String>,
    /// Take webhook calls only from clients with a certificate from this CA, in PEM
    #[arg(long, env = "CLIENT_CA", value_name = "PEM")]
    pub client_ca: Option<String>,
    #[arg(long)]
    pub log_format: LogFormat,
    /// The profile of the scheduler that asks our extender
    #[arg(long)]
    pub scheduler_name: Name,
    /// A scheduler, besides the default one, whose pods may be sent to ours
    #[arg(long = "adopt-scheduler", value_name = "NAME")]
    pub adopt_schedulers: Vec<Name>,
    /// A namespace whose pods no rule applies to, or a pattern such as openshift-*
    #[arg(long = "exempt-namespace", value_name = "NAME")]
    pub exempt_namespaces: Vec<Name>,
    /// The longest grace period that an eviction honours
    #[arg(long, value_parser = duration::parse)]
    pub max_grace_period: Seconds,
    /// How long a Ready node may lack GPUs or their labels before a booking moves
    #[arg(long, value_parser = duration::parse, default_value = "2m")]
    pub repair_delay: Seconds,
    /// Set NVIDIA_VISIBLE_DEVICES=void in containers that ask for no device
    #[arg(long, action = clap::ArgAction::Set, default_value_t = true)]
    pub hide_unrequested_gpus: bool,
}

fn certificate_lifetime(text: &str) -> Result<Seconds, String> {
    let seconds = duration::parse(text)?;
    if (30..=3650 * DAY).contains(&seconds) { Ok(seconds) } else { Err("must be from 30s to 3650d".into()) }
}

impl Options {
    pub fn webhook_address(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.webhook_port)
    }

    pub fn server_name(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }

    pub fn settings(&self) -> Settings {
        let own_namespace = Name::from(&self.namespace);
        Settings {
            scheduler: self.scheduler_name.clone(),
            adopt_schedulers: self.adopt_schedulers.clone(),
            exempt_namespaces: [&self.exempt_namespaces[..], &[own_namespace]].concat(),
            max_grace: self.max_grace_period,
            repair_delay: self.repair_delay,
            hides_unrequested_gpus: self.hide_unrequested_gpus,
        }
    }
}
