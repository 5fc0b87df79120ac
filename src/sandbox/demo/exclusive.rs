//! An exclusive pod gets the whole node, but an Explicit resource only as it asks.

use kube::ResourceExt;

use super::{Demo, billed, expect, running};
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
        let [cpus, gpus, got] = ["cpu", "gres/gpu", "gres/widget"].map(|tres| billed(pod, tres));
        expect(&pod.name_any(), [cpus, gpus, got], ["32", "4", widgets])?;
        let asked = Some(annotation(pod, keys::GRES)).filter(|gres| !gres.is_empty()).unwrap_or("nothing");
        rows.push([&pod.name_any(), asked, node_of(pod), cpus, gpus, got].map(String::from));
    }
    demo.table(["POD", "ASKED FOR", "NODE", "BILLED CPUS", "GPUS", "WIDGETS"], &rows)
}
