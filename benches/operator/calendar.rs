//! A full calendar on the control plane: how long a booking takes, and what it costs other people's pods.

use std::time::{Duration, Instant};

use anyhow::ensure;
use gres_operator::api::GpuReservation;
use gres_operator::parse::time::{self, DAY, HOUR, MINUTE};
use gres_operator::runtime::clock::now;
use gres_operator::sandbox::build::{self, Object};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::PostParams;
use kube::runtime::wait::await_condition;
use serde_json::{Value, from_value, json};
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::rounds::summary;

const NODES: usize = 40;
const HOURLY: usize = 100;
const ALL: usize = 500;
const ROUNDS: usize = 10;

fn reservation(name: &str, start: i64, spec: Value) -> Value {
    let rest = json!({"startTime": time::show(start), "access": {"namespaces": ["lab"]}, "timeZone": "Europe/Prague"});
    Object(build::reservation(name, rest)).spec(spec).0
}

fn milliseconds(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1000.0
}

pub async fn run() -> anyhow::Result<()> {
    let (cluster, mut random, start) = (Cluster::start(1).await?, fastrand::Rng::with_seed(1), now() + HOUR);
    cluster.create_all((0..NODES).map(|index| build::gpu_node(&format!("n{index}"), 8, "A100"))).await?;
    for index in 0..ALL {
        let (later, spec) = match index {
            ..HOURLY => (
                random.i64(0..HOUR),
                json!({"tres": {"gpu": random.i64(1..5)}, "duration": "10m", "repeat": "Hourly"}),
            ),
            HOURLY => (9 * 365 * DAY, json!({"nodes": "ALL", "flags": ["Maint"], "duration": "1d"})),
            _ => {
                let repeat = [None, None, None, Some("Weekly"), Some("Daily")][index % 5];
                (
                    random.i64(0..30 * DAY),
                    json!({"tres": {"gpu": random.i64(1..9)}, "duration": random.i64(30..240), "repeat": repeat}),
                )
            }
        };
        cluster.create(reservation(&format!("r{index}"), start + later, spec)).await?;
    }
    ensure!(
        cluster.reservation(&format!("r{}", ALL - 1)).await?.booked_at.is_some(),
        "the last is not booked"
    );
    tokio::time::sleep(Duration::from_secs(5)).await;

    println!("among {ALL} reservations on {NODES} nodes, {HOURLY} hourly and one nine years ahead, in ms:");
    let idle = beside_pods(&cluster, async || {
        tokio::time::sleep(Duration::from_millis(100)).await;
        Ok(0.0)
    });
    println!("  with no booking, a GPU pod is admitted in {}", summary(&idle.await?.1));
    let cases = [
        ("once", json!({"tres": {"gpu": 8}, "duration": "4h"})),
        ("hourly", json!({"tres": {"gpu": 2}, "duration": "5m", "repeat": "Hourly"})),
        ("weekly", json!({"tres": {"gpu": 8}, "duration": "2h", "repeat": "Weekly"})),
    ];
    let api = Api::<GpuReservation>::all(cluster.client.clone());
    for (what, spec) in cases {
        let (decided, pods) = beside_pods(&cluster, async || {
            let (object, began) =
                (reservation("new", start + DAY + 7 * MINUTE, spec.clone()), Instant::now());
            cluster.create(object).await?;
            let is_booked = |object: Option<&GpuReservation>| {
                object
                    .and_then(|object| object.status.as_ref())
                    .is_some_and(|status| status.booked_at.is_some())
            };
            timeout(Duration::from_secs(10), await_condition(api.clone(), "new", is_booked)).await??;
            let took = milliseconds(began);
            api.delete("new", &Default::default()).await?;
            Ok(took)
        })
        .await?;
        println!(
            "  {what}: its status shows the booking in {}; meanwhile a GPU pod is admitted in {}",
            summary(&decided),
            summary(&pods)
        );
    }
    println!("  the replica's peak memory: {:.0} MiB", cluster.replicas.memory(0)?.peak);
    Ok(())
}

/// What each round of the work returns, and the times of the dry runs of a pod that are sent meanwhile.
async fn beside_pods(
    cluster: &Cluster,
    work: impl AsyncFn() -> anyhow::Result<f64>,
) -> anyhow::Result<(Vec<f64>, Vec<f64>)> {
    let (mut results, mut waits) = (Vec::new(), Vec::new());
    let (pods, pod) = (
        Api::<Pod>::namespaced(cluster.client.clone(), "other"),
        from_value(build::pod("other", "p").gpus(1).0)?,
    );
    let send = async {
        loop {
            let began = Instant::now();
            pods.create(&PostParams { dry_run: true, ..PostParams::default() }, &pod).await?;
            waits.push(milliseconds(began));
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let rounds = async {
        for _ in 0..ROUNDS {
            results.push(work().await?);
        }
        anyhow::Ok(())
    };
    tokio::select! { failed = send => failed, done = rounds => done }?;
    Ok((results, waits))
}
