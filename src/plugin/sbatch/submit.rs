//! Sends the Job, and waits for its end.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::core::Request;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use super::job::Submission;
use crate::admission::workload::WOULD_BE_REFUSED;
use crate::plugin::connection::write::send;
use crate::plugin::output::console::print_stderr;

/// Creates an object. A field that its kind does not have is an error.
async fn post<K: Resource<DynamicType = ()>>(
    client: &Client,
    object: &Value,
    dry_run: bool,
) -> anyhow::Result<(Vec<u8>, Vec<String>)> {
    let path = K::url_path(&(), Some(client.default_namespace()));
    let mut request =
        Request::new(path).create(&PostParams { dry_run, field_manager: None }, object.to_string().into())?;
    *request.uri_mut() = format!("{}&fieldValidation=Strict", request.uri()).parse()?;
    send(client, request).await
}

/// Has the cluster judge the Job in a dry run, and returns the warnings. As in Slurm, a job that names what does not exist
/// is refused, although a Job by itself may wait for that.
pub async fn judge(
    client: &Client,
    Submission { job, service, .. }: &Submission,
) -> anyhow::Result<Vec<String>> {
    let (_, warnings) = post::<Job>(client, job, true).await?;
    if let Some(cause) = warnings.iter().find_map(|warning| warning.strip_prefix(WOULD_BE_REFUSED)) {
        bail!("{cause}");
    }
    if let Some(service) = service {
        post::<Service>(client, service, true).await?;
    }
    Ok(warnings)
}

/// Returns the Job's name. Its Service goes when it does.
pub async fn create(client: &Client, Submission { job, service, .. }: &Submission) -> anyhow::Result<String> {
    let job: Job = serde_json::from_slice(&post::<Job>(client, job, false).await?.0)?;
    if let Some(mut service) = service.clone() {
        service["metadata"]["ownerReferences"] = json!([job.owner_ref(&())]);
        if let Err(error) = post::<Service>(client, &service, false).await {
            let deleted = Api::<Job>::default_namespaced(client.clone())
                .delete(&job.name_any(), &DeleteParams::background())
                .await;
            deleted.with_context(|| format!("{error}; and Job {} is left behind", job.name_any()))?;
            return Err(error);
        }
    }
    Ok(job.name_any())
}

/// Returns the highest exit code of the job's pods, as sbatch does. It polls, and so outlasts a restart of the API server.
pub async fn wait(client: &Client, name: &str) -> anyhow::Result<ExitCode> {
    let ending = loop {
        match Api::<Job>::default_namespaced(client.clone()).get(name).await {
            Ok(job) => {
                let mut conditions = job.status.and_then(|status| status.conditions).into_iter().flatten();
                if let Some(ending) = conditions.find(|condition| {
                    ["Complete", "Failed"].contains(&&*condition.type_) && condition.status == "True"
                }) {
                    break ending;
                }
            }
            Err(kube::Error::Api(status)) if [401, 404].contains(&status.code) => bail!("{}", status.message),
            Err(_) => {}
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    if ending.type_ == "Complete" {
        return Ok(ExitCode::SUCCESS);
    }
    let of_job = ListParams::default()
        .labels(&format!("batch.kubernetes.io/job-name={name}"))
        .fields("status.phase=Failed");
    let statuses = Api::<Pod>::default_namespaced(client.clone())
        .list(&of_job)
        .await?
        .into_iter()
        .filter_map(|pod| pod.status);
    let was_evicted = |conditions: &Option<Vec<k8s_openapi::api::core::v1::PodCondition>>| {
        conditions.iter().flatten().any(|condition| condition.type_ == "DisruptionTarget")
    };
    let containers = statuses
        .filter(|status| !was_evicted(&status.conditions))
        .flat_map(|status| status.container_statuses)
        .flatten();
    let highest =
        containers.filter_map(|container| u8::try_from(container.state?.terminated?.exit_code).ok()).max();
    print_stderr(&format!("Job {name} has failed; see kubectl gres explain job/{name}"));
    Ok(ExitCode::from(highest.unwrap_or(1).max(1)))
}
