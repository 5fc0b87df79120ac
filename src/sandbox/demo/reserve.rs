//! Reserve GPUs: nobody else gets them, and the rest of the node stays usable.

use super::{Demo, expect, our_reason, running};
use crate::api::keys;
use crate::api::reservation::Phase;
use crate::sandbox::build;

pub async fn tell(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let sandbox = demo.sandbox;
    demo.heading("Reserve GPUs")?;
    demo.say("Two nodes have 8 A100s each, and four have 2 GTX cards each. The physics group books\nfour A100s on one node, and one GTX on each of four nodes.")?;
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
    demo.table(["RESERVATION", "PHASE", "NODES", "HOLDS"], &rows)?;

    demo.say("Biology sends 20 pods for one A100 each. Then physics sends 5 into its reservation.")?;
    let pod =
        |namespace, index| build::pod(namespace, &format!("a100-{index}")).key(keys::GRES, "gpu:a100:1");
    sandbox.create_all((0..20).map(|index| pod("biology", index))).await?;
    let outsiders = sandbox.settled_pods("biology").await?;
    sandbox.create_all((0..5).map(|index| pod("physics", index).inside("deadline"))).await?;
    let owners = sandbox.settled_pods("physics").await?;
    let row = |who: &str, pods: &[_]| {
        [
            who.into(),
            pods.len().to_string(),
            running(pods).to_string(),
            (pods.len() - running(pods)).to_string(),
        ]
    };
    demo.table(
        ["WHO", "SENT", "RUNNING", "WAITING"],
        &[row("biology (outsiders)", &outsiders), row("physics (owners)", &owners)],
    )?;
    expect("running outsiders and owners", (running(&outsiders), running(&owners)), (12, 4))?;
    let reason = outsiders.iter().find_map(|pod| our_reason(pod, "reservation "));
    expect("a waiting outsider says why", reason.is_some(), true)?;
    demo.say(&format!(
        "A waiting outsider says why in kubectl describe pod:\n  {}",
        reason.unwrap_or_default()
    ))?;

    let refusal = sandbox
        .create(pod("biology", 99).inside("deadline"))
        .await
        .err()
        .map(|error| error.to_string())
        .unwrap_or_default();
    let refusal =
        refusal.find("access denied").map(|start| &refusal[start..]).and_then(|text| text.split(';').next());
    expect("an outsider who names the reservation is refused", refusal.is_some(), true)?;
    demo.say(&format!("An outsider who names the reservation is refused:\n  {}", refusal.unwrap_or_default()))
}
