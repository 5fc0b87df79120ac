//! Certificates that run out, that come from elsewhere, or that callers must show.

use std::time::Instant;

use base64::Engine;
use gres_operator::runtime::tls::CertificateAuthority;
use gres_operator::sandbox::query::eventually;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;

use crate::harness::{Cluster, PATIENCE, call, gpu_nodes, outsider};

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
        // A dry run passes the pod webhook and the binding webhook, and a call of our own makes a new connection.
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

/// A second operator in a namespace of its own, with a certificate as cert-manager would store it.
#[tokio::test]
async fn with_a_ca_for_clients_only_they_can_call_and_a_certificate_can_come_from_elsewhere() {
    let cluster = Cluster::start_with([], |options| options.replicas = 0).await;
    for crd in gres_operator::api::crds() {
        cluster.add(json!(crd)).await;
    }
    let [issuer, clients, stranger] =
        ["issuer", "clients", "stranger"].map(|name| CertificateAuthority::new(name, 3600).unwrap());
    let (certificate, key) = issuer.issue(&["gres.lab.svc"]).unwrap();
    cluster.add(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "lab", "name": "issued"}, "stringData": {"ca.crt": issuer.pem(), "tls.crt": certificate, "tls.key": key}})).await;
    let [webhook, extender, health] = [(); 3].map(|()| cluster.ports.take().unwrap());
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
    let status_as = async |authority: Option<&CertificateAuthority>| {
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
        Ok(status_as(Some(&clients)).await.filter(|&status| status == 403))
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
