//! An exclusive pod gets the whole node, but an Explicit resource only as it asks.

use kube::ResourceExt;

use super::{Demo, billed, count_running, expect};
use crate::api::keys;
use crate::sandbox::build;
use crate::sandbox::query::{annotation, node_of};

pub async fn run(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let sandbox = demo.sandbox;
    demo.heading("A whole node, but widgets only on request")?;
    demo.print(
        "Two nodes have 4 GPUs and 10 widgets each. Widgets are Explicit, and the pods are exclusive.",
    )?;
    demo.apply("exclusive.yaml").await?;
    let asks = [("plain", ""), ("with-widgets", "widget:4")];
    for (name, gres) in asks {
        sandbox.create(build::pod("engineering", name).key(keys::GRES, gres)).await?;
    }
    let pods = sandbox.settled_pods("engineering").await?;
    expect("running pods", count_running(&pods), 2)?;
    let mut rows = Vec::new();
    for (pod, expected_widgets) in pods.iter().zip(["0", "4"]) {
        let cpus = billed(pod, "cpu");
        let gpus = billed(pod, "gres/gpu");
        let widgets = billed(pod, "gres/widget");
        expect(&pod.name_any(), [cpus, gpus, widgets], ["32", "4", expected_widgets])?;
        let asked = match annotation(pod, keys::GRES) {
            "" => "nothing",
            gres => gres,
        };
        rows.push([&pod.name_any(), asked, node_of(pod), cpus, gpus, widgets].map(String::from));
    }
    demo.table(["POD", "ASKED FOR", "NODE", "BILLED CPUS", "GPUS", "WIDGETS"], &rows)
}
