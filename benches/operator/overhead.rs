//! What policies, budgets and tiers cost, each beside its baseline in alternating rounds.

use anyhow::ensure;
use gres_operator::sandbox::build::{self, Object};
use serde_json::{Value, json};

use crate::place::place;

const ROUNDS: usize = 3;

struct Case {
    name: &'static str,
    rules: Vec<Value>,
    pod: fn(Object) -> Object,
}

fn minimum(name: &str, more: Value) -> Value {
    Object(build::policy(name, json!({"pods": {"namespaces": ["other"], "minimum": {"gpu": 1}}})))
        .spec(more)
        .0
}

pub async fn policies() -> anyhow::Result<()> {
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
        Case { name: "one policy", rules: vec![minimum("p", json!({}))], pod: |pod| pod },
        Case { name: "100 policies", rules: (0..100).map(varied).collect(), pod: |pod| pod },
        Case {
            name: "a budget on every pod",
            rules: vec![minimum("p", json!({"pods": {"limits": limits}}))],
            pod: |pod| pod,
        },
    ];
    compare(500, 2000, &cases).await
}

pub async fn tiers() -> anyhow::Result<()> {
    let tiered = |pick: &str| {
        let tiers = ["tmp1", "tmp2", "tmp3"]
            .map(|name| json!({"name": name, "resource": format!("example.com/{name}")}));
        vec![build::tiered("tmpx", json!({"pick": pick, "tiers": tiers}))]
    };
    let cases = [
        Case { name: "plain GPU pods", rules: Vec::new(), pod: |pod| pod.gpus(1) },
        Case {
            name: "tiers at creation",
            rules: tiered("AtCreation"),
            pod: |pod| pod.asks("gres.dev/tmpx", 600),
        },
        Case {
            name: "tiers at placement",
            rules: tiered("AtPlacement"),
            pod: |pod| pod.asks("gres.dev/tmpx", 600),
        },
    ];
    compare(1500, 2000, &cases).await
}

/// The first case is the baseline.
async fn compare(nodes: usize, pods: usize, cases: &[Case]) -> anyhow::Result<()> {
    let mut results = vec![(Vec::new(), 0); cases.len()];
    for round in 1..=ROUNDS {
        for (case, (rates, ledger_writes)) in cases.iter().zip(&mut results) {
            eprintln!("round {round} of {ROUNDS}: {}", case.name);
            let (sandbox, _dir) = crate::sandbox(1).await?;
            let node = |index| {
                build::gpu_node(&format!("n{index}"), 8, "A100")
                    .has("example.com/tmp1", 700)
                    .has("example.com/tmp2", 2000)
                    .has("example.com/tmp3", 10_000)
            };
            sandbox.create_all((0..nodes).map(node)).await?;
            sandbox.create_all(case.rules.clone()).await?;
            // The controllers' work on new nodes is not part of what is measured.
            tokio::time::sleep(std::time::Duration::from_secs(3)).await;
            let before = crate::writes(&sandbox, "configmaps").await?;
            let sent =
                (0..pods).map(|index| (case.pod)(build::pod("other", &format!("p{index}")).asks("cpu", 1)));
            let placed = place(&sandbox, "other", sent.collect()).await?;
            ensure!(placed.running == pods, "{}: only {} of {pods} run", case.name, placed.running);
            rates.push(pods as f64 / placed.took.as_secs_f64());
            *ledger_writes = crate::writes(&sandbox, "configmaps").await? - before;
        }
    }
    println!("{pods} pods on {nodes} nodes, pods a second from first create to last bind:");
    let baseline = crate::median(&results[0].0);
    for (case, (rates, ledger_writes)) in cases.iter().zip(results) {
        let ratio = crate::median(&rates) / baseline;
        println!(
            "  {}: {}, {ratio:.2} of the baseline, {ledger_writes} writes of ledgers and summaries",
            case.name,
            crate::summary(rates)
        );
    }
    Ok(())
}
