//! The Helm chart, which is built into the program, as Helm renders it.

use anyhow::Context;
use include_dir::{Dir, include_dir};
use serde_json::Value;

use super::Options;
use super::folder::Folder;
use super::ports::PortPool;
use super::tools::Tools;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/charts/gres-operator");

pub const NAMESPACE: &str = "gres-system";

pub struct Chart {
    pub objects: Vec<Value>,
    /// The ports that the rendered webhooks and scheduler call.
    pub service: u16,
    pub extender: u16,
}

impl Chart {
    pub async fn render(
        tools: &Tools,
        folder: &Folder,
        ports: &PortPool,
        options: &Options,
    ) -> anyhow::Result<Self> {
        let path = folder.file("chart");
        std::fs::create_dir(&path)?;
        FILES.extract(&path)?;
        let service = ports.take()?;
        let extender = ports.take()?;
        let ports = format!("ports.service={service},ports.extender={extender}");
        let mut helm = tokio::process::Command::from(tools.command("helm", folder));
        helm.args(["template", "gres-operator", "--no-hooks"])
            .arg(options.chart.as_ref().unwrap_or(&path))
            .args(["--namespace", NAMESPACE, "--kube-version", tools.version]);
        let mut values = vec!["image.repository=unused".into(), ports];
        values.extend(options.feature_gates.chart_values());
        values.extend(options.values.iter().cloned());
        for value in &values {
            helm.args(["--set", value]);
        }
        let output = helm.output().await.context("cannot run helm")?;
        anyhow::ensure!(
            output.status.success(),
            "helm cannot render the chart: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(Self { objects: serde_saphyr::from_slice_multiple(&output.stdout)?, service, extender })
    }

    pub fn object(&self, kind: &str) -> anyhow::Result<&Value> {
        self.objects
            .iter()
            .find(|object| object["kind"] == kind)
            .with_context(|| format!("the chart has no {kind}"))
    }

    pub fn scheduler_config(&self) -> anyhow::Result<Value> {
        let text = self.object("ConfigMap")?["data"]["config.yaml"]
            .as_str()
            .context("the chart has no scheduler configuration")?;
        Ok(serde_saphyr::from_str(text)?)
    }

    /// The arguments of one of the Deployment's containers, except the arguments that start with a
    /// prefix in `without`.
    pub fn args(&self, container: &str, without: &[&str]) -> anyhow::Result<Vec<String>> {
        let containers = self.object("Deployment")?["spec"]["template"]["spec"]["containers"]
            .as_array()
            .into_iter()
            .flatten();
        let args = containers
            .filter(|candidate| candidate["name"] == container)
            .flat_map(|found| found["args"].as_array())
            .flatten();
        let kept =
            args.filter_map(Value::as_str).filter(|arg| !without.iter().any(|flag| arg.starts_with(flag)));
        Ok(kept.map(str::to_owned).collect())
    }
}
