//! What it costs to give each of 2,000 namespaces a policy with a budget: at rest, and with a pod running in each.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use gres_operator::api::GresPolicy;
use gres_operator::sandbox::build;
use gres_operator::sandbox::query::eventually;
use kube::Api;
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::usage;

const LABS: usize = 2000;
const SETTLE: Duration = Duration::from_secs(15);
const MEASURE: Duration = Duration::from_secs(30);

pub async fn run() -> anyhow::Result<()> {
    let cluster = Cluster::start(1).await?;
    let labs = || (0..LABS).map(|index| format!("lab-{index}"));
    cluster.create_all((0..LABS / 8).map(|index| build::gpu_node(&format!("n{index}"), 8, "A100"))).await?;
    cluster.create_all(labs().map(|lab| build::namespace(&lab))).await?;
    let limits = json!({"grpTresMins": {"gpu": 100_000}, "resetPeriod": "Monthly", "whenSpent": "Evict"});
    let policy = |lab: String| build::policy(&lab, json!({"pods": {"namespaces": [lab], "limits": limits}}));
    cluster.create_all(labs().map(policy)).await?;
    await_statuses(&cluster, "every policy is in force", |status| {
        status["conditions"][0]["status"] == "True"
    })
    .await?;
    println!("2,000 policies, each with a budget and a namespace:");
    measure(&cluster, "at rest").await?;

    cluster.create_all(labs().map(|lab| build::pod(&lab, "p").gpus(1))).await?;
    await_statuses(&cluster, "every pod is charged", |status| status["usage"][0]["running"]["gpu"] == "1")
        .await?;
    measure(&cluster, "with a pod running in each").await
}

async fn await_statuses(cluster: &Cluster, what: &str, is_so: fn(&Value) -> bool) -> anyhow::Result<()> {
    let api = Api::<GresPolicy>::all(cluster.client.clone());
    eventually(what, Duration::from_secs(600), async || {
        // Listing them all is costly, so it is not done often.
        tokio::time::sleep(Duration::from_secs(3)).await;
        let policies = api.list(&ListParams::default()).await?;
        Ok(policies.iter().all(|policy| is_so(&json!(policy.status))).then_some(()))
    })
    .await
}

async fn measure(cluster: &Cluster, case: &str) -> anyhow::Result<()> {
    tokio::time::sleep(SETTLE).await;
    let operator = cluster.replicas.pid(0).context("the operator does not run")?;
    let cpu_ms = || {
        let by_program = usage::cpu_by_program(&[operator])?;
        by_program.get("gres-operator").copied().context("the operator has stopped")
    };
    let writes =
        async || anyhow::Ok(cluster.writes("configmaps").await? + cluster.writes("grespolicies").await?);
    let writes_before = writes().await?;
    let cpu_before = cpu_ms()?;
    let began = Instant::now();
    tokio::time::sleep(MEASURE).await;
    let cores = (cpu_ms()? - cpu_before) / 1000.0 / began.elapsed().as_secs_f64();
    let rate = (writes().await? - writes_before) as f64 / began.elapsed().as_secs_f64();
    let peak = cluster.replicas.memory(0)?.peak;
    println!("  {case}: {cores:.3} cores, {rate:.1} writes a second, a peak of {peak:.0} MiB");
    ensure!(rate < 30.0, "{case}: the writes are not paced");
    Ok(())
}
