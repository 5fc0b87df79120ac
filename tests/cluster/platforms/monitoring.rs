//! The dashboard and the alerts, with a real Prometheus that scrapes the sandbox.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use gres_operator::quota::ledger::shard_of;
use gres_operator::sandbox::query::eventually;
use gres_operator::sandbox::{build, tools};
use kube::Client;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, PATIENCE, gpu_nodes, numbered, outsider, owner, sleep_until, soon};
use crate::stories::budgets::budget;

const ALERTS: &str = include_str!("../../../charts/gres-operator/files/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../charts/gres-operator/files/dashboard.json");

struct Prometheus {
    client: Client,
}

impl Prometheus {
    /// Starts one that scrapes each second, and has the chart's alerts with milliseconds to wait in place of minutes.
    fn start(cluster: &Cluster, replicas: usize) -> (Self, impl Drop + use<>) {
        let bin = tools::install("prometheus-2.34.0", &["prometheus=2.34.0".into()]).unwrap();
        let folder = cluster.logs().with_file_name("prometheus");
        std::fs::create_dir(&folder).unwrap();
        let hurry = |line: &str| {
            if line.trim_start().starts_with("for:") { format!("{line}s\n") } else { format!("{line}\n") }
        };
        std::fs::write(folder.join("alerts.yaml"), ALERTS.lines().map(hurry).collect::<String>()).unwrap();

        let address = |index| format!("127.0.0.1:{}", cluster.replicas.ports(index).unwrap().health);
        // The Prometheus Operator labels each target with its namespace.
        let targets = json!({"targets": (0..replicas).map(address).collect::<Vec<_>>(), "labels": {"namespace": "gres-system"}});
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["alerts.yaml"],
            "scrape_configs": [{"job_name": "gres", "honor_labels": true, "static_configs": [targets]}],
        });
        std::fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
        let address = format!("127.0.0.1:{}", cluster.ports.take().unwrap());
        let mut command = Command::new(bin.join("prometheus"));
        command.env_clear().current_dir(folder).arg(format!("--web.listen-address={address}"));
        let process = cluster.spawn("prometheus", command).unwrap();
        let client =
            Client::try_from(kube::Config::new(format!("http://{address}").parse().unwrap())).unwrap();
        (Self { client }, process)
    }

    /// The values of the series that a query gives.
    async fn values(&self, query: &str) -> anyhow::Result<Vec<f64>> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let reply: Value = self
            .client
            .request(http::Request::get(format!("/api/v1/query?query={encoded}")).body(Vec::new())?)
            .await?;
        let series = reply["data"]["result"].as_array().into_iter().flatten();
        Ok(series.map(|series| series["value"][1].as_str().unwrap().parse().unwrap()).collect())
    }

    /// Waits until a query gives a number.
    async fn finds(&self, query: &str) {
        let found = async || {
            let values = self.values(query).await.unwrap_or_default();
            Ok(values.into_iter().find(|value| value.is_finite()))
        };
        eventually(query, PATIENCE, found).await.unwrap();
    }

    async fn fires(&self, alert: &'static str) -> &'static str {
        self.finds(&format!(r#"ALERTS{{alertname="{alert}",alertstate="firing"}}"#)).await;
        alert
    }
}

#[tokio::test]
async fn every_panel_of_the_dashboard_has_data_and_a_healthy_cluster_fires_no_alert() {
    let cluster = Cluster::start_with(gpu_nodes(&[2, 2, 2]), |options| options.replicas = 2).await;
    let limits =
        json!({"grpTres": {"gpu": 1}, "grpTresMins": {"gpu": 600}, "whenSpent": "Evict", "per": "Namespace"});
    cluster.add(budget(limits)).await;
    cluster
        .add(build::tiered("tmpx", json!({"tiers": [{"name": "a", "resource": "example.com/tmp1"}]})))
        .await;
    cluster.book("r", json!({"tres": {"gpu": 2}})).await;
    cluster.add(build::quota("other", json!({"namespaces": ["other"], "guarantee": {"gpu": 4}}))).await;
    let (prometheus, _process) = Prometheus::start(&cluster, 2);
    prometheus.finds("count(gres_synced == 1) == 2 and max(gres_scheduler_up) == 1").await;
    // This pod is refused one node and takes another, which is no refusal of the pod.
    cluster.start_pod(outsider("running")).await;
    cluster.add_all(numbered(3, outsider)).await;
    cluster
        .stall_pod(owner("nowhere", "r").spec(json!({"nodeSelector": {"kubernetes.io/hostname": "none"}})))
        .await;

    // A series of latencies begins with its first call. If all the calls above fell between two scrapes, it has no rate.
    let has_rate = async || {
        cluster.kubectl(&["create", "--dry-run=server", "-f", "-"], &outsider("probe").0.to_string()).await?;
        let rates = prometheus.values("rate(gres_request_duration_seconds_count[5m]) > 0").await?;
        Ok(rates.into_iter().next())
    };
    eventually("Prometheus sees calls come in", PATIENCE, has_rate).await.unwrap();

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    for target in targets {
        prometheus.finds(target["expr"].as_str().unwrap()).await;
    }
    for query in [
        "sum(gres_gpus) == 6 and sum(gres_gpus_used) == 1 and sum(gres_gpus_reserved_idle) == 2",
        r#"sum(gres_queue_pods) == 4 and sum(gres_queue_pods{reason="QOSGrpGRES"}) == 3"#,
        "gres_queue_oldest_seconds > 1",
        "sum(gres_quota_used) == 1 and sum(gres_quota_waiting) == 3",
        "sum(gres_queue_wait_seconds_count) == 1",
        r#"gres_namespace_used_minutes{namespace="other"} > 0 and gres_namespace_left_minutes < 600"#,
        r#"sum(gres_refusals_total{reason="QOSGrpGRES"}) == 3"#,
    ] {
        prometheus.finds(query).await;
    }
    assert_eq!(
        prometheus.values(r#"sum(gres_refusals_total{reason="ReqNodeNotAvail"})"#).await.unwrap(),
        [0.0]
    );
    assert_eq!(prometheus.values(r#"ALERTS{alertname!="GresSlowAnswers"}"#).await.unwrap(), [0.0; 0]);
}

#[tokio::test]
async fn a_pod_counts_as_one_refusal_however_many_nodes_and_tries() {
    let cluster = Cluster::with_gpus(&[1, 1, 1]).await;
    cluster.book("r", json!({"tres": {"gpu": 3}})).await;
    cluster.stall_pod(outsider("p")).await;
    for round in 0..3 {
        // Any change to a pod makes the scheduler try it again.
        cluster.run(&format!("label pod -n other p round={round} --overwrite")).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let metrics = cluster.replicas.metrics(0).await.unwrap();
    let counted: Vec<_> = metrics
        .lines()
        .filter(|line| line.starts_with("gres_refusals_total") && !line.ends_with(" 0"))
        .collect();
    assert_eq!(counted, [r#"gres_refusals_total{reason="ReqNodeNotAvail"} 1"#]);
}

#[tokio::test]
async fn each_alert_fires_when_its_fault_is_brought_about() {
    let cluster = Cluster::start_with(gpu_nodes(&[4]), |options| options.replicas = 2).await;
    cluster.book("r", json!({"tres": {"gpu": 3}})).await;
    // Only a pod that is bound in a later second than the booking can have slipped in.
    sleep_until(soon(1).0).await;
    cluster.replicas.hold(true);
    for replica in [0, 1] {
        cluster.replicas.signal(replica, Signal::TERM).unwrap();
    }
    let are_down = async || Ok(cluster.replicas.pid(0).or(cluster.replicas.pid(1)).is_none().then_some(()));
    eventually("both have stopped", PATIENCE, are_down).await.unwrap();
    cluster.start_pod(build::pod("lab", "greedy").asks("cpu", 30)).await;
    cluster.bring_up().await;
    // A new pod of the operator is a new target, and may count this before its first scrape.
    cluster.shows("describe pod -n lab greedy", "SlippedIn").await;
    let (prometheus, _process) = Prometheus::start(&cluster, 2);
    let mut fired = BTreeSet::from([prometheus.fires("GresPodSlippedIn").await]);

    cluster.book("large", json!({"tres": {"gpu": 100}})).await;
    fired.insert(prometheus.fires("GresReservationNotReady").await);

    cluster.add(budget(json!({"grpTresMins": {"gpu": 5}, "whenSpent": "Evict"}))).await;
    cluster.start_pod(outsider("funded").key("gres.dev/time", "5")).await;
    fired.insert(prometheus.fires("GresBudgetSpent").await);

    let ledger = format!("gres-ledger-b-{}", shard_of("other"));
    cluster.shows("get configmaps -n gres-system", &ledger).await;
    cluster
        .run(&format!(r#"patch configmap -n gres-system {ledger} -p {{"data":{{"ledger.json":"x"}}}}"#))
        .await;
    fired.insert(prometheus.fires("GresLedgerUnusable").await);

    prometheus.finds("max(gres_scheduler_up) == 1").await;
    cluster.signal("gres-scheduler", Signal::STOP).unwrap();
    fired.insert(prometheus.fires("GresSchedulerDown").await);

    // The follower passes requests to a leader that does not answer.
    let leader = cluster.leader().await;
    cluster.replicas.signal(leader, Signal::STOP).unwrap();
    for pod in numbered(3, outsider) {
        cluster.kubectl(&["create", "--dry-run=server", "-f", "-"], &pod.0.to_string()).await.unwrap();
    }
    fired.insert(prometheus.fires("GresNoLeader").await);
    fired.insert(prometheus.fires("GresSlowAnswers").await);

    cluster.run("delete crd tieredresources.gres.dev").await;
    cluster.replicas.signal(leader, Signal::KILL).unwrap();
    fired.insert(prometheus.fires("GresReplicaNotSynced").await);
    assert_eq!(fired, ALERTS.lines().filter_map(|line| line.strip_prefix("  - alert: ")).collect());
}
