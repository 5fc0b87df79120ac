//! What a large tree of GpuQuotas costs the work of the arm `place`.

use std::time::Duration;

use anyhow::ensure;
use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::eventually;
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::baselines;
use crate::cluster::Cluster;
use crate::place::{NODES, PODS, RESERVED, add_nodes, check, reserve};
use crate::placed::place_in_any_namespace;
use crate::rounds::{Case, Work, clear, compare};

/// How many quotas each level has, from the top.
const LEVELS: [usize; 4] = [8, 32, 160, TEAMS];
const TEAMS: usize = 800;
const GUARANTEE: usize = 3;
const PODS_OF_A_TEAM: usize = 5;
const PATIENCE: Duration = Duration::from_secs(120);

pub async fn run(rounds: usize) -> anyhow::Result<()> {
    let cases = [
        Case { name: "no quotas", cluster: with_teams().await? },
        Case { name: "1,000 quotas", cluster: with_teams().await? },
    ];
    let unreserved = [reserve(&cases[0].cluster).await?, reserve(&cases[1].cluster).await?];
    add_quotas(&cases[1].cluster).await?;
    let title = "place 2,000 pods of 400 teams on 500 nodes, from the first create to the last bind";
    compare(Work { title, pods: PODS, rounds }, &cases, async |index| {
        let Case { name, cluster } = &cases[index];
        let placed = place_in_any_namespace(cluster, (0..PODS).map(pod).collect()).await?;
        check(name, &placed, unreserved[index].clone())?;
        Ok(placed.took)
    })
    .await
}

fn team(index: usize) -> String {
    format!("team-{index}")
}

async fn with_teams() -> anyhow::Result<Cluster> {
    let cluster = add_nodes(Cluster::start(1).await?).await?;
    cluster.create_all((0..TEAMS).map(|index| build::namespace(&team(index)))).await?;
    let rules = json!({"namespaceSelector": {}, "minimum": {"gpu": 1}});
    cluster.create(build::policy("minimum", json!({"pods": rules}))).await?;
    baselines::in_force(cluster).await
}

/// Every other team has five pods. Four are long and not preemptible, which is one more than its guarantee holds.
fn pod(number: usize) -> Object {
    let busy_teams = PODS / PODS_OF_A_TEAM;
    let namespace = team(number % busy_teams * (TEAMS / busy_teams));
    let pod = build::pod(&namespace, &format!("p{number}")).asks("cpu", 1);
    match number / busy_teams {
        0 | 2 => pod,
        1 | 3 => pod.key(keys::TIME, "1d"),
        _ => pod.key(keys::PREEMPTIBLE, "true"),
    }
}

fn quota_name(level: usize, index: usize) -> String {
    format!("level{level}-{index}")
}

/// A parent's guarantee is the sum of its children's.
fn quota(level: usize, index: usize) -> Value {
    let mut spec = json!({"guarantee": {"gpu": GUARANTEE * TEAMS / LEVELS[level]}});
    if let Some(above) = level.checked_sub(1) {
        spec["parent"] = quota_name(above, index * LEVELS[above] / LEVELS[level]).into();
    }
    if level == LEVELS.len() - 1 {
        spec["namespaces"] = json!([team(index)]);
    }
    build::quota(&quota_name(level, index), spec)
}

/// Checks that all are in force: a gang that is just too large for what a team may keep must be told so.
async fn add_quotas(cluster: &Cluster) -> anyhow::Result<()> {
    for (level, &count) in LEVELS.iter().enumerate() {
        cluster.create_all((0..count).map(|index| quota(level, index))).await?;
    }
    let namespace = team(TEAMS - 1);
    let may_keep = NODES * 8 - RESERVED - GUARANTEE * (TEAMS - 1);
    let size = may_keep / 8 + 1;
    let member = |index| {
        let pod = build::pod(&namespace, &format!("probe-{index}")).gpus(8);
        pod.key(keys::GANG, "probe").key(keys::GANG_SIZE, &size.to_string())
    };
    cluster.create_all((0..size).map(member)).await?;
    let events = Api::<Event>::namespaced(cluster.client.clone(), &namespace);
    let held_back = ListParams::default().fields("reason=QuotaGuarantee");
    let reason = eventually("the quotas hold back a gang", PATIENCE, async || {
        Ok(events.list(&held_back).await?.into_iter().find_map(|event| event.message))
    })
    .await?;
    ensure!(reason.contains(&format!("{may_keep} is left")), "the gang is told: {reason}");
    clear(cluster).await
}
