//! How Slurm's names are spelt in Kubernetes, where `import` and `sbatch` must agree.

use crate::parse::{is_word, slug};

/// `import` adds this to the name of a QOS if a partition has the same name.
pub const QOS_SUFFIX: &str = "-qos";

/// Spells a node's feature or a GRES type so that a label can have it. `A100_80G` becomes `a100_80g`, and `avx+fma`
/// becomes `avx-fma`.
pub fn label_word(text: &str) -> String {
    let is_valid =
        is_word(text, "-_.") && text.len() <= 63 && text.ends_with(|c: char| c.is_ascii_alphanumeric());
    if is_valid { text.to_ascii_lowercase() } else { slug(text) }
}
