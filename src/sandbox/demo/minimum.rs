//! Every pod takes at least one GPU.

use super::{Demo, billed, expect, running};
use crate::api::keys;
use crate::sandbox::build;
use crate::sandbox::query::annotation;

pub async fn tell(demo: &mut Demo<'_>) -> anyhow::Result<()> {
    let sandbox = demo.sandbox;
    demo.heading("Every pod takes at least one GPU")?;
    demo.say("A policy sets that minimum for the students' namespace, and for no other.")?;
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
        sandbox
            .create(gpus.into_iter().fold(
                build::pod(namespace, name).asks("cpu", 1).spec(on_the_t4s.clone()),
                build::Object::gpus,
            ))
            .await?;
    }
    let pods = [sandbox.settled_pods("students").await?, sandbox.settled_pods("web").await?].concat();
    expect("running pods", running(&pods), cases.len())?;
    let mut rows = Vec::new();
    for (namespace, name, gpus, told) in cases {
        for pod in pods.iter().filter(|pod| {
            pod.metadata.namespace.as_deref() == Some(namespace) && pod.metadata.name.as_deref() == Some(name)
        }) {
            let got = billed(pod, "gres/gpu");
            expect(name, got, told)?;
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
