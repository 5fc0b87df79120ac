//! What `info --by LEVEL` and `timeline --by LEVEL` share: both group GPUs by domain and type.

use std::collections::BTreeMap;

use crate::model::cluster::Cluster;
use crate::model::gpu::Gpu;
use crate::model::node_info::NodeInfo;
use crate::model::topology::location::Domain;

/// The depth of the level that the user named, in any letter case.
pub fn depth_of(cluster: &Cluster, level: &str) -> anyhow::Result<usize> {
    cluster.find_level(Some(&level.trim().to_ascii_lowercase())).map_err(anyhow::Error::msg)
}

/// Stands for the GPUs of one type in one domain.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct GpusOfDomain<'a> {
    /// `None` stands for the nodes that lack the level.
    domain: Option<&'a Domain>,
    pub gpu_type: &'a str,
}

impl<'a> GpusOfDomain<'a> {
    pub fn new(node_info: &'a NodeInfo, depth: usize, gpu: &'a Gpu) -> Self {
        Self { domain: node_info.location.at(depth), gpu_type: gpu.label() }
    }

    pub fn path(&self) -> Option<&'a str> {
        Some(&self.domain?.path)
    }
}

/// Puts `r9` before `r10`, and the nodes that lack the level last.
pub fn in_reading_order<T>(groups: BTreeMap<GpusOfDomain<'_>, T>) -> Vec<(GpusOfDomain<'_>, T)> {
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_cached_key(|(gpus, _)| (gpus.domain.is_none(), gpus.path().map(with_padded_numbers)));
    groups
}

/// Pads each number with zeros, so that the order of the text is that of the numbers.
fn with_padded_numbers(path: &str) -> String {
    let mut padded = String::new();
    for run in path.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let width = if run[0].is_ascii_digit() { 20 } else { 0 };
        padded += &format!("{:0>width$}", String::from_utf8_lossy(run));
    }
    padded
}
