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

/// Applies the sample nodes and namespaces, and with `with_rules` the sample rules too.
pub async fn furnish(sandbox: &Sandbox, with_rules: bool) -> anyhow::Result<()> {
    let rules = if with_rules { &RULES[..] } else { &[] };
    for name in [CLUSTER].iter().chain(rules) {
        sandbox.apply(text(name)?).await?;
    }
    Ok(())
}
