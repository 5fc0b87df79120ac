//! CPU pods backfill GPU nodes, yet never take the memory that GPU pods need.

use super::{Demo, expect, our_reason};
use crate::sandbox::build;
use crate::sandbox::query::{is_running, node_of};

pub async fn run(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let sandbox = demo.sandbox;
    demo.heading("CPU pods backfill, and strand no GPU")?;
    demo.print("A CPU node has 64Gi. A node with 4 GPUs has 192Gi, and keeps 32Gi for each GPU.")?;
    demo.apply("headroom.yaml").await?;
    demo.print("First come 21 CPU pods of 16Gi, and then 4 GPU pods of 32Gi.")?;
    let cpu_pod = |index| build::pod("genomics", &format!("cpu-{index}")).asks("memory", "16Gi");
    sandbox.create_all((0..21).map(cpu_pod)).await?;
    let before = sandbox.settled_pods("genomics").await?;
    sandbox.create_all((0..4).map(|index| build::pod("genomics", &format!("gpu-{index}")).gpus(1))).await?;
    let pods = sandbox.settled_pods("genomics").await?;
    let mut rows = Vec::new();
    for (what, prefix, expected) in [("CPU pods", "cpu-", [4, 4, 13]), ("GPU pods", "gpu-", [0, 4, 0])] {
        let named = || {
            pods.iter().filter(|pod| pod.metadata.name.as_ref().is_some_and(|name| name.starts_with(prefix)))
        };
        let running_on = |node: &str| named().filter(|pod| node_of(pod) == node && is_running(pod)).count();
        let waiting = named().filter(|pod| node_of(pod).is_empty() && !is_running(pod)).count();
        let counts = [running_on("mixed-cpu"), running_on("mixed-gpu"), waiting];
        expect(what, counts, expected)?;
        let [on_cpu, on_gpu, waiting] = counts.map(|count| count.to_string());
        rows.push([what.into(), on_cpu, on_gpu, waiting]);
    }
    demo.table(["", "ON THE CPU NODE", "ON THE GPU NODE", "WAITING"], &rows)?;
    let reason = before.iter().find_map(|pod| our_reason(pod, "GresPolicy gpu-nodes"));
    expect("a waiting pod says why", reason.is_some(), true)?;
    demo.print(&format!("A waiting CPU pod says why:\n  {}", reason.unwrap_or_default()))
}
