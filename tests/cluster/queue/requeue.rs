//! Our evictions fail no Job, and it waits again at once with its age.

use std::time::{Duration, Instant};

use gres_operator::api::keys;
use gres_operator::api::objects::second;
use gres_operator::parse::time;
use gres_operator::runtime::clock::now;
use gres_operator::sandbox::build::Object;
use gres_operator::sandbox::query::{annotation, eventually, is_running};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{bound, gang};
use crate::harness::{Cluster, PATIENCE, gpu_nodes, mentions, outsider, sleep_until, workload};
use crate::slurm::sbatch;

const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";

/// Two replicas, so that a follower admits some of the replacements.
async fn start(gpus: &[i64]) -> Cluster {
    let cluster = Cluster::start_with(gpu_nodes(gpus), |options| options.replicas = 2).await;
    cluster.run("create priorityclass high --value=100").await;
    cluster
}

/// A Job of `lab` that fails with its first counted failure.
fn fragile(name: &str, pod: Object) -> Object {
    workload("batch/v1", "Job", name, pod).spec(json!({"backoffLimit": 0}))
}

fn urgent(gpus: i64) -> Object {
    outsider("urgent").gpus(gpus).grace(0).spec(json!({"priorityClassName": "high"}))
}

/// Waits for so many pods of `lab` that match.
async fn pods_when(cluster: &Cluster, count: usize, is_so: impl Fn(&Pod) -> bool) -> Vec<Pod> {
    let found = eventually("the pods are there", PATIENCE, async || {
        let pods: Vec<_> = cluster.pods("lab").await?.into_iter().filter(&is_so).collect();
        Ok((pods.len() == count).then_some(pods))
    });
    match found.await {
        Ok(pods) => pods,
        Err(_) => panic!("{}", cluster.run("get jobs,pods,events -n lab").await),
    }
}

async fn running_pod(cluster: &Cluster) -> Pod {
    pods_when(cluster, 1, is_running).await.remove(0)
}

fn is_replacement(pod: &Pod) -> bool {
    !annotation(pod, keys::QUEUED_SINCE).is_empty()
}

fn created(pod: &Pod) -> i64 {
    second(&pod.metadata.creation_timestamp).unwrap()
}

async fn status_of(cluster: &Cluster, job: &str) -> Value {
    serde_json::from_str(&cluster.run(&format!("get job {job} -n lab -o jsonpath={{.status}}")).await)
        .unwrap()
}

async fn let_succeed(cluster: &Cluster, pod: &Pod) {
    cluster.run(&format!("annotate pod -n lab {} sandbox.gres.dev/run-for=0s", pod.name_any())).await;
}

async fn completes_with_no_failure(cluster: &Cluster, job: &str) {
    cluster.shows(&format!("get job {job} -n lab -o jsonpath={{.status.conditions}}"), "Complete").await;
    assert_eq!(status_of(cluster, job).await["failed"], Value::Null);
}

#[tokio::test]
async fn a_job_that_may_not_fail_once_is_evicted_three_times_and_keeps_its_age() {
    let cluster = start(&[1]).await;
    let forged = outsider("").key(keys::QUEUED_SINCE, "2020-01-01T00:00:00Z");
    cluster.add(fragile("job", forged.key(keys::EVICTED_AT, "2020-01-01T00:00:00Z"))).await;
    let first = running_pod(&cluster).await;
    assert_eq!([keys::QUEUED_SINCE, keys::EVICTED_AT].map(|key| annotation(&first, key)), ["", ""]);
    sleep_until(created(&first) + 1).await;
    cluster.add(outsider("younger")).await;

    for round in 1..=3 {
        if round == 3 {
            // With no other victim to choose, the operator deletes the pod in spite of this.
            cluster.run("create pdb all -n lab --selector=app=job --min-available=1").await;
        }
        cluster.start_pod(urgent(1)).await;
        let waiting = pods_when(&cluster, 1, |pod| is_replacement(pod) && !is_running(pod)).await;
        assert_eq!(annotation(&waiting[0], keys::QUEUED_SINCE), time::show(created(&first)));
        let queue = cluster.run("gres queue -A").await;
        assert!(queue.find("job-").unwrap() < queue.find("younger").unwrap(), "{queue}");
        cluster.run("delete pod -n other urgent").await;
        assert_eq!(running_pod(&cluster).await.uid(), waiting[0].uid());
    }

    let last = running_pod(&cluster).await;
    let forgery = format!("{}=2020-01-01T00:00:00Z", keys::EVICTED_AT);
    mentions(
        &cluster.fails(&["annotate", "pod", "-n", "lab", &last.name_any(), &forgery], "").await,
        "cannot be added",
    );
    let_succeed(&cluster, &last).await;
    completes_with_no_failure(&cluster, "job").await;
}

#[tokio::test]
async fn a_gangs_job_waits_again_at_once_and_starts_whole_ahead_of_a_younger_pod() {
    let cluster = start(&[8; 4]).await;
    let member = outsider("").gpus(8).key("sandbox.gres.dev/stop-after", "2s");
    cluster.add(gang("train", 4, member).spec(json!({"backoffLimit": 0}))).await;
    let first_run = pods_when(&cluster, 4, is_running).await;
    sleep_until(first_run.iter().map(created).max().unwrap() + 1).await;
    cluster.add(outsider("younger").gpus(8)).await;

    let began = Instant::now();
    // With its time limit, the gang has a plan, which keeps the idle nodes from the younger pod.
    cluster.add(urgent(8).key(keys::TIME, "1h")).await;
    pods_when(&cluster, 4, is_replacement).await;
    // The Job's shortest back-off is 10 s.
    assert!(began.elapsed() < Duration::from_secs(10), "{:?}", began.elapsed());
    cluster.pod_when("other", "urgent", is_running).await;
    pods_when(&cluster, 0, |pod| !is_replacement(pod)).await;
    cluster.shows("gres timeline", "planned").await;
    assert_eq!(bound(&cluster).await, [""; 0]);

    cluster.run("delete pod -n other urgent").await;
    pods_when(&cluster, 4, |pod| is_replacement(pod) && is_running(pod)).await;
    assert_eq!(cluster.running("other").await, [""; 0]);
    assert_eq!(status_of(&cluster, "train").await["failed"], Value::Null);
}

#[tokio::test]
async fn an_array_loses_one_task_only_and_that_tasks_earlier_failures_are_forgotten() {
    let cluster = start(&[3]).await;
    let array =
        json!({"completionMode": "Indexed", "completions": 3, "parallelism": 3, "backoffLimitPerIndex": 1});
    cluster.add(workload("batch/v1", "Job", "array", outsider("")).spec(array)).await;
    let failures = |pod: &Pod| annotation(pod, "batch.kubernetes.io/job-index-failure-count").to_owned();
    let failing = pods_when(&cluster, 3, is_running).await.remove(0);
    cluster.run(&format!("annotate pod -n lab {} sandbox.gres.dev/end=Error", failing.name_any())).await;
    // The retry is the youngest pod, and so the victim.
    let retry = pods_when(&cluster, 1, |pod| is_running(pod) && failures(pod) == "1").await.remove(0);
    let others = pods_when(&cluster, 2, |pod| is_running(pod) && failures(pod) == "0").await;

    cluster.start_pod(urgent(1)).await;
    let replacement = pods_when(&cluster, 1, is_replacement).await.remove(0);
    let index = |pod: &Pod| annotation(pod, "batch.kubernetes.io/job-completion-index").to_owned();
    assert_eq!(index(&replacement), index(&retry));
    assert_eq!(failures(&replacement), "0");
    assert_eq!(cluster.running("lab").await, Vec::from_iter(others.iter().map(ResourceExt::name_any)));

    cluster.run("delete pod -n other urgent").await;
    pods_when(&cluster, 3, is_running).await;
    let status = status_of(&cluster, "array").await;
    assert_eq!(status["failed"], 1);
    assert_eq!(status["failedIndexes"], "");
}

#[tokio::test]
async fn a_victim_that_exits_with_0_when_it_is_told_to_stop_runs_again() {
    let cluster = start(&[1]).await;
    let slow = outsider("").grace(60).key("sandbox.gres.dev/stop-after", "60s");
    cluster.add(fragile("job", slow).spec(json!({"podReplacementPolicy": "Failed"}))).await;
    running_pod(&cluster).await;
    cluster.add(urgent(1)).await;
    let victim = pods_when(&cluster, 1, |pod| pod.metadata.deletion_timestamp.is_some()).await.remove(0);
    let_succeed(&cluster, &victim).await;
    cluster.pod_when("other", "urgent", is_running).await;
    cluster.run("delete pod -n other urgent").await;

    let again = running_pod(&cluster).await;
    assert_eq!(annotation(&again, keys::QUEUED_SINCE), time::show(created(&victim)));
    assert_eq!(status_of(&cluster, "job").await["succeeded"], Value::Null);
}

#[tokio::test]
async fn a_refused_eviction_and_a_leftover_mark_leave_the_pod_counted() {
    let cluster = start(&[2]).await;
    // The Job's pod is the younger of the two, and so the first victim.
    sleep_until(created(&cluster.start_pod(outsider("second-choice")).await) + 2).await;
    cluster.add(fragile("job", outsider(""))).await;
    let pod = running_pod(&cluster).await;
    let name = pod.name_any();
    let is_restored = |pod: &Pod| {
        pod.finalizers() == [JOB_TRACKING]
            && [keys::EVICTED_AT, keys::REMOVED_FINALIZER].map(|key| annotation(pod, key)) == ["", ""]
    };

    // This is what a leader leaves that dies between its two writes.
    let annotations = json!({keys::EVICTED_AT: time::show(now()), keys::REMOVED_FINALIZER: JOB_TRACKING});
    let mark = json!({"metadata": {"finalizers": null, "annotations": annotations}});
    let operator = "system:serviceaccount:gres-system:gres-operator";
    cluster.run(&format!("patch pod -n lab {name} --as={operator} --type=merge -p {mark}")).await;
    cluster.pod_when("lab", &name, is_restored).await;

    cluster.run("create pdb all -n lab --selector=app=job --min-available=1").await;
    let before = cluster.pod("lab", &name).await.unwrap().resource_version();
    cluster.start_pod(urgent(1)).await;
    cluster.pod_when("lab", &name, |pod| pod.resource_version() != before && is_restored(pod)).await;

    let_succeed(&cluster, &pod).await;
    completes_with_no_failure(&cluster, "job").await;
    assert_eq!(cluster.pods("lab").await.unwrap().len(), 1);
}

#[tokio::test]
async fn sbatch_with_no_requeue_fails_on_eviction_and_so_does_each_task_of_an_array() {
    let cluster = start(&[3]).await;
    let words = ["-Alab", "-G1", "--no-requeue", "--wrap=true"];
    let lone = sbatch(&cluster, &words, "").await;
    let array = sbatch(&cluster, &[&words[..], &["--array=0-1"]].concat(), "").await;
    pods_when(&cluster, 3, is_running).await;
    cluster.start_pod(urgent(3)).await;
    cluster.shows(&format!("get job {lone} -n lab -o jsonpath={{.status}}"), "BackoffLimitExceeded").await;
    cluster.shows(&format!("get job {array} -n lab -o jsonpath={{.status.failedIndexes}}"), "0,1").await;
}

/// The Job controller matches `FailJob` against every failed pod, with its finalizer or without.
#[tokio::test]
async fn a_rule_that_fails_the_job_on_exit_codes_needs_one_before_it_that_ignores_disruptions() {
    let cluster = start(&[2]).await;
    let fail = json!({"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}});
    let ignore = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
    for (name, rules) in [("strict", json!([fail])), ("careful", json!([ignore, fail]))] {
        // The finalizer keeps the failed pod until the Job controller has seen it.
        let pod = outsider("").with(json!({"metadata": {"finalizers": ["example.com/keep"]}}));
        cluster.add(fragile(name, pod).spec(json!({"podFailurePolicy": {"rules": rules}}))).await;
    }
    pods_when(&cluster, 2, is_running).await;
    cluster.start_pod(urgent(2)).await;
    cluster.shows("get job strict -n lab -o jsonpath={.status.conditions}", "PodFailurePolicy").await;
    cluster.run("delete pod -n other urgent").await;
    assert_eq!(running_pod(&cluster).await.labels()["app"], "careful");
    assert_eq!(status_of(&cluster, "careful").await["failed"], Value::Null);
}
