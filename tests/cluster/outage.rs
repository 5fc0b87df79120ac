//! Bad days: no replica, a frozen one, an API server that restarts, certificates that run out,
//! and callers who mean no good.

use std::time::{Duration, Instant};

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::eventually;
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::bad_input::call;
use crate::harness::{Cluster, PATIENCE, gpu_nodes, mentions, numbered, outsider, owner, workload};

/// Sends pods one by one, as a controller that retries would.
async fn stream(cluster: &Cluster, names: std::ops::Range<usize>) {
    for index in names {
        let is_stored = async || {
            Ok(cluster
                .create(outsider(&format!("p{index}")))
                .await
                .map_or_else(|error| error.to_string().contains("already exists"), |_| true)
                .then_some(()))
        };
        eventually("the pod is created", PATIENCE, is_stored).await.unwrap();
    }
}

async fn with_100_of_160_reserved() -> Cluster {
    let cluster = Cluster::start_with(gpu_nodes(&[8; 20]), |options| options.replicas = 2).await;
    cluster.book("r", json!({"nodes": "ALL", "tresPerNode": {"gpu": 5}})).await;
    cluster
}

async fn each_side_gets_exactly_its_own(cluster: &Cluster) {
    cluster.runs_exactly("other", 60).await;
    cluster.add_all(numbered(100, |name| owner(name, "r"))).await;
    cluster.runs_exactly("lab", 100).await;
    assert_eq!(cluster.running("other").await.len(), 60);
}

#[tokio::test]
async fn one_replica_freezes_past_its_lease_and_then_the_other_is_killed() {
    let cluster = with_100_of_160_reserved().await;
    stream(&cluster, 0..25).await;
    let first = cluster.leader().await;
    cluster.replicas.signal(first, Signal::STOP).unwrap();
    let takeover =
        eventually("the other leads", PATIENCE, async || Ok((cluster.leader().await != first).then_some(())));
    tokio::join!(stream(&cluster, 25..30), takeover).1.unwrap();
    cluster.replicas.signal(first, Signal::CONT).unwrap();
    stream(&cluster, 30..60).await;
    cluster.replicas.signal(1 - first, Signal::KILL).unwrap();
    stream(&cluster, 60..90).await;
    each_side_gets_exactly_its_own(&cluster).await;
}

#[tokio::test]
async fn the_api_server_restarts_and_a_watch_that_was_cut_must_list_again() {
    let mut cluster = with_100_of_160_reserved().await;
    stream(&cluster, 0..40).await;
    cluster.runs_exactly("other", 40).await;
    // A frozen replica misses these deletions, and after the restart cannot ask for them.
    let leader = cluster.leader().await;
    cluster.replicas.signal(leader, Signal::STOP).unwrap();
    cluster.run("delete pods -n other p0 p1 p2 p3 p4").await;
    cluster.restart_api_server().await;
    cluster.replicas.signal(leader, Signal::CONT).unwrap();
    stream(&cluster, 40..90).await;
    each_side_gets_exactly_its_own(&cluster).await;
}

#[tokio::test]
async fn with_every_replica_down_only_pods_under_a_rule_wait_and_what_slips_in_is_reported() {
    let cluster = Cluster::with_gpus(&[4]).await;
    let selector = json!({"matchLabels": {"kind": "job"}, "matchExpressions": [{"key": "free", "operator": "DoesNotExist"}]});
    let rules = [
        build::policy(
            "least",
            json!({"pods": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "other"}}, "selector": selector, "minimum": {"gpu": 1}}}),
        ),
        build::policy("timed", json!({"pods": {"namespaces": ["lab"], "defaults": {"time": "1h"}}})),
        build::policy(
            "capped",
            json!({"pods": {"namespaceSelector": {}, "limits": {"grpTres": {"gpu": 8}}}}),
        ),
        build::tiered("tmpx", json!({"tiers": [{"name": "a", "resource": "example.com/tmp1"}]})),
    ];
    cluster.add_all(rules).await;
    cluster.book("r", json!({"tres": {"gpu": 3}})).await;
    cluster.shows("get configmaps -n gres-system -o yaml", "example.com/tmp1").await;
    cluster.replicas.hold(true);
    cluster.replicas.signal(0, Signal::KILL).unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;

    let plain = |name| build::pod("other", name);
    let stopped =
        [plain("a").label("kind", "job"), build::pod("lab", "b"), plain("c").asks("example.com/tmp1", 1)];
    for pod in stopped {
        cluster.refuses(pod, "gres-operator did not answer").await;
    }
    for pod in [
        outsider("d"),
        outsider("e").spec(json!({"nodeName": "n1"})),
        plain("f").key("gres.dev/admission", "forged"),
        plain("g").label("kind", "job").label(keys::MARK, "scheduler"),
        outsider("h").label(keys::MARK, "scheduler").spec(json!({"nodeName": "n1"})),
    ] {
        cluster.refuses(pod, "failed calling webhook").await;
    }
    cluster.start_pod(plain("ordinary").label("kind", "job").label("free", "yes")).await;
    cluster.run("delete pod -n other ordinary").await;
    cluster.start_pod(plain("greedy").asks("cpu", 30)).await;
    // A cold cluster needs its DaemonSets, even in a namespace under a policy.
    cluster.add(workload("apps/v1", "DaemonSet", "network", build::pod("", ""))).await;
    cluster.runs_exactly("lab", 1).await;

    cluster.replicas.hold(false);
    cluster
        .shows(
            "describe pod -n other greedy",
            "could not be asked, and would have been refused: ReqNodeNotAvail",
        )
        .await;
    cluster.shows("get resv r -o wide", "still hold 14 cpu on n1").await;
    cluster.start_pod(plain("a").label("kind", "job")).await;
    // The fence lags behind a policy that is deleted, and that must refuse nobody.
    cluster.run("delete grespolicy timed").await;
    cluster.add_all(numbered(20, |name| build::pod("lab", name))).await;
}

#[tokio::test]
async fn certificates_are_rotated_under_load_with_no_failed_request() {
    let cluster = Cluster::start_with(gpu_nodes(&[8]), |options| {
        options.replicas = 2;
        options.values.push("certificates.lifetime=30s".into());
    })
    .await;
    let (mut served, began) = (std::collections::BTreeSet::new(), Instant::now());
    while served.len() < 3 {
        assert!(began.elapsed() < PATIENCE, "only {} certificates were served", served.len());
        served.insert(
            cluster.run(r"get secret -n gres-system gres-operator -o jsonpath={.data.tls\.crt}").await,
        );
        // A dry run passes the webhook and the guard, and a call of our own makes a new connection.
        let dry_run = outsider("p").spec(json!({"nodeName": "n1"})).0.to_string();
        let outputs = futures::future::join_all(
            (0..4).map(|_| cluster.kubectl(&["create", "--dry-run=server", "-f", "-"], &dry_run)),
        )
        .await;
        outputs
            .into_iter()
            .map(Result::unwrap)
            .for_each(|output| assert!(output.success, "{}", output.stderr));
        assert_eq!(call(&cluster, "/pods", "{}").await.0, 400);
    }
}

#[tokio::test]
async fn a_caller_can_hold_nothing_for_long() {
    let cluster = Cluster::with_gpus(&[4]).await;
    cluster.book("r", json!({"tres": {"gpu": 2}})).await;
    let port = cluster.replicas.ports(0).unwrap().extender;
    let exchange = async |sent: &str| {
        let (mut socket, mut reply) =
            (tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap(), Vec::new());
        socket.write_all(sent.as_bytes()).await.unwrap();
        let _ = tokio::time::timeout(Duration::from_secs(30), socket.read_to_end(&mut reply)).await.unwrap();
        String::from_utf8(reply).unwrap()
    };
    let head = |length: usize| {
        format!("POST /filter HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{{")
    };
    let (oversized, unfinished) = (head(9 << 20), head(100));
    let (oversized, unfinished, silent) =
        tokio::join!(exchange(&oversized), exchange(&unfinished), exchange("POST /fil"));
    mentions(&oversized, "at most 8 MiB");
    mentions(&unfinished, "must arrive within 5 s");
    assert_eq!(silent, "");
    mentions(&call(&cluster, "/filter?over-tls", "{}").await.1, "only other replicas");

    // A request cannot make a stored pod smaller, nor speak of it from another namespace.
    let stored = json!(cluster.start_pod(outsider("real").gpus(2)).await);
    let review = |namespace: &str, kind: &str, sub: &str, object, old| {
        json!({"request": {"uid": "1", "kind": {"kind": kind}, "subResource": sub, "namespace": namespace, "object": object, "oldObject": old}}).to_string()
    };
    let shrunk =
        |cpu| Object(stored.clone()).spec(json!({"containers": [{"name": "main"}]})).asks("cpu", cpu).0;
    mentions(
        &call(&cluster, "/guard", &review("other", "Pod", "", shrunk(1), json!(null))).await.1,
        "is not new",
    );
    call(&cluster, "/guard", &review("other", "Pod", "resize", shrunk(2), shrunk(1))).await;
    let binding =
        json!({"metadata": {"name": "real", "uid": stored["metadata"]["uid"]}, "target": {"name": "n1"}});
    mentions(
        &call(&cluster, "/guard", &review("lab", "Binding", "binding", binding, json!(null))).await.1,
        "there is no pod",
    );
    mentions(&cluster.stall_pod(outsider("next")).await, "reservation r holds");
}

/// A second operator in a namespace of its own, with a certificate as cert-manager would store it.
#[tokio::test]
async fn with_a_ca_for_clients_only_they_can_call_and_a_certificate_can_come_from_elsewhere() {
    use base64::Engine;
    use gres_operator::tls::Authority;
    use rustls::pki_types::{CertificateDer, pem::PemObject};

    let cluster = Cluster::start_with([], |options| options.replicas = 0).await;
    for crd in gres_operator::api::crds() {
        cluster.add(json!(crd)).await;
    }
    let [issuer, clients, stranger] =
        ["issuer", "clients", "stranger"].map(|name| Authority::new(name, 3600).unwrap());
    let (certificate, key) = issuer.issue(&["gres.lab.svc"]).unwrap();
    cluster.add(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "lab", "name": "issued"}, "stringData": {"ca.crt": issuer.pem(), "tls.crt": certificate, "tls.key": key}})).await;
    let [webhook, extender, health] = [(); 3].map(|()| gres_operator::sandbox::free_port().unwrap());
    let args = format!(
        "serve --name=gres --namespace=lab --identity=a --address=127.0.0.1 --webhook-port={webhook} --extender-port={extender} --health-port={health} \
         --scheduler-name=s --max-grace-period=1m --certificate-lifetime=1d --log-format=json --tls-secret=issued"
    );
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_gres-operator"));
    command
        .env_clear()
        .env("KUBECONFIG", cluster.kubeconfig())
        .env("CLIENT_CA", clients.pem())
        .args(args.split_whitespace());
    let mut operator = command.stderr(std::process::Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let status_as = async |authority: Option<&Authority>| {
        let mut config = kube::Config::new(format!("https://127.0.0.1:{webhook}").parse().unwrap());
        (config.root_cert, config.tls_server_name) = (
            Some(vec![CertificateDer::from_pem_slice(issuer.pem().as_bytes()).unwrap().to_vec()]),
            Some("gres.lab.svc".into()),
        );
        if let Some((certificate, key)) = authority.map(|authority| authority.issue(&[]).unwrap()) {
            let encode = |pem| base64::prelude::BASE64_STANDARD.encode(pem);
            (config.auth_info.client_certificate_data, config.auth_info.client_key_data) =
                (Some(encode(certificate)), Some(encode(key).into()));
        }
        let request = http::Request::post("/pods").body(Vec::new().into()).unwrap();
        kube::Client::try_from(config)
            .unwrap()
            .send(request)
            .await
            .ok()
            .map(|response| response.status().as_u16())
    };
    eventually("a client gets through", PATIENCE, async || {
        Ok(status_as(Some(&clients)).await.filter(|&status| status == 400))
    })
    .await
    .unwrap();
    assert_eq!((status_as(None).await, status_as(Some(&stranger)).await), (None, None));
    let mut log =
        tokio::io::AsyncBufReadExt::lines(tokio::io::BufReader::new(operator.stderr.take().unwrap()));
    assert!(
        serde_json::from_str::<serde_json::Value>(&log.next_line().await.unwrap().unwrap()).unwrap()["level"]
            .is_string()
    );
}
