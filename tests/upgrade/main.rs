//! An upgrade from an earlier release and a rollback, with bookings, usage and waiting pods in place.

#![allow(clippy::unwrap_used, clippy::panic)]

use std::path::{Path, PathBuf};
use std::time::Duration;

use gres_operator::parse::time;
use gres_operator::runtime::clock::now;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::{eventually, is_running, node_of, phase};
use gres_operator::sandbox::{Options, Sandbox};
use rustix::process::Signal;
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(120);

struct Release {
    chart: PathBuf,
    program: PathBuf,
}

async fn get(sandbox: &Sandbox, what: &str) -> Value {
    let args = Vec::from_iter(["get", "-o", "json"].into_iter().chain(what.split(' ')));
    serde_json::from_str(&sandbox.kubectl(&args, "").await.unwrap().stdout).unwrap()
}

/// Applies the chart but for the Deployment and the Service, which the sandbox stands in for.
async fn apply_chart(sandbox: &Sandbox, chart: &Path) {
    let webhooks = get(sandbox, "mutatingwebhookconfiguration gres-operator").await;
    let port = &webhooks["webhooks"][0]["clientConfig"]["service"]["port"];
    let mut helm = std::process::Command::new(sandbox.tools().bin.join("helm"));
    helm.env_clear().env("HOME", sandbox.logs()).args(["template", "gres-operator", "--no-hooks"]).arg(chart);
    helm.args(["--namespace=gres-system", &format!("--set=image.repository=unused,ports.service={port}")]);
    let mut objects: Vec<Value> = serde_saphyr::from_slice_multiple(&helm.output().unwrap().stdout).unwrap();
    objects.retain(|object| object["kind"] != "Deployment" && object["kind"] != "Service");
    sandbox.apply(&objects.iter().map(Value::to_string).collect::<String>()).await.unwrap();
}

/// As Helm does it: the chart at once, and then one replica after the other.
async fn roll_out(sandbox: &Sandbox, link: &Path, release: &Release) {
    apply_chart(sandbox, &release.chart).await;
    std::fs::remove_file(link).unwrap();
    std::os::unix::fs::symlink(&release.program, link).unwrap();
    for replica in 0..2 {
        let pid = sandbox.replicas.pid(replica);
        sandbox.replicas.signal(replica, Signal::TERM).unwrap();
        let is_back =
            async || Ok((sandbox.replicas.pid(replica) != pid && sandbox.replicas.are_ready()).then_some(()));
        eventually("the replica is back", PATIENCE, is_back).await.unwrap();
    }
}

async fn start(sandbox: &Sandbox, pod: Object) {
    let stored =
        eventually("it is created", PATIENCE, async || Ok(sandbox.create(pod.clone()).await.ok())).await;
    runs(sandbox, stored.unwrap()["metadata"]["name"].as_str().unwrap()).await;
}

async fn runs(sandbox: &Sandbox, name: &str) {
    eventually(name, PATIENCE, async || {
        Ok(pods(sandbox).await.iter().any(|pod| pod.starts_with(&format!("{name} Running"))).then_some(()))
    })
    .await
    .unwrap();
}

async fn pods(sandbox: &Sandbox) -> Vec<String> {
    let all = [sandbox.pods("lab").await.unwrap(), sandbox.pods("other").await.unwrap()].concat();
    let line = |pod: &k8s_openapi::api::core::v1::Pod| {
        let is_staying = is_running(pod) && pod.metadata.deletion_timestamp.is_none();
        format!("{} {} {} {is_staying}", pod.metadata.name.as_ref().unwrap(), phase(pod), node_of(pod))
    };
    all.iter().map(line).collect()
}

/// Makes GpuBookings if the release has them, and returns the kinds that hold capacity.
async fn book_as_a_user(sandbox: &Sandbox) -> &'static str {
    if !sandbox.kubectl(&["get", "gpubookings"], "").await.unwrap().success {
        return "gpureservations";
    }
    sandbox.create(build::namespace("users")).await.unwrap();
    sandbox
        .create(
            build::gpu_node("l4", 4, "L4")
                .spec(json!({"taints": [{"key": "users", "effect": "NoSchedule"}]})),
        )
        .await
        .unwrap();
    let limits = json!({"grpTresMins": {"gpu": 10_000}, "whenSpent": "Evict"});
    let rules = json!({"namespaces": ["users"], "bookings": {"maxTres": {"gpu": 4}}, "limits": limits});
    sandbox.create(build::policy("users", json!({"pods": rules}))).await.unwrap();
    for (name, start) in [("active", now()), ("ahead", now() + 2 * time::DAY)] {
        let spec =
            json!({"tres": {"gpu:l4": 2, "cpu": 40}, "startTime": time::show(start), "duration": "2h"});
        let booking = build::booking("users", name, spec);
        eventually(name, PATIENCE, async || Ok(sandbox.create(booking.clone()).await.ok())).await.unwrap();
    }
    let wait = ["wait", "gpubookings", "--all", "-n", "users", "--for=condition=Booked"];
    assert!(sandbox.kubectl(&wait, "").await.unwrap().success);
    "gpureservations,gpubookings"
}

async fn bookings(sandbox: &Sandbox, kinds: &str) -> Vec<Value> {
    let all = get(sandbox, &format!("{kinds} -A")).await;
    let kept = |item: &Value| {
        json!(["phase", "startTime", "endTime", "bookedAt", "nodes"].map(|field| &item["status"][field]))
    };
    all["items"].as_array().unwrap().iter().map(kept).collect()
}

#[tokio::test]
async fn nothing_moves_is_lost_or_is_charged_twice() {
    let folder =
        PathBuf::from(std::env::var_os("GRES_OLD_RELEASE").expect("start this through tests/upgrade/run"));
    let old = Release {
        chart: folder.join("charts/gres-operator"),
        program: folder.join("target/debug/gres-operator"),
    };
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/gres-operator").into();
    let new = Release { chart, program: env!("CARGO_BIN_EXE_gres-operator").into() };
    let (dir, programs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let link = programs.path().join("gres-operator");
    std::os::unix::fs::symlink(&old.program, &link).unwrap();
    let options = Options::new(dir.path().into(), vec![link.clone().into()]);
    let sandbox =
        &Sandbox::start(Options { replicas: 2, chart: Some(old.chart.clone()), ..options }).await.unwrap();
    // A later apply then knows what the old chart had, as Helm would.
    apply_chart(sandbox, &old.chart).await;

    sandbox.create_all(["lab", "other"].map(build::namespace)).await.unwrap();
    sandbox.create_all(["n1", "n2", "n3"].map(|name| build::gpu_node(name, 4, "A100"))).await.unwrap();
    let limits = json!({"grpTres": {"gpu": 5}, "grpTresMins": {"gpu": 1000}, "whenSpent": "Evict"});
    sandbox
        .create(build::policy("b", json!({"pods": {"namespaces": ["other"], "limits": limits}})))
        .await
        .unwrap();
    let reservations = [
        ("done", json!({"nodes": "n1", "tres": {"gpu": 1}, "duration": "2s"})),
        ("open", json!({"nodes": "n[2-3]", "tresPerNode": {"gpu": 2}, "duration": "2h"})),
        (
            "daily",
            json!({"tres": {"gpu": 1}, "duration": "1h", "repeat": "Daily", "startTime": time::show(now() + time::DAY)}),
        ),
    ];
    for (name, spec) in reservations {
        sandbox
            .create(Object(build::reservation(name, spec)).spec(json!({"access": {"namespaces": ["lab"]}})))
            .await
            .unwrap();
        sandbox.reservation(name).await.unwrap();
    }
    let charged = |name, gpus| build::pod("other", name).gpus(gpus).key("gres.dev/time", "1h");
    let owner = |name| build::pod("lab", name).inside("open").gpus(2);
    for pod in [
        owner("first"),
        owner("second"),
        charged("long", 3),
        charged("short", 2).key("sandbox.gres.dev/run-for", "5s"),
    ] {
        start(sandbox, pod).await;
    }
    sandbox
        .create_all([owner("third"), charged("capped", 3).key("sandbox.gres.dev/run-for", "3s")])
        .await
        .unwrap();
    let kinds = book_as_a_user(sandbox).await;
    tokio::time::sleep(Duration::from_secs(12)).await;

    let before = (bookings(sandbox, kinds).await, pods(sandbox).await);
    for (index, release) in [&new, &old, &new].into_iter().enumerate() {
        let began = std::time::Instant::now();
        roll_out(sandbox, &link, release).await;
        let probe =
            build::pod("default", &format!("probe-{index}")).gpus(1).spec(json!({"schedulerName": "none"}));
        eventually("it admits pods", PATIENCE, async || Ok(sandbox.create(probe.clone()).await.ok()))
            .await
            .unwrap();
        eprintln!("{} admits pods after {:.1?}", release.program.display(), began.elapsed());
        tokio::time::sleep(Duration::from_secs(8)).await;
        assert_eq!((bookings(sandbox, kinds).await, pods(sandbox).await), before);
    }

    // The pods that waited get their turn, and the charge is what all the pods ran.
    assert!(sandbox.kubectl(&["delete", "pod", "-n", "lab", "first"], "").await.unwrap().success);
    runs(sandbox, "third").await;
    let end = ["annotate", "pod", "-n", "other", "long", "sandbox.gres.dev/run-for=1s"];
    assert!(sandbox.kubectl(&end, "").await.unwrap().success);
    runs(sandbox, "capped").await;
    tokio::time::sleep(Duration::from_secs(10)).await;
    let second = |text: &Value| time::parse(text.as_str().unwrap(), None).unwrap();
    let held = |pod: &Value| {
        let run = &pod["status"]["containerStatuses"][0]["state"]["terminated"];
        let gpus = pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"].as_str().unwrap();
        gpus.parse::<i64>().unwrap() * (second(&run["finishedAt"]) - second(&run["startedAt"]))
    };
    let held: i64 = get(sandbox, "pods -n other").await["items"].as_array().unwrap().iter().map(held).sum();
    let minutes = &get(sandbox, "grespolicy b").await["status"]["usage"][0]["tresMins"]["gpu"];
    let shown = minutes.as_str().unwrap().parse::<f64>().unwrap() * 60.0;
    eprintln!("the pods held {held} GPU-seconds, and are charged {shown:.0}");
    // Each of the eight GPUs may be off by a second.
    assert!((shown - held as f64).abs() <= 8.1);
}
