//! Other ways to give each pod in `other` a GPU, which ours is measured against.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use axum::body::Bytes;
use axum::routing::post;
use axum::{Json, Router};
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use base64::prelude::{BASE64_STANDARD, Engine};
use gres_operator::api::keys;
use gres_operator::runtime::tls::CertificateAuthority;
use gres_operator::sandbox::build;
use gres_operator::sandbox::query::eventually;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::Api;
use kube::api::PostParams;
use rustix::process::Signal;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::cluster::Cluster;

const PATIENCE: Duration = Duration::from_secs(60);

fn add_gpu() -> Vec<Value> {
    let add = |list| json!({"op": "add", "path": format!("/spec/containers/0/resources/{list}/nvidia.com~1gpu"), "value": "1"});
    vec![add("limits"), add("requests")]
}

fn pod_creations() -> Value {
    json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}])
}

/// One webhook, with no conditions, that sends a fixed patch.
pub async fn minimal_webhook() -> anyhow::Result<Cluster> {
    let (cluster, authority) = (Cluster::start(0).await?, CertificateAuthority::new("minimal", 86_400)?);
    let port = cluster.ports.take()?;
    let (certificate, key) = authority.issue(&["127.0.0.1"])?;
    serve_tls(port, certificate.into(), key.into(), Router::new().route("/", approve(add_gpu()))).await?;
    let webhook = json!({
        "name": "minimal.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": pod_creations(),
        "clientConfig": {"url": format!("https://127.0.0.1:{port}/"), "caBundle": BASE64_STANDARD.encode(authority.pem())},
    });
    let kind = "MutatingWebhookConfiguration";
    cluster.create(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "minimal"}, "webhooks": [webhook]})).await?;
    in_force(cluster).await
}

/// The API server's own CEL patch, which is beta in 1.34.
pub async fn admission_policy() -> anyhow::Result<Cluster> {
    let flags = [
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ];
    let cluster = Cluster::with_flags(0, &flags).await?;
    let patches =
        add_gpu().into_iter().map(|add| format!("JSONPatch{{op: 'add', path: {}, value: '1'}}", add["path"]));
    let mutation = json!({"patchType": "JSONPatch", "jsonPatch": {"expression": format!("[{}]", Vec::from_iter(patches).join(","))}});
    for (kind, spec) in [
        (
            "MutatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": pod_creations()}, "reinvocationPolicy": "Never", "mutations": [mutation]}),
        ),
        ("MutatingAdmissionPolicyBinding", json!({"policyName": "gpu"})),
    ] {
        cluster.create(json!({"apiVersion": "admissionregistration.k8s.io/v1beta1", "kind": kind, "metadata": {"name": "gpu"}, "spec": spec})).await?;
    }
    in_force(cluster).await
}

/// Puts a server that does no work in the operator's place. It sends the least patch that takes a
/// pod past the fail-closed policy to our scheduler, offers every node, and approves every binding.
pub async fn floor(cluster: Cluster) -> anyhow::Result<Cluster> {
    let secret =
        Api::<Secret>::namespaced(cluster.client.clone(), "gres-system").get("gres-operator").await?;
    let value = |key: &str| Some(secret.data.as_ref()?.get(key)?.0.clone());
    let (certificate, key) =
        value("tls.crt").zip(value("tls.key")).context("the Secret has no certificate")?;
    let ports = cluster.replicas.ports(0).context("there is no replica")?;
    cluster.replicas.hold(true);
    cluster.replicas.signal(0, Signal::KILL)?;
    eventually("it has stopped", PATIENCE, async || Ok(cluster.replicas.pid(0).is_none().then_some(())))
        .await?;

    let mut patch = add_gpu();
    patch.push(json!({"op": "add", "path": "/spec/schedulerName", "value": "gres-scheduler"}));
    patch.push(json!({"op": "add", "path": "/metadata/labels", "value": {keys::VIA: "scheduler"}}));
    let webhooks =
        Router::new().route("/pods/{secret}", approve(patch)).route("/guard/{secret}", approve(Vec::new()));
    serve_tls(ports.webhook, certificate, key, webhooks).await?;
    let extender = Router::new().route("/filter", post(offer_all));
    tokio::spawn(listen(ports.extender).serve(extender.into_make_service()));
    in_force(cluster).await
}

/// Waits until a new pod gets its GPU.
pub async fn in_force(cluster: Cluster) -> anyhow::Result<Cluster> {
    let (pods, dry_run) = (
        Api::<Pod>::namespaced(cluster.client.clone(), "other"),
        PostParams { dry_run: true, ..PostParams::default() },
    );
    let probe = build::pod("other", "probe").asks("cpu", 1).into_pod()?;
    eventually("a pod gets a GPU", PATIENCE, async || {
        Ok(pods.create(&dry_run, &probe).await.ok().filter(has_one_gpu))
    })
    .await?;
    Ok(cluster)
}

pub fn has_one_gpu(pod: &Pod) -> bool {
    json!(pod.spec)["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
}

fn approve(patch: Vec<Value>) -> axum::routing::MethodRouter {
    #[derive(Deserialize)]
    struct Review {
        request: Request,
    }
    #[derive(Deserialize)]
    struct Request {
        uid: String,
    }
    let mut response = json!({"allowed": true});
    if !patch.is_empty() {
        (response["patchType"], response["patch"]) =
            ("JSONPatch".into(), BASE64_STANDARD.encode(json!(patch).to_string()).into());
    }
    post(async move |Json(Review { request })| {
        response["uid"] = request.uid.into();
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    })
}

async fn offer_all(body: Bytes) -> String {
    #[derive(Deserialize)]
    struct Args<'a> {
        #[serde(borrow, rename = "NodeNames")]
        nodes: &'a RawValue,
    }
    format!("{{\"NodeNames\":{}}}", serde_json::from_slice(&body).map_or("[]", |Args { nodes }| nodes.get()))
}

fn listen(port: u16) -> axum_server::Server<SocketAddr, NoDelayAcceptor> {
    axum_server::bind(SocketAddr::from(([127, 0, 0, 1], port))).acceptor(NoDelayAcceptor::new())
}

async fn serve_tls(port: u16, certificate: Vec<u8>, key: Vec<u8>, router: Router) -> anyhow::Result<()> {
    let tls =
        RustlsAcceptor::new(RustlsConfig::from_pem(certificate, key).await?).acceptor(NoDelayAcceptor::new());
    tokio::spawn(listen(port).acceptor(tls).serve(router.into_make_service()));
    Ok(())
}
