//! A group has a budget of GPU-minutes.

use std::time::Duration;

use kube::Api;

use super::{Demo, count_running, expect, our_reason};
use crate::api::{GresPolicy, keys};
use crate::sandbox::build;
use crate::sandbox::query::{eventually, is_running};

const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn run(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let sandbox = demo.sandbox;
    demo.heading("A budget of GPU-minutes")?;
    demo.print("Astronomy has 10 GPU-minutes. A pod starts only if its whole time limit is funded.")?;
    demo.apply("budget.yaml").await?;
    // Kubernetes has this version of DRA from 1.34.
    let has_dra = sandbox.client.list_api_group_resources("resource.k8s.io/v1").await.is_ok();
    if has_dra {
        demo.print("Its pods claim their GPUs through DRA, on a node that has no device plugin.")?;
        demo.apply("sandbox-dra.yaml").await?;
    }
    for (name, limit) in [("first", "8m"), ("second", "5m")] {
        let pod = build::pod("astronomy", name).key(keys::TIME, limit);
        let pod = if has_dra { pod.claims_like("one-gpu") } else { pod.key(keys::GRES, "gpu:gtx:1") };
        sandbox.create(pod).await?;
    }
    let pods = sandbox.settled_pods("astronomy").await?;
    let reason = pods.iter().find_map(|pod| our_reason(pod, "QOSGrpGRESMinutes"));
    expect("running pods, and the other's reason", (count_running(&pods), reason.is_some()), (1, true))?;
    demo.print(&format!(
        "A pod with an 8-minute limit runs, so one with a 5-minute limit waits:\n  {}",
        reason.unwrap_or_default()
    ))?;

    demo.print("The first ends early. Its unused time goes back, and the second starts.")?;
    sandbox.kubectl(&["delete", "pod", "--namespace=astronomy", "first"], "").await?;
    let second_runs = async || {
        let pods = sandbox.pods("astronomy").await?;
        Ok(pods.into_iter().find(|pod| is_running(pod) && pod.metadata.name.as_deref() == Some("second")))
    };
    eventually("the second starts", TIMEOUT, second_runs).await?;
    show_usage(demo).await
}

async fn show_usage(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let policies = Api::<GresPolicy>::all(demo.sandbox.client.clone());
    let shown = async || {
        let status = policies.get("allocation").await?.status;
        Ok(status.and_then(|status| status.usage.into_iter().find(|usage| usage.tres_mins["gpu"] != "0")))
    };
    let usage = eventually("usage is shown", TIMEOUT, shown).await?;
    expect("less than a minute is charged", usage.tres_mins["gpu"].starts_with("0."), true)?;
    demo.table(
        ["NAMESPACE", "GPU-MINUTES USED", "GPUS IN USE"],
        &[[usage.namespace, usage.tres_mins["gpu"].clone(), usage.running["gpu"].clone()]],
    )
}
