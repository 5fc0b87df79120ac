//! CPU pods backfill GPU nodes, yet never take the memory that GPU pods need.

use super::{Demo, expect, our_reason};
use crate::sandbox::build;
use crate::sandbox::query::{is_running, node_of};

pub async fn tell(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let sandbox = demo.sandbox;
    demo.heading("CPU pods backfill, and strand no GPU")?;
    demo.say("A CPU node has 64Gi. A node with 4 GPUs has 192Gi, and keeps 32Gi for each GPU.")?;
    demo.apply("headroom.yaml").await?;
    demo.say("First come 21 CPU pods of 16Gi, and then 4 GPU pods of 32Gi.")?;
    sandbox
        .create_all(
            (0..21).map(|index| build::pod("genomics", &format!("cpu-{index}")).asks("memory", "16Gi")),
        )
        .await?;
    let before = sandbox.settled_pods("genomics").await?;
    sandbox.create_all((0..4).map(|index| build::pod("genomics", &format!("gpu-{index}")).gpus(1))).await?;
    let pods = sandbox.settled_pods("genomics").await?;
    let mut rows = Vec::new();
    for (what, prefix, told) in [("CPU pods", "cpu-", [4, 4, 13]), ("GPU pods", "gpu-", [0, 4, 0])] {
        let named = || {
            pods.iter().filter(|pod| pod.metadata.name.as_ref().is_some_and(|name| name.starts_with(prefix)))
        };
        let counts = ["mixed-cpu", "mixed-gpu", ""].map(|node| {
            named().filter(|pod| node_of(pod) == node && is_running(pod) != node.is_empty()).count()
        });
        expect(what, counts, told)?;
        let [on_cpu, on_gpu, waiting] = counts.map(|count| count.to_string());
        rows.push([what.into(), on_cpu, on_gpu, waiting]);
    }
    demo.table(["", "ON THE CPU NODE", "ON THE GPU NODE", "WAITING"], &rows)?;
    let reason = before.iter().find_map(|pod| our_reason(pod, "GresPolicy gpu-nodes"));
    expect("a waiting pod says why", reason.is_some(), true)?;
    demo.say(&format!("A waiting CPU pod says why:\n  {}", reason.unwrap_or_default()))
}
