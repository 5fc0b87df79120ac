//! Finds the pods of a Job or another workload, for `explain`.

use anyhow::Context;
use k8s_openapi::api::core::v1::Event;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use crate::admission::workload::is_held_back;
use crate::api::objects::PodObject;
use crate::parse::{listed, quoted};

struct Kind {
    name: &'static str,
    group: &'static str,
    short_name: &'static str,
    /// The kind that controls its pods. A Deployment's pods, for example, are controlled by ReplicaSets.
    pod_controller: &'static str,
}

const KINDS: [Kind; 7] = [
    Kind { name: "Job", group: "batch", short_name: "job", pod_controller: "Job" },
    Kind { name: "CronJob", group: "batch", short_name: "cj", pod_controller: "Job" },
    Kind { name: "Deployment", group: "apps", short_name: "deploy", pod_controller: "ReplicaSet" },
    Kind { name: "ReplicaSet", group: "apps", short_name: "rs", pod_controller: "ReplicaSet" },
    Kind { name: "StatefulSet", group: "apps", short_name: "sts", pod_controller: "StatefulSet" },
    Kind { name: "DaemonSet", group: "apps", short_name: "ds", pod_controller: "DaemonSet" },
    Kind {
        name: "ReplicationController",
        group: "",
        short_name: "rc",
        pod_controller: "ReplicationController",
    },
];

impl Kind {
    /// `typed` is a kind as kubectl takes it, such as `job`, `deploy` or `jobs.batch`.
    fn parse(typed: &str) -> anyhow::Result<&'static Self> {
        let word = typed.split('.').next().unwrap_or(typed).to_lowercase();
        let singular = word.strip_suffix('s').unwrap_or(&word);
        let found = KINDS.iter().find(|kind| word == kind.short_name || singular == kind.name.to_lowercase());
        found.with_context(|| {
            let kinds = listed(KINDS.iter().map(|kind| kind.name));
            format!("cannot explain a {}; give a pod, or one of {kinds}", quoted(typed))
        })
    }
}

pub struct Workload {
    pub kind: &'static str,
    /// Why the workload has fewer pods than it wants, as far as we can tell.
    pub why_pods_are_missing: Option<String>,
}

/// The workload of this kind and name, with its pods.
pub async fn find(client: &Client, kind: &str, name: &str) -> anyhow::Result<(Workload, Vec<PodObject>)> {
    let kind = Kind::parse(kind)?;
    let object = api(client, kind.name, kind.group).get(name).await?;
    let is_stopped = is_held_back(&object.data);
    let controllers = pod_controllers(client, kind, object).await?;
    let pod_api = Api::<PodObject>::default_namespaced(client.clone());
    let mut pods = pod_api.list(&ListParams::default()).await?.items;
    pods.retain(|pod| controllers.iter().any(|controller| controls(controller, pod)));
    let why_pods_are_missing = if pods.is_empty() && is_stopped {
        Some("it is suspended, paused or scaled to 0, or another controller manages it".into())
    } else {
        let lacks_pods = |controller: &&DynamicObject| {
            pods.is_empty()
                || live_pods(controller, &pods) < wanted_pods(kind.pod_controller, &controller.data)
        };
        let lacking: Vec<_> = controllers.iter().filter(lacks_pods).collect();
        failure_to_create(client, &lacking, &pods).await
    };
    Ok((Workload { kind: kind.name, why_pods_are_missing }, pods))
}

fn api(client: &Client, kind: &str, group: &str) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    Api::default_namespaced_with(client.clone(), &resource)
}

/// The workload itself if it controls its pods, or else the Jobs or ReplicaSets that it owns.
async fn pod_controllers(
    client: &Client,
    kind: &Kind,
    workload: DynamicObject,
) -> anyhow::Result<Vec<DynamicObject>> {
    if kind.pod_controller == kind.name {
        return Ok(vec![workload]);
    }
    let mut children = api(client, kind.pod_controller, kind.group).list(&ListParams::default()).await?.items;
    children.retain(|child| child.owner_references().iter().any(|owner| is_uid_of(&workload, &owner.uid)));
    Ok(children)
}

fn live_pods(controller: &DynamicObject, pods: &[PodObject]) -> u64 {
    let own = pods.iter().filter(|pod| controls(controller, pod));
    own.filter(|pod| !pod.is_finished() && pod.metadata.deletion_timestamp.is_none()).count() as u64
}

fn is_uid_of(object: &DynamicObject, uid: &str) -> bool {
    object.metadata.uid.as_deref() == Some(uid)
}

fn controls(controller: &DynamicObject, pod: &PodObject) -> bool {
    pod.controller().is_some_and(|owner| is_uid_of(controller, &owner.uid))
}

fn true_condition<'a>(object: &'a Value, type_: &str) -> Option<&'a Value> {
    let conditions = object["status"]["conditions"].as_array()?;
    conditions.iter().find(|condition| condition["type"] == type_ && condition["status"] == "True")
}

/// How many unfinished pods a controller wants to have now.
fn wanted_pods(kind: &str, object: &Value) -> u64 {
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
/// Other kinds say it only in Events, which the caller may not be allowed to read.
async fn failure_to_create(
    client: &Client,
    controllers: &[&DynamicObject],
    pods: &[PodObject],
) -> Option<String> {
    if controllers.is_empty() {
        return None;
    }
    let mut failures =
        controllers.iter().filter_map(|controller| true_condition(&controller.data, "ReplicaFailure"));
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
        let Some(controller) = controllers.iter().find(|controller| is_uid_of(controller, uid)) else {
            return false;
        };
        let mut own = pods.iter().filter(|pod| controls(controller, pod));
        own.all(|pod| pod.metadata.creation_timestamp <= event.last_timestamp)
    };
    events.into_iter().filter(still_holds).max_by_key(|event| event.last_timestamp.clone())?.message
}
