//! How fast pods are created when each is given a GPU.

use std::path::Path;
use std::time::Instant;

use anyhow::ensure;
use gres_operator::sandbox::build;
use serde_json::json;

use crate::baselines::{self, has_one_gpu};
use crate::cluster::Cluster;
use crate::rounds::{Case, Work, compare};

const PODS: usize = 2000;

const NO_WEBHOOK: &str = "no webhook";

pub async fn run(rounds: usize, against: Option<&Path>) -> anyhow::Result<()> {
    let mut cases = match against {
        Some(checkout) => {
            vec![Case {
                name: "the other checkout",
                cluster: add_minimum(Cluster::of_checkout(checkout).await?).await?,
            }]
        }
        None => vec![
            Case { name: NO_WEBHOOK, cluster: Cluster::start(0).await? },
            Case { name: "MutatingAdmissionPolicy", cluster: baselines::admission_policy().await? },
            Case { name: "a minimal webhook", cluster: baselines::minimal_webhook().await? },
            Case { name: "the floor", cluster: baselines::floor(with_minimum().await?).await? },
        ],
    };
    cases.push(Case { name: "gres-operator", cluster: with_minimum().await? });
    // The gate keeps the schedulers' writes out of what is measured.
    let pod = |index| {
        build::pod("other", &format!("p{index}"))
            .asks("cpu", 1)
            .spec(json!({"schedulingGates": [{"name": "example.com/wait"}]}))
    };
    compare(Work { title: "create 2,000 pods from 16 clients", pods: PODS, rounds }, &cases, async |index| {
        let Case { name, cluster } = &cases[index];
        let (sent, began) = (Vec::from_iter((0..PODS).map(pod)), Instant::now());
        cluster.create_all(sent).await?;
        let took = began.elapsed();
        let given = cluster.pods("other").await?.iter().filter(|pod| has_one_gpu(pod)).count();
        ensure!(given == if *name == NO_WEBHOOK { 0 } else { PODS }, "{name}: {given} pods have a GPU");
        Ok(took)
    })
    .await
}

/// The operator, with a policy that gives each pod in `other` a GPU.
pub async fn with_minimum() -> anyhow::Result<Cluster> {
    add_minimum(Cluster::start(1).await?).await
}

pub async fn add_minimum(cluster: Cluster) -> anyhow::Result<Cluster> {
    cluster
        .create(build::policy("minimum", json!({"pods": {"namespaces": ["other"], "minimum": {"gpu": 1}}})))
        .await?;
    baselines::in_force(cluster).await
}
