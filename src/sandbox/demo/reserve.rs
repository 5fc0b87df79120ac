//! Reserve GPUs: nobody else gets them, and the rest of the node stays usable.

use super::{Demo, count_running, expect, our_reason};
use crate::api::keys;
use crate::api::reservation::Phase;
use crate::sandbox::build;

pub async fn run(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    demo.heading("Reserve GPUs")?;
    reserve(demo).await?;
    send_outsiders_and_owners(demo).await?;
    join_without_access(demo).await
}

async fn reserve(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let sandbox = demo.sandbox;
    demo.print("Two nodes have 8 A100s each, and four have 2 GTX cards each. The physics group books\nfour A100s on one node, and one GTX on each of four nodes.")?;
    demo.apply("reservations.yaml").await?;
    let mut rows = Vec::new();
    for (name, nodes) in [("deadline", 1), ("workshop", 4)] {
        let status = sandbox.reservation(name).await?;
        expect(name, (status.phase, status.nodes.len()), (Some(Phase::Active), nodes))?;
        rows.push([
            name.into(),
            format!("{:?}", status.phase.unwrap_or_default()),
            status.node_list.unwrap_or_default(),
            status.total_tres.unwrap_or_default(),
        ]);
    }
    demo.table(["RESERVATION", "PHASE", "NODES", "HOLDS"], &rows)
}

async fn send_outsiders_and_owners(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let sandbox = demo.sandbox;
    demo.print("Biology sends 20 pods for one A100 each. Then physics sends 5 into its reservation.")?;
    sandbox.create_all((0..20).map(|index| a100_pod("biology", index))).await?;
    let outsiders = sandbox.settled_pods("biology").await?;
    sandbox.create_all((0..5).map(|index| a100_pod("physics", index).inside("deadline"))).await?;
    let owners = sandbox.settled_pods("physics").await?;
    let row = |who: &str, pods: &[_]| {
        [
            who.into(),
            pods.len().to_string(),
            count_running(pods).to_string(),
            (pods.len() - count_running(pods)).to_string(),
        ]
    };
    demo.table(
        ["WHO", "SENT", "RUNNING", "WAITING"],
        &[row("biology (outsiders)", &outsiders), row("physics (owners)", &owners)],
    )?;
    expect("running outsiders and owners", (count_running(&outsiders), count_running(&owners)), (12, 4))?;
    let reason = outsiders.iter().find_map(|pod| our_reason(pod, "reservation "));
    expect("a waiting outsider says why", reason.is_some(), true)?;
    demo.print(&format!(
        "A waiting outsider says why in kubectl describe pod:\n  {}",
        reason.unwrap_or_default()
    ))
}

async fn join_without_access(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let created = demo.sandbox.create(a100_pod("biology", 99).inside("deadline")).await;
    let error = created.err().map(|error| error.to_string()).unwrap_or_default();
    let refusal = error.find("access denied").and_then(|start| error[start..].split(';').next());
    expect("an outsider who names the reservation is refused", refusal.is_some(), true)?;
    demo.print(&format!(
        "An outsider who names the reservation is refused:\n  {}",
        refusal.unwrap_or_default()
    ))
}

fn a100_pod(namespace: &str, index: usize) -> build::Object {
    build::pod(namespace, &format!("a100-{index}")).key(keys::GRES, "gpu:a100:1")
}
