//! A sandbox as the arms use it.

use std::ops::Deref;
use std::path::Path;
use std::time::Duration;

use gres_operator::api::reservation::{Phase, ReservationStatus};
use gres_operator::sandbox::query::eventually;
use gres_operator::sandbox::{Options, Sandbox, build};
use serde_json::Value;
use tempfile::TempDir;

use crate::usage;

/// It has the namespaces `lab`, for owners, and `other`.
pub struct Cluster {
    sandbox: Sandbox,
    pub processes: Vec<u32>,
    _dir: TempDir,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Cluster {
    /// With no replicas, nothing of ours is installed.
    pub async fn start(replicas: usize) -> anyhow::Result<Self> {
        Self::with_flags(replicas, &[]).await
    }

    pub async fn with_flags(replicas: usize, api_server_flags: &[&str]) -> anyhow::Result<Self> {
        let api_server_flags = api_server_flags.iter().map(ToString::to_string).collect();
        Self::with_options(|options| Options { replicas, api_server_flags, ..options }).await
    }

    /// One replica of the release build in another checkout, with that checkout's chart.
    pub async fn of_checkout(checkout: &Path) -> anyhow::Result<Self> {
        let operator = vec![checkout.join("target/release/gres-operator").canonicalize()?.into()];
        let chart = Some(checkout.join("charts/gres-operator").canonicalize()?);
        Self::with_options(|options| Options { operator, chart, ..options }).await
    }

    async fn with_options(adjust: impl FnOnce(Options) -> Options) -> anyhow::Result<Self> {
        let (dir, others) = (TempDir::new()?, usage::children()?);
        let options =
            adjust(Options::new(dir.path().into(), vec![env!("CARGO_BIN_EXE_gres-operator").into()]));
        let sandbox = Sandbox::start(Options { is_direct: options.replicas == 1, ..options }).await?;
        sandbox.create_all(["lab", "other"].map(build::namespace)).await?;
        let processes = usage::children()?.difference(&others).copied().collect();
        Ok(Self { sandbox, processes, _dir: dir })
    }

    /// Makes a reservation for `lab` that starts now, and waits until it is active.
    pub async fn reserve(&self, name: &str, spec: Value) -> anyhow::Result<ReservationStatus> {
        let rest = serde_json::json!({"duration": "1d", "access": {"namespaces": ["lab"]}});
        self.create(build::Object(build::reservation(name, spec)).spec(rest)).await?;
        eventually("it is booked", Duration::from_secs(60), async || {
            Ok(Some(self.reservation(name).await?).filter(|status| status.phase == Some(Phase::Active)))
        })
        .await
    }

    /// How many writes the API server has served for a resource.
    pub async fn writes(&self, resource: &str) -> anyhow::Result<u64> {
        let metrics = self.client.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
        let is_write = |line: &&str| {
            line.starts_with("apiserver_request_total{")
                && line.contains(&format!("resource=\"{resource}"))
                && ["POST", "PUT", "PATCH", "APPLY", "DELETE"]
                    .iter()
                    .any(|verb| line.contains(&format!("verb=\"{verb}\"")))
        };
        Ok(metrics
            .lines()
            .filter(is_write)
            .filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok())
            .sum())
    }
}
