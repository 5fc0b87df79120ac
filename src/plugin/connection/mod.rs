//! Finds the cluster as kubectl does, and the operator in it, and lists objects.

pub(crate) mod review;
pub(crate) mod snapshot;
pub(crate) mod write;

use std::fmt::Debug;
use std::path::PathBuf;

use anyhow::Context;
use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicyBinding;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;

use crate::api::{GpuBooking, GpuReservation};

/// The name that the chart gives its objects.
pub const INSTALL: &str = "gres-operator";

#[derive(clap::Args)]
#[command(next_help_heading = "As for kubectl")]
pub struct Target {
    /// The kubeconfig file
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The user to act as
    #[arg(long = "as", global = true, value_name = "USER")]
    pub user: Option<String>,
    /// A group to act as. It can be repeated, and needs --as
    #[arg(long = "as-group", global = true, value_name = "GROUP", requires = "user")]
    pub groups: Vec<String>,
    /// The namespace of the pods, or of the usage or the quota to show
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// Pods of every namespace
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
}

impl Target {
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(file), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        };
        config.auth_info.impersonate = self.user.clone().or(config.auth_info.impersonate);
        if !self.groups.is_empty() {
            config.auth_info.impersonate_groups = Some(self.groups.clone());
        }
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        Ok(Client::try_from(config)?)
    }
}

pub async fn list_all<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned>(
    client: &Client,
) -> anyhow::Result<Vec<K>> {
    let listed = Api::<K>::all(client.clone()).list(&ListParams::default()).await;
    Ok(listed.with_context(|| format!("cannot list {}", K::plural(&())))?.items)
}

/// Every GpuReservation, and then every GpuBooking.
pub async fn list_reservations(client: &Client) -> anyhow::Result<Vec<GpuReservation>> {
    let (mut all, bookings) = tokio::try_join!(list_all(client), list_all::<GpuBooking>(client))?;
    all.extend(bookings.iter().map(GpuReservation::from));
    Ok(all)
}

/// Lists one of the kinds of DRA, or gives `None` if the API server does not serve that kind.
async fn list_if_served<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned>(
    client: &Client,
) -> anyhow::Result<Option<Vec<K>>> {
    match Api::<K>::all(client.clone()).list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        listed => Ok(Some(listed.with_context(|| format!("cannot list {}", K::plural(&())))?.items)),
    }
}

pub async fn operator_namespace(client: &Client) -> anyhow::Result<String> {
    // The fail-closed policy's binding names the namespace. So do the webhook configurations, but users
    // may not read them, since their paths are secret.
    let api = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
    let binding = api.get_opt(&format!("{INSTALL}-fence")).await.context("cannot find the operator")?;
    let namespace = binding.and_then(|binding| binding.spec?.param_ref?.namespace);
    namespace.context("gres-operator is not installed in this cluster")
}
