//! One team borrows another's idle GPUs, and the owner gets them back.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{Demo, expect};
use crate::api::keys;
use crate::sandbox::build::{self, Object};
use crate::sandbox::query::{annotation, eventually, is_running, why_waiting};

const BORROWER: &str = "vision";
const LENDER: &str = "speech";
const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn run(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let sandbox = demo.sandbox;
    demo.heading("Let teams own GPUs, lend what is idle, and get it back")?;
    demo.print("Two new nodes have 8 B200s each. The teams vision and speech own 8 each.")?;
    sandbox.create_all([BORROWER, LENDER].map(build::namespace)).await?;
    sandbox.create_all(["b200-1", "b200-2"].map(|name| build::gpu_node(name, 8, "NVIDIA-B200"))).await?;
    // The nodes' type is refused until the operator has seen them.
    let train = async || Ok(sandbox.create(pod(BORROWER, "train", 8)).await.ok());
    eventually("the nodes are known", TIMEOUT, train).await?;
    demo.apply("teams.yaml").await?;
    sandbox.settled_pods(BORROWER).await?;

    demo.print("Speech is idle, and vision asks for more than it owns.")?;
    sandbox.create(pod(BORROWER, "sweep", 4).key(keys::PREEMPTIBLE, "true")).await?;
    sandbox.create(pod(BORROWER, "test", 2).key(keys::TIME, "10m")).await?;
    sandbox.create(pod(BORROWER, "endless", 2)).await?;
    expect("the pods that run", show(demo).await?, "sweep test train".into())?;

    demo.print("Speech asks for 6 of its GPUs. The preemptible pod is evicted, and the short one runs on.")?;
    sandbox.create(pod(LENDER, "owner", 6)).await?;
    let runs = async || Ok(sandbox.pods(LENDER).await?.iter().any(is_running).then_some(()));
    eventually("the owner runs", TIMEOUT, runs).await?;
    expect("the pods that run", show(demo).await?, "test train owner".into())
}

fn pod(team: &str, name: &str, gpus: i64) -> Object {
    build::pod(team, name).key(keys::GRES, &format!("gpu:b200:{gpus}")).grace(0)
}

/// Prints the pods of both teams, and returns the names of those that run.
async fn show(demo: &mut Demo<'_>) -> anyhow::Result<String> {
    let mut pods = demo.sandbox.settled_pods(BORROWER).await?;
    pods.extend(demo.sandbox.settled_pods(LENDER).await?);
    let row = |pod: &Pod| {
        [
            pod.namespace().unwrap_or_default(),
            pod.name_any(),
            annotation(pod, keys::GRES).into(),
            state(pod).into(),
        ]
    };
    demo.table(["TEAM", "POD", "ASKING FOR", "STATE"], &pods.iter().map(row).collect::<Vec<_>>())?;
    let running: Vec<_> = pods.iter().filter(|pod| is_running(pod)).map(ResourceExt::name_any).collect();
    Ok(running.join(" "))
}

fn state(pod: &Pod) -> &'static str {
    if why_waiting(pod).is_some_and(|why| why.contains("QuotaGuarantee")) {
        "waits, as it could not give the GPUs back in time"
    } else if !is_running(pod) {
        "waits"
    } else if !annotation(pod, keys::PREEMPTIBLE).is_empty() {
        "borrows, as it is preemptible"
    } else if !annotation(pod, keys::TIME).is_empty() {
        "borrows, as it ends within 15 minutes"
    } else {
        "runs within its team's guarantee"
    }
}
