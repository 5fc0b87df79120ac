//! `doctor`: checks each part of an install. A check returns a detail to show, or why it failed.

mod topology;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::connection::snapshot::rules_and_nodes;
use super::connection::{INSTALL, Target, list_all, operator_namespace};
use super::output::Table;
use super::output::console::describe;
use super::quota::problems;
use crate::api::quota::READY;
use crate::api::{GpuBooking, GpuQuota, GpuReservation, GresPolicy, TieredResource, keys};
use crate::model::cluster::Cluster;
use crate::model::gpu::Gpu;
use crate::model::node::Node;
use crate::parse::{hostlist, listed};
use crate::runtime::clock::now;

pub struct Findings {
    pub table: Table,
    /// How many checks failed.
    pub failures: usize,
}

pub async fn run(target: &Target) -> anyhow::Result<Findings> {
    let client = &target.connect().await?;
    let version = client.apiserver_version().await.context("cannot reach the cluster")?.git_version;
    let namespace = operator_namespace(client).await;
    let cluster = rules_and_nodes(client).await.map(|snapshot| snapshot.cluster);
    let checks = [
        ("CRDs", crds(client).await),
        ("Webhooks", webhooks(client).await),
        ("Certificates", certificates(client).await),
        ("Leader", lease_holder(client, &namespace, INSTALL).await),
        ("Scheduler", lease_holder(client, &namespace, &format!("{INSTALL}-scheduler")).await),
        ("Scheduler version", scheduler_version(client, &namespace, &version).await),
        ("GPUs", required(&cluster).and_then(gpus)),
        ("DRA", required(&cluster).and_then(dra)),
        ("Quotas", quotas(client).await),
        ("Topology", required(&cluster).map(topology::summary)),
    ];
    let mut rows = Vec::new();
    let mut failures = 0;
    for (check, outcome) in checks {
        match outcome {
            Ok(detail) => rows.push(json!([check, "ok", detail])),
            Err(error) => {
                rows.push(json!([check, "FAILED", describe(&error)]));
                failures += 1;
            }
        }
    }
    for warning in cluster.iter().flat_map(topology::warnings) {
        rows.push(json!(["Topology", "warning", warning]));
    }
    let table = Table { name: "checks", columns: vec!["check", "result", "detail"], rows };
    Ok(Findings { table, failures })
}

/// Borrows something that several checks need. If it could not be read, each of those checks fails with the cause.
fn required<T>(outcome: &anyhow::Result<T>) -> anyhow::Result<&T> {
    outcome.as_ref().map_err(|error| anyhow!("{}", describe(error)))
}

async fn crds(client: &Client) -> anyhow::Result<String> {
    let (reservations, bookings, policies, quotas, tiered) = tokio::try_join!(
        list_all::<GpuReservation>(client),
        list_all::<GpuBooking>(client),
        list_all::<GresPolicy>(client),
        list_all::<GpuQuota>(client),
        list_all::<TieredResource>(client)
    )?;
    Ok(format!(
        "{} GpuReservation, {} GpuBooking, {} GresPolicy, {} GpuQuota, {} TieredResource",
        reservations.len(),
        bookings.len(),
        policies.len(),
        quotas.len(),
        tiered.len()
    ))
}

/// A guarantee that has shrunk is no failure, since a reservation may rightly cause that.
async fn quotas(client: &Client) -> anyhow::Result<String> {
    let quotas = list_all::<GpuQuota>(client).await?;
    let mut not_ready = Vec::new();
    let mut shrunk = Vec::new();
    for quota in &quotas {
        let Some(problem) = problems(quota).into_iter().next() else { continue };
        let list = if problem.condition == READY { &mut not_ready } else { &mut shrunk };
        list.push(format!("{} ({})", quota.name_any(), problem.reason));
    }
    ensure!(not_ready.is_empty(), "not Ready: {}; kubectl gres quota says why", listed(&not_ready));
    if quotas.is_empty() {
        return Ok("none".into());
    }
    let mut detail = format!("{} in force", quotas.len());
    if !shrunk.is_empty() {
        detail += &format!("; shrunk: {}", listed(shrunk));
    }
    Ok(detail)
}

async fn webhooks(client: &Client) -> anyhow::Result<String> {
    let mutating = Api::<MutatingWebhookConfiguration>::all(client.clone()).get(INSTALL).await?.webhooks;
    let validating = Api::<ValidatingWebhookConfiguration>::all(client.clone()).get(INSTALL).await?.webhooks;
    let of_mutating = mutating.iter().flatten().map(|hook| &hook.client_config);
    let of_validating = validating.iter().flatten().map(|hook| &hook.client_config);
    let mut configs = of_mutating.chain(of_validating);
    ensure!(
        configs.all(|config| config.ca_bundle.is_some()),
        "a webhook has no CA yet; is the operator running?"
    );
    Ok("registered, each with a CA".into())
}

/// A dry run passes only if the API server reaches a replica and accepts its certificate.
async fn certificates(client: &Client) -> anyhow::Result<String> {
    let spec = serde_json::from_value(
        json!({"duration": "1s", "tres": {"gpu": 1}, "access": {"users": ["doctor"]}}),
    )?;
    let mut probe = GpuReservation::new("", spec);
    probe.metadata.name = None;
    probe.metadata.generate_name = Some("doctor-".into());
    Api::<GpuReservation>::all(client.clone())
        .create(&PostParams { dry_run: true, field_manager: None }, &probe)
        .await?;
    Ok("the API server trusts the operator, which answered a dry run".into())
}

async fn lease_holder(
    client: &Client,
    namespace: &anyhow::Result<String>,
    name: &str,
) -> anyhow::Result<String> {
    let api = Api::<Lease>::namespaced(client.clone(), required(namespace)?);
    let lease = api.get(name).await?.spec.unwrap_or_default();
    let holder =
        lease.holder_identity.filter(|holder| !holder.is_empty()).context("nobody holds the Lease")?;
    let age = now() - lease.renew_time.map_or(0, |time| time.0.as_second());
    ensure!(
        age <= lease.lease_duration_seconds.unwrap_or(0).into(),
        "{holder} has not renewed its Lease for {age} s"
    );
    Ok(holder)
}

/// Kubernetes supports a scheduler of the API server's minor version, or one older.
async fn scheduler_version(
    client: &Client,
    namespace: &anyhow::Result<String>,
    cluster_version: &str,
) -> anyhow::Result<String> {
    let api = Api::<Deployment>::namespaced(client.clone(), required(namespace)?);
    let Some(deployment) = api.get_opt(INSTALL).await? else {
        return Ok("not checked, as no Deployment runs it".into());
    };
    let name = deployment.name_any();
    let image = scheduler_image(deployment).with_context(|| format!("Deployment {name} has no scheduler"))?;
    let without_digest = image.split('@').next().unwrap_or_default();
    let tag = without_digest.rsplit(':').next().unwrap_or_default();
    let (Some(cluster_minor), Some(scheduler_minor)) = (minor_version(cluster_version), minor_version(tag))
    else {
        bail!("{image} has no version");
    };
    let behind = cluster_minor - scheduler_minor;
    ensure!((0..=1).contains(&behind), "it is {tag}, and the cluster is {cluster_version}; run helm upgrade");
    Ok(format!("{tag}, on {cluster_version}"))
}

fn scheduler_image(deployment: Deployment) -> Option<String> {
    let containers = deployment.spec?.template.spec?.containers;
    containers.into_iter().find(|container| container.name == "scheduler")?.image
}

/// The 34 of `v1.34.2`.
fn minor_version(version: &str) -> Option<i32> {
    version.split('.').nth(1)?.parse().ok()
}

fn gpus(cluster: &Cluster) -> anyhow::Result<String> {
    let mut counts = BTreeMap::<&str, i64>::new();
    for node in cluster.node_infos().map(|node_info| &node_info.node) {
        for gpu in &node.gpus {
            let count = counts.entry(gpu.label()).or_default();
            *count = count.saturating_add(node.allocatable.get(&gpu.resource));
        }
    }
    ensure!(
        cluster.knows_gpus(),
        "no node has a GPU; install the vendor's device plugin or DRA driver, or list the nodes that an autoscaler \
         can add in a GresPolicy's nodes.templates"
    );
    let mut detail = listed(counts.iter().map(|(kind, count)| format!("{count} {kind}")));
    let of_templates: BTreeSet<_> =
        cluster.templates().flat_map(|template| &template.node.gpus).map(Gpu::label).collect();
    if !of_templates.is_empty() {
        detail += &format!("; templates have {}", listed(of_templates));
    }
    let untyped = hostlist_where(cluster, |node| node.gpus.iter().any(|gpu| gpu.kind.is_none()));
    if !untyped.is_empty() {
        detail += &format!("; no label gives the type on {untyped}, so set {} there", keys::GPU_TYPE);
    }
    Ok(detail)
}

fn hostlist_where(cluster: &Cluster, matches: impl Fn(&Node) -> bool) -> String {
    let nodes = cluster.node_infos().map(|node_info| &*node_info.node);
    hostlist::compress(nodes.filter(|node| matches(node)).map(|node| node.name.as_str()))
}

fn dra(cluster: &Cluster) -> anyhow::Result<String> {
    if !cluster.dra.is_served {
        return Ok("not counted, as the cluster has no resource.k8s.io/v1".into());
    }
    let pools = &cluster.dra.pools;
    let unknown = hostlist_where(cluster, |node| pools.has_unknown_devices_on(&node.name));
    ensure!(unknown.is_empty(), "a GPU driver lists devices of a type that we do not know on {unknown}");
    let incomplete = hostlist_where(cluster, |node| pools.is_incomplete_on(&node.name));
    ensure!(
        incomplete.is_empty(),
        "a GPU driver has published only some of its ResourceSlices for {incomplete}"
    );
    let count = cluster.node_infos().filter(|node_info| node_info.node.has_dra()).count();
    if count == 0 {
        return Ok("serves no GPUs".into());
    }
    let unmapped: BTreeSet<_> = cluster
        .gpus()
        .filter(|(gpu, _)| cluster.name_to_request(gpu).is_none())
        .map(|(gpu, _)| &gpu.resource)
        .collect();
    let mut detail = format!("serves the GPUs of {count} of {} nodes", cluster.node_infos().count());
    if !unmapped.is_empty() {
        detail += &format!("; pods need a claim there, as no DeviceClass maps {}", listed(unmapped));
    }
    Ok(detail)
}
