//! A leader comes back, loses its connections or starts from a backup.

use std::sync::Arc;
use std::time::Duration;

use gres_operator::api::reservation::Phase;
use gres_operator::sandbox::build;
use gres_operator::sandbox::query::eventually;
use kube::config::{KubeConfigOptions, Kubeconfig};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::harness::{Cluster, PATIENCE, gpu_nodes, layout, owner, reservation};

fn operators_kubeconfig(cluster: &Cluster) -> std::path::PathBuf {
    cluster.kubeconfig().with_file_name("sandbox-state/operator.kubeconfig")
}

async fn is_led_by(cluster: &Cluster, replica: usize) {
    let holder = Some(format!("operator-{replica}"));
    let leads = async || Ok((cluster.lease().await.spec.unwrap().holder_identity == holder).then_some(()));
    eventually("it leads", PATIENCE, leads).await.unwrap();
}

#[tokio::test]
async fn a_leader_that_thaws_after_another_has_come_and_gone_starts_from_fresh_lists() {
    let cluster = Cluster::start_with(gpu_nodes(&[4, 4]), |options| options.replicas = 2).await;
    let first = cluster.leader().await;
    cluster.replicas.hold(true);
    cluster.replicas.signal(first, Signal::STOP).unwrap();
    is_led_by(&cluster, 1 - first).await;
    let spec = reservation("r", json!({"tres": {"gpu": 4}}));
    eventually("it is created", PATIENCE, async || Ok(cluster.create(spec.clone()).await.ok()))
        .await
        .unwrap();
    let booked = cluster.reaches("r", Phase::Active).await;
    let term = cluster.lease().await.spec.unwrap().lease_transitions;

    cluster.replicas.signal(1 - first, Signal::TERM).unwrap();
    let has_stopped = async || Ok(cluster.replicas.pid(1 - first).is_none().then_some(()));
    eventually("it has stopped", PATIENCE, has_stopped).await.unwrap();
    cluster.replicas.signal(first, Signal::CONT).unwrap();
    is_led_by(&cluster, first).await;
    assert!(cluster.lease().await.spec.unwrap().lease_transitions > term);
    eventually("it is created", PATIENCE, async || Ok(cluster.create(owner("p", "r")).await.ok()))
        .await
        .unwrap();
    cluster.runs_exactly("lab", 1).await;
    let after = cluster.reservation("r").await.unwrap();
    assert_eq!((after.nodes, after.booked_at), (booked.nodes, booked.booked_at));
}

/// Passes connections on. Those that are open when `silence` is notified stay open, and carry nothing more.
async fn relay(listener: TcpListener, server: String, silence: Arc<Notify>) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        let (mut server, silence) = (TcpStream::connect(&server).await.unwrap(), silence.clone());
        connections.spawn(async move {
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                () = silence.notified() => std::future::pending().await,
            }
        });
    }
}

#[tokio::test]
async fn connections_that_go_silent_are_given_up() {
    let cluster = Cluster::with_gpus(&[4]).await;
    let (path, listener) = (operators_kubeconfig(&cluster), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = Kubeconfig::read_from(&path).unwrap().clusters[0].cluster.clone().unwrap().server.unwrap();
    let (server, silence) = (url.trim_start_matches("https://"), Arc::new(Notify::new()));
    let text = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, text.replace(server, &listener.local_addr().unwrap().to_string())).unwrap();
    let _relay = JoinSet::from_iter([relay(listener, server.into(), silence.clone())]);
    cluster.restart(0, Signal::TERM).await;
    cluster.book("before", json!({"tres": {"gpu": 4}})).await;

    silence.notify_waiters();
    cluster.run("cordon n1").await;
    cluster.add(build::gpu_node("n2", 4, "NVIDIA-A100-SXM4-80GB")).await;
    let moved = cluster.status_when("before", |status| layout(status) == "n2=4");
    tokio::time::timeout(Duration::from_secs(60), moved).await.unwrap();
}

#[tokio::test]
async fn leases_and_evictions_do_not_share_a_priority_level_with_bindings() {
    let cluster = Cluster::with_gpus(&[]).await;
    let kubeconfig = Kubeconfig::read_from(operators_kubeconfig(&cluster)).unwrap();
    let config =
        kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    let client = kube::Client::try_from(config).unwrap();
    let mut levels = std::collections::BTreeSet::new();
    for path in [
        "/apis/coordination.k8s.io/v1/namespaces/gres-system/leases",
        "/api/v1/namespaces/lab/pods/p/eviction",
        "/api/v1/namespaces/lab/pods/p/binding",
    ] {
        let response = client.send(http::Request::post(path).body(Vec::new().into()).unwrap()).await.unwrap();
        levels.insert(response.headers()["x-kubernetes-pf-prioritylevel-uid"].clone());
    }
    assert_eq!(levels.len(), 3);
}

#[tokio::test]
async fn reservations_that_kubectl_restores_come_back_as_they_were() {
    let cluster = Cluster::with_gpus(&[4, 4]).await;
    cluster.book("done", json!({"tres": {"gpu": 4}, "duration": "4s"})).await;
    assert_eq!(layout(&cluster.book("open", json!({"tres": {"gpu": 4}})).await), "n2=4");
    cluster.reaches("done", Phase::Completed).await;
    let state = async |name| {
        let status = cluster.reservation(name).await.unwrap();
        (status.phase, status.start_time, status.end_time, status.nodes)
    };
    let before = [state("done").await, state("open").await];
    let mut backup: Value = serde_json::from_str(&cluster.run("get resv -o json").await).unwrap();
    cluster.run("delete resv --all").await;
    for item in backup["items"].as_array_mut().unwrap() {
        json_patch::merge(item, &json!({"metadata": {"resourceVersion": null, "uid": null}}));
    }
    cluster.apply(&backup.to_string()).await.unwrap();
    assert_eq!([state("done").await, state("open").await], before);
}
