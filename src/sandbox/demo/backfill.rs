//! A class books GPUs for later, and short jobs use them until then.

use kube::ResourceExt;

use super::{Demo, expect};
use crate::api::keys;
use crate::api::reservation::Phase;
use crate::parse::time::{self, HOUR};
use crate::runtime::clock::now;
use crate::sandbox::query::{annotation, is_running, phase};
use crate::sandbox::samples;

/// The start time in the sample, which the demo replaces with one an hour from now.
const SAMPLE_START: &str = "2030-01-08T09:00:00+01:00";

pub async fn run(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let sandbox = demo.sandbox;
    demo.heading("Book for later, and let short jobs backfill")?;
    demo.print("A weekly class books all four L4s. Its first lesson is moved to an hour from now.\n$ kubectl apply -f config/samples/class.yaml")?;
    sandbox.apply(&samples::text("class.yaml")?.replace(SAMPLE_START, &time::show(now() + HOUR))).await?;
    expect("the class", sandbox.reservation("class").await?.phase, Some(Phase::Scheduled))?;
    demo.apply("backfill-pods.yaml").await?;
    let pods = sandbox.settled_pods("chemistry").await?;
    let mut rows = Vec::new();
    for pod in &pods {
        let limit = annotation(pod, keys::TIME);
        let is_preemptible = annotation(pod, keys::PREEMPTIBLE) == "true";
        let why = match (is_running(pod), is_preemptible) {
            (true, true) => "it will be evicted before the lesson",
            (true, false) => "it will be gone before the lesson",
            (false, _) => "it would still be there",
        };
        rows.push([
            pod.name_any(),
            if limit.is_empty() { "none" } else { limit }.into(),
            phase(pod).into(),
            why.into(),
        ]);
    }
    demo.table(["POD", "TIME LIMIT", "STATE", "WHY"], &rows)?;
    let running: Vec<_> = pods.iter().filter(|pod| is_running(pod)).map(ResourceExt::name_any).collect();
    expect("the pods that backfill", running.join(" "), "preemptible short".into())
}
