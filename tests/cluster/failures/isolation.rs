//! What one caller does, or fails to do, holds up nobody else.

use std::time::Duration;

use clap::Parser;
use gres_operator::operator::{Command, Replica};
use gres_operator::runtime::process;
use gres_operator::sandbox::build;
use gres_operator::sandbox::query::eventually;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::config::Kubeconfig;
use rustix::process::Signal;
use serde_json::json;
use tokio::sync::oneshot;

use crate::harness::{Cluster, PATIENCE, call_at, mentions, outsider, path_of, reservation};

#[tokio::test]
async fn a_stranger_can_hold_nothing_and_a_path_that_leaks_stops_working() {
    let cluster = Cluster::with_gpus(&[4]).await;
    cluster.book("r", json!({"tres": {"gpu": 1}})).await;
    let ghost =
        outsider("ghost").gpus(3).with(json!({"metadata": {"uid": "ghost"}, "spec": {"nodeName": "n1"}}));
    let ghost = ghost.label("admission.gres.dev/via", "scheduler");
    let review =
        json!({"request": {"uid": "1", "kind": {"kind": "Pod"}, "namespace": "other", "object": ghost.0}});
    let (leaked, of_another_endpoint) = (path_of(&cluster, "/guard").await, path_of(&cluster, "/pods").await);
    for path in ["/guard", "/guard/1-00", &of_another_endpoint.replace("/pods", "/guard")] {
        assert_eq!(call_at(&cluster, path, &review.to_string()).await.0, 403, "{path}");
    }
    mentions(&cluster.replicas.metrics(0).await.unwrap(), "\ngres_open_claims 0.0\n");

    cluster.run("create clusterrolebinding ada --clusterrole=gres-operator-view --user=ada").await;
    cluster.fails(&["get", "mutatingwebhookconfiguration", "gres-operator", "--as=ada"], "").await;
    cluster.restart(0, Signal::TERM).await;
    let is_refused = async || Ok((call_at(&cluster, &leaked, "{}").await.0 == 403).then_some(()));
    eventually("the old path is refused", PATIENCE, is_refused).await.unwrap();
    cluster.start_pod(outsider("real").gpus(3)).await;
}

#[tokio::test]
async fn no_pod_waits_for_a_write_that_failed() {
    let cluster = Cluster::with_gpus(&[4]).await;
    let objects =
        [reservation("r", json!({"tres": {"gpu": 1}})), build::policy("p", json!({"nodes": {"weight": 1}}))];
    cluster.add_all(objects.clone()).await;
    for index in 0..20 {
        mentions(
            &cluster.create(objects[index % 2].clone()).await.unwrap_err().to_string(),
            "already exists",
        );
        cluster.add(build::pod("other", &format!("p{index}"))).await;
    }
    // A wait for a write that never comes takes 1.5 s, so the operator's own histogram would have each above 1 s.
    let metrics = cluster.replicas.metrics(0).await.unwrap();
    let within = |bound: &str| {
        let is_it =
            |line: &&str| line.contains("_bucket{") && line.contains("\"pods\"") && line.contains(bound);
        metrics.lines().find(is_it).unwrap().rsplit(' ').next().unwrap().parse::<u32>().unwrap()
    };
    assert!(within("+Inf") - within("le=\"1.0") < 3, "{metrics}");
}

/// The replica runs in this process, so that the test can take its lock.
#[tokio::test]
async fn the_lease_and_the_probes_go_on_while_the_state_is_locked_for_longer_than_the_lease_lasts() {
    let cluster = Cluster::start_with([], |options| options.replicas = 0).await;
    cluster.add_all(gres_operator::api::crds().into_iter().map(|crd| json!(crd))).await;
    let [webhook, extender, health] = [(); 3].map(|()| cluster.ports.take().unwrap());
    let args = format!(
        "gres-operator serve --name=gres --namespace=lab --identity=a --address=127.0.0.1 --webhook-port={webhook} \
         --extender-port={extender} --health-port={health} --scheduler-name=s --max-grace-period=1m \
         --certificate-lifetime=1d --log-format=text"
    );
    let Command::Serve(options) = Command::parse_from(args.split_whitespace()) else { panic!("{args}") };
    let kubeconfig = Kubeconfig::read_from(cluster.kubeconfig()).unwrap();
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    let (stop, stopped) = oneshot::channel::<()>();
    let (started, operator) = oneshot::channel();
    let replica = process::on_own_thread("replica", async move || {
        let replica = Replica::new(config, *options).await?;
        drop(started.send(replica.ctx.clone()));
        replica.run_until(async { drop(stopped.await) }).await
    });
    let (replica, operator) = (replica.unwrap(), operator.await.unwrap());
    assert!(operator.wait_until(PATIENCE, |cache| cache.leadership().leads()).await);

    let (unlock, unlocked) = std::sync::mpsc::channel::<()>();
    let holder = operator.clone();
    std::thread::spawn(move || (holder.lock(), unlocked.recv()).1);
    let probes = kube::Config::new(format!("http://127.0.0.1:{health}").parse().unwrap());
    let probes = kube::Client::try_from(probes).unwrap();
    let leases = Api::<Lease>::namespaced(cluster.client.clone(), "lab");
    let lease = async || leases.get("gres").await.unwrap().spec.unwrap();
    let before = lease().await;
    let lapse = before.renew_time.unwrap().0 + Duration::from_secs(18);
    let is_renewed_past_it = async || {
        for path in ["/healthz", "/readyz"] {
            let answer = probes.request_text(http::Request::get(path).body(Vec::new())?);
            tokio::time::timeout(PATIENCE, answer).await.unwrap().unwrap();
        }
        Ok((lease().await.renew_time.unwrap().0 > lapse).then_some(()))
    };
    eventually("the Lease is renewed", PATIENCE, is_renewed_past_it).await.unwrap();
    assert_eq!(lease().await.lease_transitions, before.lease_transitions);
    drop((unlock, stop));
    replica.await.unwrap();
}
