//! How long after its window opens a waiting owner is bound.

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt};
use gres_operator::api::objects::PodObject;
use gres_operator::parse::time;
use gres_operator::runtime::clock::now;
use gres_operator::sandbox::build;
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;

use crate::cluster::Cluster;
use crate::rounds::summary;

const ROUNDS: usize = 5;
const QUEUE: usize = 200;

pub async fn run() -> anyhow::Result<()> {
    let sandbox = Cluster::start(1).await?;
    sandbox.create_all((0..ROUNDS).map(|round| build::gpu_node(&format!("n{round}"), 8, "A100"))).await?;
    let first = now() + 8;
    let start = |round: usize| first + 3 * round as i64;
    for round in 0..ROUNDS {
        let spec = json!({"startTime": time::show(start(round)), "duration": "1h", "tres": {"gpu": 8}, "access": {"namespaces": ["lab"]}});
        sandbox.create(build::reservation(&format!("r{round}"), spec)).await?;
        sandbox.create(build::pod("lab", &round.to_string()).inside(&format!("r{round}")).gpus(1)).await?;
    }
    sandbox.create_all((0..QUEUE).map(|index| build::pod("other", &format!("p{index}")).gpus(1))).await?;
    let bound = watcher::Config::default().fields("spec.nodeName!=");
    let mut events =
        watcher(Api::<PodObject>::namespaced(sandbox.client.clone(), "lab"), bound).applied_objects().boxed();
    let mut delays = Vec::new();
    while delays.len() < ROUNDS {
        let pod = tokio::time::timeout(std::time::Duration::from_secs(60), events.try_next())
            .await??
            .context("the watch ended")?;
        if pod.metadata.name == Some(delays.len().to_string()) {
            let delay = jiff::Timestamp::now().as_millisecond() - start(delays.len()) * 1000;
            ensure!(delay >= 0, "an owner was bound before its window");
            delays.push(delay as f64);
        }
    }
    println!(
        "a waiting owner, with {QUEUE} outsiders queueing: bound {} ms after its window opens",
        summary(&delays)
    );
    Ok(())
}
