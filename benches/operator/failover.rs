//! How long placement on reserved nodes pauses when the leader goes, and what an idle operator writes.

use std::time::{Duration, Instant};

use anyhow::ensure;
use gres_operator::sandbox::query::{eventually, node_of};
use gres_operator::sandbox::{Sandbox, build};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use rustix::process::Signal;
use serde_json::json;

use crate::cluster::Cluster;
use crate::rounds::summary;

const PATIENCE: Duration = Duration::from_secs(120);

pub async fn run() -> anyhow::Result<()> {
    let sandbox = Cluster::start(2).await?;
    sandbox.create_all((0..20).map(|index| build::gpu_node(&format!("n{index}"), 8, "A100"))).await?;
    let spec = json!({"duration": "1h", "nodes": "ALL", "tresPerNode": {"gpu": 4}, "access": {"namespaces": ["lab"]}});
    sandbox.create(build::reservation("r", spec)).await?;
    sandbox
        .create(build::policy(
            "b",
            json!({"pods": {"namespaces": ["lab"], "limits": {"grpTres": {"gpu": 8}}}}),
        ))
        .await?;
    tokio::time::sleep(Duration::from_secs(8)).await;
    let written = async || {
        let mut sum = 0;
        for resource in [
            "gpureservations",
            "grespolicies",
            "configmaps",
            "secrets",
            "events",
            "nodes",
            "pods",
            "mutatingwebhook",
            "validatingwebhook",
        ] {
            sum += sandbox.writes(resource).await?;
        }
        anyhow::Ok(sum)
    };
    let before = written().await?;
    tokio::time::sleep(Duration::from_secs(20)).await;
    let idle = written().await? - before;
    ensure!(idle == 0, "an idle operator made {idle} writes");
    println!("an idle operator writes nothing but its Lease in 20 s");

    for (what, signal) in [("a clean stop", Signal::TERM), ("kill -9 with assumed pods", Signal::KILL)] {
        let mut pauses = Vec::new();
        for round in 0..3 {
            eprintln!("round {}: {what}", round + 1);
            let name = format!("p{}-{round}", signal.as_raw());
            bind(&sandbox, &format!("{name}-before")).await?;
            let lease =
                Api::<Lease>::namespaced(sandbox.client.clone(), "gres-system").get("gres-operator").await?;
            let leader = lease
                .spec
                .and_then(|spec| spec.holder_identity)
                .unwrap_or_default()
                .trim_start_matches("operator-")
                .parse()?;
            // The other replica must take over, as if the leader's node were lost.
            sandbox.replicas.hold(true);
            let began = Instant::now();
            sandbox.replicas.signal(leader, signal)?;
            tokio::time::sleep(Duration::from_millis(20)).await;
            bind(&sandbox, &name).await?;
            pauses.push(began.elapsed().as_secs_f64());
            sandbox.replicas.hold(false);
            eventually("both are ready", PATIENCE, async || {
                Ok((sandbox.replicas.pid(leader).is_some() && sandbox.replicas.are_ready()).then_some(()))
            })
            .await?;
        }
        println!("placement on reserved nodes resumes {} s after {what}", summary(&pauses));
    }
    Ok(())
}

async fn bind(sandbox: &Sandbox, name: &str) -> anyhow::Result<()> {
    eventually("it is created", PATIENCE, async || {
        Ok(sandbox.create(build::pod("other", name).gpus(1)).await.ok())
    })
    .await?;
    let pods = Api::<Pod>::namespaced(sandbox.client.clone(), "other");
    eventually("it is bound", PATIENCE, async || {
        Ok((!node_of(&pods.get(name).await?).is_empty()).then_some(()))
    })
    .await
}
