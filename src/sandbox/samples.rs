//! The files in `config/samples`, which are built into the program.

use anyhow::Context;
use include_dir::{Dir, include_dir};

use super::Sandbox;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/config/samples");

/// The sample with the nodes and namespaces.
pub const CLUSTER: &str = "sandbox-cluster.yaml";
/// The samples with the rules that an administrator would set up once.
const RULES: [&str; 6] =
    ["reservations.yaml", "minimum-gpu.yaml", "budget.yaml", "exclusive.yaml", "headroom.yaml", "tmpx.yaml"];

pub fn text(name: &str) -> anyhow::Result<&'static str> {
    FILES
        .get_file(name)
        .and_then(|file| file.contents_utf8())
        .with_context(|| format!("there is no sample {name}"))
}

/// Applies the sample nodes and namespaces.
pub async fn apply_cluster(sandbox: &Sandbox) -> anyhow::Result<()> {
    sandbox.apply(text(CLUSTER)?).await?;
    Ok(())
}

/// Applies the sample reservations, policies and tiers.
pub async fn apply_rules(sandbox: &Sandbox) -> anyhow::Result<()> {
    for name in RULES {
        sandbox.apply(text(name)?).await?;
    }
    Ok(())
}
