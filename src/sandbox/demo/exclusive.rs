//! An exclusive pod gets the whole node, but an Explicit resource only as it asks.

use kube::ResourceExt;

use super::{Demo, expect, running};
use crate::api::keys;
use crate::sandbox::build;
use crate::sandbox::query::{annotation, node_of};

pub async fn tell(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let sandbox = demo.sandbox;
    demo.heading("A whole node, but widgets only on request")?;
    demo.say("Two nodes have 4 GPUs and 10 widgets each. Widgets are Explicit, and the pods are exclusive.")?;
    demo.apply("exclusive.yaml").await?;
    let asks = [("plain", ""), ("with-widgets", "widget:4")];
    for (name, gres) in asks {
        sandbox.create(build::pod("engineering", name).key(keys::GRES, gres)).await?;
    }
    let pods = sandbox.settled_pods("engineering").await?;
    expect("running pods", running(&pods), 2)?;
    let mut rows = Vec::new();
    for (pod, widgets) in pods.iter().zip(["0", "4"]) {
        let held = |name: &str| {
            annotation(pod, keys::ALLOC_TRES)
                .split(',')
                .find_map(|entry| entry.strip_prefix(name))
                .unwrap_or("0")
                .to_owned()
        };
        let [cpus, gpus, got] = ["cpu=", "gres/gpu=", "gres/widget="].map(held);
        expect(&pod.name_any(), [&cpus, &gpus, &got].map(String::as_str), ["32", "4", widgets])?;
        let asked = Some(annotation(pod, keys::GRES)).filter(|gres| !gres.is_empty()).unwrap_or("nothing");
        rows.push([pod.name_any(), asked.into(), node_of(pod).into(), cpus, gpus, got]);
    }
    demo.table(["POD", "ASKED FOR", "NODE", "BILLED CPUS", "GPUS", "WIDGETS"], &rows)
}
