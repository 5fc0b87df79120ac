//! Every pod takes at least one GPU.

use k8s_openapi::api::core::v1::Pod;

use super::{Demo, billed, count_running, expect};
use crate::api::keys;
use crate::sandbox::build;
use crate::sandbox::query::annotation;

pub async fn run(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let sandbox = demo.sandbox;
    demo.heading("Every pod takes at least one GPU")?;
    demo.print("A policy sets that minimum for the students' namespace, and for no other.")?;
    demo.apply("minimum-gpu.yaml").await?;
    // Keep these pods on the T4 nodes, because the other stories need the rest.
    let on_the_t4s = serde_json::json!({"nodeSelector": {"nvidia.com/gpu.product": "Tesla-T4"}});
    let cases = [
        ("students", "cpu-only", None, "1"),
        ("students", "zero", Some(0), "1"),
        ("students", "two", Some(2), "2"),
        ("web", "cpu-only", None, "0"),
    ];
    for (namespace, name, gpus, _) in cases {
        let mut pod = build::pod(namespace, name).asks("cpu", 1).spec(on_the_t4s.clone());
        if let Some(gpus) = gpus {
            pod = pod.gpus(gpus);
        }
        sandbox.create(pod).await?;
    }
    let pods = [sandbox.settled_pods("students").await?, sandbox.settled_pods("web").await?].concat();
    expect("running pods", count_running(&pods), cases.len())?;
    let mut rows = Vec::new();
    for (namespace, name, gpus, expected) in cases {
        let is_this_case = |pod: &&Pod| {
            pod.metadata.namespace.as_deref() == Some(namespace) && pod.metadata.name.as_deref() == Some(name)
        };
        for pod in pods.iter().filter(is_this_case) {
            let got = billed(pod, "gres/gpu");
            expect(name, got, expected)?;
            let asked = gpus.map_or("-".into(), |gpus| gpus.to_string());
            rows.push([
                format!("{namespace}/{name}"),
                asked,
                got.into(),
                annotation(pod, keys::CHANGES).into(),
            ]);
        }
    }
    demo.table(["POD", "ASKED", "GOT", "CHANGES"], &rows)
}
