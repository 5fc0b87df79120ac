//! Finds the pods of a Job or another workload, for `explain`.

use anyhow::Context;
use k8s_openapi::api::core::v1::Event;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use crate::admission::workload::is_held_back;
use crate::api::objects::PodObject;
use crate::parse::{listed, quoted};

/// Each kind with its group, its short name, and the kind through which it makes its pods.
const KINDS: [(&str, &str, &str, Option<&str>); 7] = [
    ("Job", "batch", "job", None),
    ("CronJob", "batch", "cj", Some("Job")),
    ("Deployment", "apps", "deploy", Some("ReplicaSet")),
    ("ReplicaSet", "apps", "rs", None),
    ("StatefulSet", "apps", "sts", None),
    ("DaemonSet", "apps", "ds", None),
    ("ReplicationController", "", "rc", None),
];

pub struct Workload {
    pub kind: &'static str,
    pub pods: Vec<PodObject>,
    /// Why it has fewer pods than it wants, as far as we can tell.
    pub trouble: Option<String>,
}

fn api(client: &Client, kind: &str, group: &str) -> Api<DynamicObject> {
    Api::default_namespaced_with(
        client.clone(),
        &ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind)),
    )
}

/// `typed` is a kind as kubectl takes it, such as `job`, `deploy` or `jobs.batch`.
pub async fn find(client: &Client, typed: &str, name: &str) -> anyhow::Result<Workload> {
    let word = typed.split('.').next().unwrap_or(typed).to_lowercase();
    let is_meant = |(kind, _, short, _): &(&str, &str, &str, _)| {
        word == *short || word.strip_suffix('s').unwrap_or(&word) == kind.to_lowercase()
    };
    let (kind, group, _, through) = KINDS.into_iter().find(is_meant).with_context(|| {
        format!(
            "cannot explain a {}; give a pod, or one of {}",
            quoted(typed),
            listed(KINDS.map(|(kind, ..)| kind))
        )
    })?;
    let object = api(client, kind, group).get(name).await?;
    let is_stopped = is_held_back(&object.data);
    let makers = match through {
        Some(through) => {
            let mut children = api(client, through, group).list(&ListParams::default()).await?.items;
            children
                .retain(|child| child.owner_references().iter().any(|owner| is_uid_of(&object, &owner.uid)));
            children
        }
        None => vec![object],
    };
    let mut pods =
        Api::<PodObject>::default_namespaced(client.clone()).list(&ListParams::default()).await?.items;
    pods.retain(|pod| makers.iter().any(|maker| has_made(maker, pod)));
    let trouble = if pods.is_empty() && is_stopped {
        Some("it is suspended, paused or scaled to 0, or another controller manages it".into())
    } else {
        let live = |maker| {
            let own = pods.iter().filter(|pod| has_made(maker, pod));
            own.filter(|pod| !pod.is_finished() && pod.metadata.deletion_timestamp.is_none()).count() as u64
        };
        let maker_kind = through.unwrap_or(kind);
        let lacking: Vec<_> = makers
            .iter()
            .filter(|maker| pods.is_empty() || live(maker) < wanted(maker_kind, &maker.data))
            .collect();
        failure_to_create(client, &lacking, &pods).await
    };
    Ok(Workload { kind, pods, trouble })
}

fn is_uid_of(object: &DynamicObject, uid: &str) -> bool {
    object.metadata.uid.as_deref() == Some(uid)
}

fn has_made(maker: &DynamicObject, pod: &PodObject) -> bool {
    pod.controller().is_some_and(|owner| is_uid_of(maker, &owner.uid))
}

fn true_condition<'a>(object: &'a Value, type_: &str) -> Option<&'a Value> {
    let conditions = object["status"]["conditions"].as_array()?;
    conditions.iter().find(|condition| condition["type"] == type_ && condition["status"] == "True")
}

/// How many unfinished pods a controller wants to have now.
fn wanted(kind: &str, object: &Value) -> u64 {
    match kind {
        "Job" => wanted_by_job(object),
        "DaemonSet" => object["status"]["desiredNumberScheduled"].as_u64().unwrap_or(0),
        _ => object["spec"]["replicas"].as_u64().unwrap_or(1),
    }
}

fn wanted_by_job(job: &Value) -> u64 {
    if is_held_back(job) || ["Complete", "Failed"].iter().any(|end| true_condition(job, end).is_some()) {
        return 0;
    }
    let parallelism = job["spec"]["parallelism"].as_u64().unwrap_or(1);
    let succeeded = job["status"]["succeeded"].as_u64().unwrap_or(0);
    match job["spec"]["completions"].as_u64() {
        Some(completions) => parallelism.min(completions.saturating_sub(succeeded)),
        // Without `completions`, a Job makes no more pods once one has succeeded.
        None if succeeded > 0 => 0,
        None => parallelism,
    }
}

/// What one of these controllers last said when it could not create a pod. A ReplicaSet keeps that in a condition.
/// The others say it only in Events, which the caller may not be allowed to read.
async fn failure_to_create(client: &Client, makers: &[&DynamicObject], pods: &[PodObject]) -> Option<String> {
    if makers.is_empty() {
        return None;
    }
    let mut failures = makers.iter().filter_map(|maker| true_condition(&maker.data, "ReplicaFailure"));
    if let Some(message) = failures.find_map(|failure| failure["message"].as_str()) {
        return Some(message.into());
    }
    let events = Api::<Event>::default_namespaced(client.clone())
        .list(&ListParams::default().fields("reason=FailedCreate"))
        .await
        .ok()?;
    // A failure is over if its controller has made a pod since.
    let still_holds = |event: &Event| {
        let uid = event.involved_object.uid.as_deref().unwrap_or_default();
        let Some(maker) = makers.iter().find(|maker| is_uid_of(maker, uid)) else { return false };
        let mut own = pods.iter().filter(|pod| has_made(maker, pod));
        own.all(|pod| pod.metadata.creation_timestamp <= event.last_timestamp)
    };
    events.into_iter().filter(still_holds).max_by_key(|event| event.last_timestamp.clone())?.message
}
