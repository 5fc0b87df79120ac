//! Room is kept only for what can use it, and a flood of waiting pods costs others nothing.

use gres_operator::api::keys;
use gres_operator::api::objects::second;
use gres_operator::model::pod::constraints::SCALE_UP_DELAY;
use gres_operator::parse::time::Seconds;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::{annotation, eventually, node_of, why_waiting};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::{bound, bound_at, gang, job, on_node};
use crate::harness::{Cluster, PATIENCE, add_local_volume, mentions, numbered, with_volume};
use crate::stories::budgets::budget;

/// We promise 2 s, but other tests share the machine. A gang's turn that comes to nothing lasts 30 s.
const PROMPTLY: Seconds = 10;

async fn starts_promptly(cluster: &Cluster, pod: Object) -> Pod {
    let pod = cluster.start_pod(pod).await;
    let waited = bound_at(&pod).unwrap() - second(&pod.metadata.creation_timestamp).unwrap();
    assert!(waited <= PROMPTLY, "{:?} waited for {waited} s", pod.metadata.name);
    pod
}

fn is_gated(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|spec| &spec.scheduling_gates).any(|gates| !gates.is_empty())
}

/// The pods of `lab`, once there are `count` and all are as wanted.
async fn all_become(cluster: &Cluster, count: usize, is_so: impl Fn(&Pod) -> bool) -> Vec<Pod> {
    let all = async || {
        let pods = cluster.pods("lab").await?;
        Ok((pods.len() == count && pods.iter().all(&is_so)).then_some(pods))
    };
    match eventually("all pods are as wanted", PATIENCE, all).await {
        Ok(pods) => pods,
        Err(_) => panic!("{}", cluster.run("get pods,events -n lab").await),
    }
}

#[tokio::test]
async fn gangs_with_a_mistyped_volume_keep_nobody_waiting_and_start_once_it_exists() {
    let cluster = Cluster::with_gpus(&[8, 8]).await;
    let mistyped = with_volume(job("", 8, 600), "dtaa");
    cluster.add_all(numbered(12, |name| gang(name, 2, mistyped.clone()))).await;
    all_become(&cluster, 24, |_| true).await;
    for name in ["first", "second"] {
        starts_promptly(&cluster, job(name, 8, 600)).await;
    }
    cluster.run("delete pods -n other --all").await;
    cluster.shows("gres explain job/p0 -n lab", "persistentvolumeclaim \"dtaa\" not found").await;
    starts_promptly(&cluster, job("third", 1, 1)).await;

    add_local_volume(&cluster, "lab", "dtaa", &["n1", "n2"]).await;
    cluster.runs_exactly("lab", 2).await;
}

#[tokio::test]
async fn pods_whose_volume_is_on_a_full_node_are_planned_there_and_leave_the_empty_one_to_others() {
    let cluster = Cluster::with_gpus(&[8, 8]).await;
    add_local_volume(&cluster, "lab", "data", &["n1"]).await;
    cluster.start_pod(on_node(job("blocker", 8, 600), "n1")).await;
    let local = |name: &str| with_volume(build::pod("lab", name).gpus(4).key(keys::TIME, "1h"), "data");
    cluster.add(local("first")).await;
    cluster.add_all(numbered(29, local)).await;
    starts_promptly(&cluster, job("small", 1, 7200)).await;
    cluster.shows("gres explain first -n lab", " on n1, or sooner").await;
    starts_promptly(&cluster, job("large", 7, 7200)).await;

    cluster.run("delete pod -n other blocker").await;
    cluster.runs_exactly("lab", 2).await;
}

#[tokio::test]
async fn a_gang_that_just_fits_its_cap_waits_for_resources_and_an_autoscaler_sees_it() {
    let cluster = Cluster::with_gpus(&[8, 8]).await;
    cluster.add(budget(json!({"per": "Namespace", "grpTres": {"gpu": 16}}))).await;
    cluster.start_pod(job("blocker", 1, 600)).await;
    cluster.add(gang("train", 2, job("", 8, 600))).await;
    cluster.shows("gres explain job/train -n lab", "Planned start:").await;
    let pods = all_become(&cluster, 2, |pod| !is_gated(pod) && why_waiting(pod).is_some()).await;
    for pod in &pods {
        mentions(why_waiting(pod).unwrap(), "Resources: the gang waits");
    }
    cluster.shows("get events -n lab --field-selector=reason=Resources", "the gang waits").await;
    mentions(&cluster.run("gres explain job/train -n lab").await, "2 Pending (Resources)");
    assert_eq!(cluster.run("get events -n lab --field-selector=reason=QOSGrpGRES").await, "");
    for pod in cluster.pods("lab").await.unwrap() {
        assert_eq!(annotation(&pod, SCALE_UP_DELAY), "");
    }
    assert_eq!(bound(&cluster).await, [""; 0]);

    cluster.add(build::gpu_node("n3", 8, "A100")).await;
    cluster.runs_exactly("lab", 2).await;
}

#[tokio::test]
async fn of_many_pods_that_all_differ_only_a_few_hundred_pass_the_gate() {
    const PODS: usize = 400;
    let cluster = Cluster::with_gpus(&[8, 1]).await;
    cluster.start_pod(job("blocker", 8, 600)).await;
    let differing = |index: usize| {
        build::pod("lab", &format!("p{index}")).gpus(8).asks("memory", format!("{}Mi", 100 + index))
    };
    cluster.add_all((0..PODS).map(differing)).await;
    let pods = all_become(&cluster, PODS, |pod| why_waiting(pod).is_some()).await;
    let shown = pods.iter().filter(|pod| !is_gated(pod)).count();
    // Admission counts the pods that the watch has shown, so a burst gets past by as many as the watch is behind.
    assert!((128..PODS * 3 / 4).contains(&shown), "{shown} pods have passed the gate");
    assert_eq!(node_of(&starts_promptly(&cluster, job("another", 1, 600)).await), "n2");

    cluster.run("delete pod -n other blocker").await;
    cluster.runs_exactly("lab", 1).await;
}

#[tokio::test]
async fn a_host_port_is_planned_for_and_preempted_for_in_either_profile() {
    let cluster = Cluster::with_gpus(&[8]).await;
    add_local_volume(&cluster, "other", "data", &["n1"]).await;
    let with_port = |mut pod: Object| {
        pod.0["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 8888}]);
        pod
    };
    cluster.start_pod(with_port(job("server", 1, 600))).await;
    cluster.add(with_port(job("plain", 1, 600))).await;
    cluster.add(with_volume(with_port(job("listed", 1, 600)), "data")).await;
    for name in ["plain", "listed"] {
        let explain = format!("gres explain {name} -n other");
        cluster.shows(&explain, "another pod has host port 8888").await;
        cluster.shows(&explain, "n1: Resources: another pod has host port 8888").await;
        cluster.shows(&explain, "Planned start:").await;
    }
    starts_promptly(&cluster, job("bystander", 4, 7200)).await;

    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 10});
    cluster.add(Object(class).with(json!({"metadata": {"name": "high"}}))).await;
    cluster.start_pod(with_port(job("urgent", 1, 600)).spec(json!({"priorityClassName": "high"}))).await;
    let running = "get pods -n other --field-selector=status.phase=Running -o name";
    assert_eq!(cluster.run(running).await.trim(), "pod/bystander\npod/urgent");
    cluster.run("delete pods -n other urgent plain").await;
    cluster.shows(running, "pod/listed").await;
}

#[tokio::test]
async fn a_pod_that_shuns_a_neighbour_is_planned_for_its_end_and_keeps_others_like_it_out() {
    let cluster = Cluster::with_gpus(&[8]).await;
    let web = json!({"matchLabels": {"app": "web"}});
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": web});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    cluster.start_pod(job("first", 1, 600).label("app", "web")).await;
    cluster.add(job("shy", 1, 600).spec(json!({"affinity": affinity}))).await;
    cluster.shows("get events -n other --field-selector involvedObject.name=shy", "Planned start").await;

    cluster.add(job("second", 1, 3600).label("app", "web")).await;
    cluster
        .pod_when("other", "second", |pod| why_waiting(pod).is_some_and(|why| why.contains("Priority")))
        .await;
    starts_promptly(&cluster, job("stranger", 6, 3600)).await;
    cluster.run("delete pod -n other first").await;
    cluster.pod_when("other", "shy", |pod| bound_at(pod).is_some()).await;
}
