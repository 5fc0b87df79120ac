//! What must happen before the chart's objects are deleted.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Context;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingAdmissionPolicyBinding, ValidatingWebhookConfiguration,
};
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client, ResourceExt};

use crate::api::keys;
use crate::api::objects::{NodeObject, PodObject};
use crate::model::cluster::Cluster;
use crate::model::settings::Settings;
use crate::parse::duration;
use crate::parse::time::Seconds;
use crate::runtime::events::NewEvent;

/// Stops sending pods to our scheduler, lets it drain, and lists the pods that it leaves behind.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The name of the webhook configurations
    #[arg(long)]
    name: String,
    #[arg(long)]
    scheduler_name: String,
    /// How long to wait for the scheduler
    #[arg(long, value_parser = duration::parse, default_value = "30s")]
    drain: Seconds,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let client = Client::try_default().await?;
    remove_webhooks(&client, &options).await?;
    let stranded = drain(&client, &options).await?;
    report(&client, &options, &stranded).await
}

async fn remove_webhooks(client: &Client, options: &Options) -> kube::Result<()> {
    let params = DeleteParams::default();
    // The fail-closed policy goes first, and the API server needs a moment to notice. Otherwise, once the pod
    // webhook is gone, the policy would refuse every pod that it selects for lacking the webhook's label.
    Api::<ValidatingAdmissionPolicyBinding>::all(client.clone())
        .delete_opt(&format!("{}-fence", options.name), &params)
        .await?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    Api::<MutatingWebhookConfiguration>::all(client.clone()).delete_opt(&options.name, &params).await?;
    Api::<ValidatingWebhookConfiguration>::all(client.clone()).delete_opt(&options.name, &params).await?;
    Ok(())
}

/// Waits until our scheduler has tried each of its pods and no node has our annotations, for at most `--drain`.
/// Returns the pods that still wait.
async fn drain(client: &Client, options: &Options) -> kube::Result<Vec<PodObject>> {
    let waiting = ListParams::default().fields("spec.nodeName=,status.phase=Pending");
    let settings = Settings { scheduler: options.scheduler_name.as_str().into(), ..Settings::default() };
    let began = Instant::now();
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        let mut pods = Api::<PodObject>::all(client.clone()).list(&waiting).await?.items;
        pods.retain(|pod| settings.is_ours(pod.spec.scheduler_name.as_deref()));
        // The operator removes its scale-down annotations from nodes when it finds the webhooks gone.
        let nodes = Api::<NodeObject>::all(client.clone()).list_metadata(&ListParams::default()).await?;
        let is_done = pods.iter().all(|pod| pod.condition("PodScheduled").is_some())
            && !nodes.iter().any(|node| node.annotations().contains_key(keys::BOOKED));
        if is_done || began.elapsed().as_secs() as Seconds >= options.drain {
            return Ok(pods);
        }
    }
}

/// Prints the stranded pods, and gives each an Event.
async fn report(client: &Client, options: &Options, stranded: &[PodObject]) -> anyhow::Result<()> {
    let mut list = format!(
        "{} pod(s) wait for {}, which is being removed. Delete them, so that they are made again:\n",
        stranded.len(),
        options.scheduler_name
    );
    let message = format!(
        "gres-operator is being uninstalled, and with it {}; delete the pod and create it again",
        options.scheduler_name
    );
    let pods: Vec<_> = stranded.iter().map(|object| Cluster::default().parse_pod(object)).collect();
    list.extend(pods.iter().map(|pod| format!("{}/{}\n", pod.namespace, pod.name)));
    // The pods get their Events even if the list cannot be printed, so that error is returned last.
    let written = std::io::stdout().write_all(list.as_bytes());
    for pod in &pods {
        NewEvent::warning("SchedulerRemoved", message.clone()).about_pod(pod).publish(client).await;
    }
    written.context("cannot print the pods that are left")
}
