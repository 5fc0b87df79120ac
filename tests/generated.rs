//! The files that are generated from the Rust types. `UPDATE=1 cargo test --test generated` writes them.

use std::collections::BTreeMap;
use std::path::Path;

const HEADER: &str = "# Generated from src/api by `UPDATE=1 cargo test --test generated`. Do not edit.\n";

fn files() -> anyhow::Result<BTreeMap<String, String>> {
    let mut files = BTreeMap::new();
    let mut template = HEADER.to_owned();
    for mut crd in gres_operator::api::crds() {
        files.insert(
            format!("crds/{}.yaml", crd.spec.names.plural),
            format!("{HEADER}{}", serde_saphyr::to_string(&crd)?),
        );
        // As a template it is upgraded with the chart, and this keeps it through an uninstall.
        crd.metadata.annotations = Some([("helm.sh/resource-policy".into(), "keep".into())].into());
        template += &format!("---\n{}", serde_saphyr::to_string(&crd)?);
    }
    files.insert("charts/gres-operator/templates/crds.yaml".into(), template);
    Ok(files)
}

#[test]
fn generated_files_are_current() -> anyhow::Result<()> {
    for (name, text) in files()? {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(&name);
        if std::env::var_os("UPDATE").is_some() {
            std::fs::write(&path, &text)?;
        }
        assert!(
            std::fs::read_to_string(path)? == text,
            "{name} is stale; run UPDATE=1 cargo test --test generated"
        );
    }
    Ok(())
}
