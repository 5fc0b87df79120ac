//! Sends pods, and times their placement.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt};
use gres_operator::api::objects::PodObject;
use gres_operator::model::pod::requests;
use gres_operator::model::resource_list::ResourceList;
use gres_operator::sandbox::Sandbox;
use gres_operator::sandbox::build::Object;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};

/// With every pod considered, so long without a binding means that the rest wait.
const QUIET: Duration = Duration::from_secs(5);

pub struct Placed {
    /// Each bound pod's node and amounts.
    pub bound: Vec<(String, ResourceList)>,
    pub running: usize,
    pub took: Duration,
}

/// Sends the pods at once, and watches until each runs or waits.
pub async fn place(sandbox: &Sandbox, namespace: &str, pods: Vec<Object>) -> anyhow::Result<Placed> {
    place_and_watch(sandbox, Api::namespaced(sandbox.client.clone(), namespace), pods).await
}

/// The same, for pods that all have different names, on a cluster that has no others.
pub async fn place_in_any_namespace(sandbox: &Sandbox, pods: Vec<Object>) -> anyhow::Result<Placed> {
    place_and_watch(sandbox, Api::all(sandbox.client.clone()), pods).await
}

async fn place_and_watch(
    sandbox: &Sandbox,
    api: Api<PodObject>,
    pods: Vec<Object>,
) -> anyhow::Result<Placed> {
    let (total, began) = (pods.len(), Instant::now());
    let watch = async {
        let mut events = watcher(api, watcher::Config::default()).applied_objects().boxed();
        let (mut seen, mut bound) = (HashMap::new(), HashMap::new());
        let (mut last_bind, mut last_report) = (began, began);
        loop {
            if let Ok(pod) = tokio::time::timeout(Duration::from_millis(500), events.try_next()).await {
                let pod = pod?.context("the watch ended")?;
                if let Some(node) = pod.node()
                    && bound.insert(pod.name_any(), (node.to_owned(), requests::of_pod(&pod))).is_none()
                {
                    last_bind = Instant::now();
                }
                if pod.status.phase != "Pending" || pod.condition("PodScheduled").is_some() {
                    seen.insert(pod.name_any(), pod.status.phase == "Running");
                }
            }
            if last_report.elapsed() > QUIET {
                eprintln!("{} of {total} bound after {:.0} s", bound.len(), began.elapsed().as_secs_f64());
                last_report = Instant::now();
            }
            if seen.len() == total
                && (last_bind.elapsed() > QUIET || bound.len() == total && seen.values().all(|&runs| runs))
            {
                let running = seen.values().filter(|&&runs| runs).count();
                return anyhow::Ok(Placed {
                    bound: bound.into_values().collect(),
                    running,
                    took: last_bind - began,
                });
            }
        }
    };
    Ok(tokio::try_join!(sandbox.create_all(pods), watch)?.1)
}
