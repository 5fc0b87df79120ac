//! What policies, budgets, tiers and quotas cost, each beside its baseline in alternating rounds.

pub mod budgets;
pub mod quotas;

use anyhow::ensure;
use gres_operator::sandbox::build::{self, Object};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::placed::place;
use crate::rounds::{self, Case, Work};

const PODS: usize = 2000;

struct Setup {
    name: &'static str,
    rules: Vec<Value>,
    pod: fn(Object) -> Object,
}

fn minimum(name: &str, more: Value) -> Value {
    Object(build::policy(name, json!({"pods": {"namespaces": ["other"], "minimum": {"gpu": 1}}})))
        .spec(more)
        .0
}

pub async fn policies(rounds: usize) -> anyhow::Result<()> {
    // A tenth of them select every pod, a tenth are about nodes, and the rest are for other groups.
    let varied = |index: usize| match index % 10 {
        0 => minimum(&format!("p{index}"), json!({"precedence": index})),
        1 => build::policy(
            &format!("p{index}"),
            json!({"nodes": {"headroom": {"perGpu": {"memory": format!("{}Gi", index / 10 + 1)}}}}),
        ),
        _ => minimum(
            &format!("p{index}"),
            json!({"pods": {"namespaces": [format!("group-{index}")], "limits": {"grpTres": {"gpu": 8}}}}),
        ),
    };
    let limits = json!({"grpTres": {"gpu": 4000}, "grpTresMins": {"gpu": 10_000_000}, "whenSpent": "Evict"});
    let cases = [
        Setup { name: "one policy", rules: vec![minimum("p", json!({}))], pod: |pod| pod },
        Setup { name: "100 policies", rules: (0..100).map(varied).collect(), pod: |pod| pod },
        Setup {
            name: "a budget on every pod",
            rules: vec![minimum("p", json!({"pods": {"limits": limits}}))],
            pod: |pod| pod,
        },
    ];
    compare(500, rounds, &cases).await
}

pub async fn tiers(rounds: usize) -> anyhow::Result<()> {
    let tiered = |pick: &str| {
        let tiers = ["tmp1", "tmp2", "tmp3"]
            .map(|name| json!({"name": name, "resource": format!("example.com/{name}")}));
        vec![build::tiered("tmpx", json!({"pick": pick, "tiers": tiers}))]
    };
    let cases = [
        Setup { name: "plain GPU pods", rules: Vec::new(), pod: |pod| pod.gpus(1) },
        Setup {
            name: "tiers at creation",
            rules: tiered("AtCreation"),
            pod: |pod| pod.asks("gres.dev/tmpx", 600),
        },
        Setup {
            name: "tiers at placement",
            rules: tiered("AtPlacement"),
            pod: |pod| pod.asks("gres.dev/tmpx", 600),
        },
    ];
    compare(1500, rounds, &cases).await
}

async fn compare(nodes: usize, rounds: usize, setups: &[Setup]) -> anyhow::Result<()> {
    let node = |index| {
        build::gpu_node(&format!("n{index}"), 8, "A100")
            .has("example.com/tmp1", 700)
            .has("example.com/tmp2", 2000)
            .has("example.com/tmp3", 10_000)
    };
    let mut cases = Vec::new();
    for Setup { name, rules, .. } in setups {
        let cluster = Cluster::start(1).await?;
        cluster.create_all((0..nodes).map(node)).await?;
        cluster.create_all(rules.clone()).await?;
        cases.push(Case { name, cluster });
    }
    let title = &format!("place 2,000 pods on {nodes} nodes, from the first create to the last bind");
    rounds::compare(Work { title, pods: PODS, rounds }, &cases, async |index| {
        let (Setup { name, pod, .. }, cluster) = (&setups[index], &cases[index].cluster);
        let before = cluster.writes("configmaps").await?;
        let sent = (0..PODS).map(|number| pod(build::pod("other", &format!("p{number}")).asks("cpu", 1)));
        let placed = place(cluster, "other", sent.collect()).await?;
        ensure!(placed.running == PODS, "{name}: only {} pods run", placed.running);
        eprintln!("{name}: {} writes of ledgers and summaries", cluster.writes("configmaps").await? - before);
        Ok(placed.took)
    })
    .await
}
