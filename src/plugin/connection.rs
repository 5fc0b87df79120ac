//! Finds the cluster as kubectl does, and reads it with no more than the chart's view role.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicyBinding;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::review::cause_of_denial;
use crate::api::dra::{ClaimObject, ClassObject, SliceObject, TemplateObject};
use crate::api::objects::{NodeObject, PodObject, text_of};
use crate::api::{GpuBooking, GpuReservation, GresPolicy, TieredResource, keys};
use crate::cache::Cache;
use crate::cache::dra::key_of;
use crate::cache::objects::Objects;
use crate::model::cluster::Cluster;
use crate::model::dra::claim::{Claim, requests_of};
use crate::model::labels::Labels;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::quota::ledger;
use crate::runtime::clock;
use crate::status::summary::{self, Part, PlannedStart};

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
    /// The namespace of the pods, or of the usage to report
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

/// What the plugin has read of the cluster, and when.
pub struct Snapshot {
    pub cluster: Cluster,
    pub objects: Objects,
    pub plans: Vec<PlannedStart>,
    /// As in [`Part::usage_of_users`].
    pub usage_of_users: BTreeMap<Name, u64>,
    pub now: Time,
}

type All<K> = Vec<Arc<K>>;

/// The objects that a snapshot is made from.
#[derive(Default)]
pub struct Listed {
    pub dra: Option<(All<SliceObject>, All<ClassObject>)>,
    pub nodes: All<NodeObject>,
    pub policies: All<GresPolicy>,
    pub tiered: All<TieredResource>,
    pub reservations: All<GpuReservation>,
}

impl Snapshot {
    pub fn of(Listed { dra, nodes, policies, tiered, reservations }: &Listed) -> Self {
        let mut cache = Cache::default();
        cache.set_time(clock::read());
        policies.iter().for_each(|policy| cache.apply_policy(policy));
        tiered.iter().for_each(|tiered| cache.apply_tiered(tiered));
        if let Some((slices, classes)) = dra {
            cache.note_dra_listed();
            slices.iter().for_each(|slice| cache.apply_slice(slice));
            classes.iter().for_each(|class| cache.apply_class(class));
        }
        nodes.iter().for_each(|node| cache.apply_node(node));
        reservations.iter().for_each(|reservation| cache.apply_reservation(reservation));
        let (now, (cluster, objects)) = (cache.now(), cache.into_parts());
        Self { cluster, objects, plans: Vec::new(), usage_of_users: BTreeMap::new(), now }
    }

    /// Adds the operator's summary of pods.
    pub fn with_pods(mut self, parts: &[Part]) -> Self {
        self.cluster.settings = parts.first().map(|part| part.settings.clone()).unwrap_or_default();
        for part in parts {
            part.load_into(&mut self.cluster, self.now);
            self.plans.extend(part.plans.iter().cloned());
            self.usage_of_users.extend(part.usage_of_users.clone());
        }
        self
    }

    pub fn plan_of(&self, uid: &str) -> Option<&PlannedStart> {
        let key = ledger::key_of(uid);
        self.plans.iter().find(|plan| plan.pod == key)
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

/// Lists one of the kinds of DRA, or gives `None` if the API server does not have it.
async fn list_if_served<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned>(
    client: &Client,
) -> anyhow::Result<Option<Vec<K>>> {
    match Api::<K>::all(client.clone()).list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        listed => Ok(Some(listed.with_context(|| format!("cannot list {}", K::plural(&())))?.items)),
    }
}

/// The namespace that the operator runs in.
pub async fn home(client: &Client) -> anyhow::Result<String> {
    // The fail-closed policy's binding names it. So do the webhook configurations, but users may not read
    // those, since their paths are secret.
    let api = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
    let binding = api.get_opt(&format!("{INSTALL}-fence")).await.context("cannot find the operator")?;
    let namespace = binding.and_then(|binding| binding.spec?.param_ref?.namespace);
    namespace.context("gres-operator is not installed in this cluster")
}

pub async fn summary(client: &Client, home: &str) -> anyhow::Result<Vec<Part>> {
    let api = &Api::<ConfigMap>::namespaced(client.clone(), home);
    let part = async |index| {
        // A new install has none until its first leader has written it.
        for _ in 0..50 {
            match api.get_opt(&summary::name_of(index)).await? {
                Some(map) => return Ok(serde_json::from_str(text_of(&map, summary::KEY))?),
                None => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
        anyhow::bail!("no replica has written it yet; is one running in the namespace {home}?")
    };
    futures::future::try_join_all((0..summary::PARTS).map(part))
        .await
        .context("cannot read the operator's summary of pods")
}

/// The cluster as the operator sees it, except that pods have no names and budget usage is left out.
pub async fn snapshot(client: &Client) -> anyhow::Result<Snapshot> {
    snapshot_at(client, &home(client).await?).await
}

pub async fn snapshot_at(client: &Client, home: &str) -> anyhow::Result<Snapshot> {
    let parts = summary(client, home).await?;
    Ok(rules_and_nodes(client).await?.with_pods(&parts))
}

/// The cluster with no pods.
pub async fn rules_and_nodes(client: &Client) -> anyhow::Result<Snapshot> {
    fn shared<K>(objects: Vec<K>) -> Vec<Arc<K>> {
        objects.into_iter().map(Arc::new).collect()
    }
    let (slices, classes, nodes, policies, tiered, reservations) = tokio::try_join!(
        list_if_served(client),
        list_if_served(client),
        list_all(client),
        list_all(client),
        list_all(client),
        list_reservations(client),
    )?;
    Ok(Snapshot::of(&Listed {
        dra: slices.map(shared).zip(classes.map(shared)),
        nodes: shared(nodes),
        policies: shared(policies),
        tiered: shared(tiered),
        reservations: shared(reservations),
    }))
}

/// Reads a namespace's labels, which decide the policies that its pods are under.
pub async fn load_namespace(client: &Client, cluster: &mut Cluster, name: &str) -> anyhow::Result<()> {
    let namespace = Api::<Namespace>::all(client.clone()).get(name).await?;
    cluster.set_namespace(name.into(), Some(Labels::new(Some(namespace.labels()))));
    Ok(())
}

/// Reads the claims and templates of the namespaces in which these pods have claims. For a user who may read
/// only the pods, claims are left out of the pods' amounts.
pub async fn load_claims(client: &Client, cluster: &mut Cluster, pods: &[PodObject]) -> anyhow::Result<()> {
    // A pod that was bound through the operator says itself which GPUs it has.
    let unrecorded = pods
        .iter()
        .filter(|pod| !pod.spec.resource_claims.is_empty() && pod.annotation(keys::CLAIMED).is_none());
    for namespace in unrecorded.filter_map(ResourceExt::namespace).collect::<BTreeSet<_>>() {
        let (claims, templates) = (
            Api::<ClaimObject>::namespaced(client.clone(), &namespace),
            Api::<TemplateObject>::namespaced(client.clone(), &namespace),
        );
        let all = ListParams::default();
        let (claims, templates) = match tokio::try_join!(claims.list(&all), templates.list(&all)) {
            Err(kube::Error::Api(status)) if [403, 404].contains(&status.code) => {
                cluster.dra.is_served = false;
                return Ok(());
            }
            listed => listed.context("cannot list the pods' claims")?,
        };
        let claims = claims.iter().map(|claim| (key_of(claim), Arc::new(Claim::parse(claim))));
        Arc::make_mut(&mut cluster.dra.claims).extend(claims);
        let templates = templates.iter().map(|template| (key_of(template), requests_of(&template.spec.spec)));
        Arc::make_mut(&mut cluster.dra.templates).extend(templates);
    }
    Ok(())
}

/// Someone else has written the object since we read it.
#[derive(Debug)]
pub struct Conflict;

impl std::fmt::Display for Conflict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it has changed in the meantime; try again")
    }
}

/// Sends a request, and returns the answer with its warnings, which kube's `Api` drops.
pub async fn send(
    client: &Client,
    request: http::Request<Vec<u8>>,
) -> anyhow::Result<(Vec<u8>, Vec<String>)> {
    let is_update = request.method() == http::Method::PUT;
    let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
    let body = body.collect_bytes().await?;
    anyhow::ensure!(!is_update || head.status != http::StatusCode::CONFLICT, Conflict);
    if !head.status.is_success() {
        let message = serde_json::from_slice::<Status>(&body).ok().and_then(|status| status.message);
        anyhow::bail!("{}", cause_of_denial(&message.unwrap_or(head.status.to_string())));
    }
    // Each Warning header has the form `299 - "text"`.
    let warnings = head.headers.get_all(http::header::WARNING).into_iter();
    let warnings =
        warnings.filter_map(|header| serde_json::from_slice(header.as_bytes().strip_prefix(b"299 - ")?).ok());
    Ok((body.into(), warnings.collect()))
}
