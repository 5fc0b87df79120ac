//! How soon a team's gang runs after its victims' grace period, on a control plane.

use std::time::{Duration, Instant};

use anyhow::ensure;
use gres_operator::api::keys;
use gres_operator::sandbox::build;
use gres_operator::sandbox::query::{eventually, is_running};
use serde_json::json;

use crate::cluster::Cluster;
use crate::placed::place;
use crate::rounds::summary;

const NODES: usize = 32;
const GPUS: usize = NODES * 8;
const GANG: usize = 4;
const GRACE: i64 = 5;
const TEAMS: [(&str, usize); 5] =
    [("physics", 64), ("biology", 64), ("chemistry", 64), ("geology", 32), ("astronomy", 32)];
const PATIENCE: Duration = Duration::from_secs(60);

/// Borrowers fill every GPU, and then each team in turn submits a gang.
pub async fn run() -> anyhow::Result<()> {
    let cluster = Cluster::start(1).await?;
    cluster.create_all((0..NODES).map(|index| build::gpu_node(&format!("n{index}"), 8, "A100"))).await?;
    for (team, gpus) in TEAMS {
        cluster.create(build::namespace(team)).await?;
        cluster.create(build::quota(team, json!({"namespaces": [team], "guarantee": {"gpu": gpus}}))).await?;
    }
    let borrower = |index| {
        let pod = build::pod("other", &format!("p{index}")).gpus(1).key(keys::PREEMPTIBLE, "true");
        pod.grace(GRACE).key("sandbox.gres.dev/stop-after", "1d")
    };
    let placed = place(&cluster, "other", (0..GPUS).map(borrower).collect()).await?;
    ensure!(placed.running == GPUS, "only {} borrowers run", placed.running);

    let mut delays = Vec::new();
    for (team, _) in TEAMS {
        delays.push(start_gang(&cluster, team).await?.as_secs_f64() - GRACE as f64);
        let left = cluster.pods("other").await?.len();
        ensure!(left == GPUS - delays.len() * GANG * 8, "{left} borrowers are left after the gang of {team}");
    }
    println!(
        "a gang of {GANG} x 8 runs {} s after its creation, less its victims' grace period",
        summary(&delays)
    );
    Ok(())
}

async fn start_gang(cluster: &Cluster, team: &str) -> anyhow::Result<Duration> {
    let member = |index| {
        let pod = build::pod(team, &format!("train-{index}")).gpus(8);
        pod.key(keys::GANG, "train").key(keys::GANG_SIZE, &GANG.to_string())
    };
    let began = Instant::now();
    cluster.create_all((0..GANG).map(member)).await?;
    eventually("the gang runs", PATIENCE, async || {
        Ok(cluster.pods(team).await?.iter().all(is_running).then(|| began.elapsed()))
    })
    .await
}
