//! A gang waits for time limits to end, and only pods that will be gone by then pass it.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{Demo, expect};
use crate::api::keys;
use crate::sandbox::build;
use crate::sandbox::query::{annotation, eventually, is_running, why_waiting};

const NAMESPACE: &str = "climate";
const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn run(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let sandbox = demo.sandbox;
    demo.heading("Start a large job whole, and let short ones backfill")?;
    demo.print(
        "Two new nodes have 8 H200s each. One GPU is busy for an hour when a gang of two asks for all 16.",
    )?;
    sandbox.create(build::namespace(NAMESPACE)).await?;
    sandbox.create_all(["h200-1", "h200-2"].map(|name| build::gpu_node(name, 8, "NVIDIA-H200"))).await?;
    let pod = |name: &str, gpus: i64, time: &str| {
        build::pod(NAMESPACE, name)
            .key(keys::GRES, &format!("gpu:h200:{gpus}"))
            .key(keys::TIME, time)
            .grace(0)
    };
    // The nodes' type is refused until the operator has seen them.
    eventually("the nodes are known", TIMEOUT, async || Ok(sandbox.create(pod("busy", 1, "1h")).await.ok()))
        .await?;
    sandbox.settled_pods(NAMESPACE).await?;
    let member = |name| pod(name, 8, "4h").key(keys::GANG, "train").key(keys::GANG_SIZE, "2");
    for pod in [member("train-0"), member("train-1"), pod("long", 1, "2h"), pod("short", 1, "30m")] {
        sandbox.create(pod).await?;
    }
    let pods = sandbox.settled_pods(NAMESPACE).await?;
    let row = |pod: &Pod| {
        [
            pod.name_any(),
            annotation(pod, keys::GRES).into(),
            annotation(pod, keys::TIME).into(),
            state(pod).into(),
        ]
    };
    demo.table(["POD", "ASKING FOR", "TIME LIMIT", "STATE"], &pods.iter().map(row).collect::<Vec<_>>())?;
    let running: Vec<_> = pods.iter().filter(|pod| is_running(pod)).map(ResourceExt::name_any).collect();
    expect("the pods that run", running.join(" "), "busy short".into())
}

fn state(pod: &Pod) -> &'static str {
    if is_running(pod) {
        "runs"
    } else if !annotation(pod, keys::GANG).is_empty() {
        "waits for its planned start"
    } else if why_waiting(pod).is_some_and(|why| why.contains("Priority: ")) {
        "waits, as it would delay the gang"
    } else {
        "waits"
    }
}
