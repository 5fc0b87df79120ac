//! The nodes and pods of a large cluster: read from Alibaba's trace, or generated.

use std::path::Path;

use anyhow::Context;
use gres_operator::parse::time::{DAY, HOUR};
use gres_operator::sandbox::build::{self, Object};
use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Deserialize)]
pub struct Node {
    sn: String,
    cpu_milli: u64,
    memory_mib: u64,
    gpu: u32,
    model: String,
}

/// A pod that asks for a fraction of a GPU has `num_gpu` 1.
#[derive(Deserialize)]
pub struct Pod {
    name: String,
    cpu_milli: u64,
    memory_mib: u64,
    num_gpu: u32,
    pub qos: String,
    /// In seconds from the start of the trace.
    pub creation_time: i64,
    pub deletion_time: i64,
}

pub struct Workload {
    pub name: &'static str,
    pub nodes: Vec<Node>,
    pub pods: Vec<Pod>,
}

pub fn read(folder: &Path) -> anyhow::Result<Workload> {
    let (nodes, pods) = (
        rows(&folder.join("openb_node_list_all_node.csv"))?,
        rows(&folder.join("openb_pod_list_default.csv"))?,
    );
    Ok(Workload { name: "production trace", nodes, pods })
}

pub fn rows<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Vec<T>> {
    let read = || {
        csv::ReaderBuilder::new()
            .trim(csv::Trim::All)
            .from_path(path)?
            .deserialize()
            .collect::<Result<Vec<T>, _>>()
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn generate() -> Workload {
    let shapes = [
        (300, 32, 256, 0, ""),
        (550, 96, 384, 8, "G2"),
        (400, 104, 512, 2, "T4"),
        (30, 96, 768, 8, "V100M32"),
        (220, 16, 120, 2, "P100"),
    ];
    let shapes = shapes
        .into_iter()
        .flat_map(|(count, cores, gib, gpu, model)| std::iter::repeat_n((cores, gib, gpu, model), count));
    let node = |(index, (cores, gib, gpu, model)): (usize, (u64, u64, u32, &str))| Node {
        sn: format!("node-{index:04}"),
        cpu_milli: cores * 1000,
        memory_mib: gib * 1024,
        gpu,
        model: model.into(),
    };
    let mut random = fastrand::Rng::with_seed(1);
    let pod = |index| {
        // Most run for minutes, and some for many hours.
        let (creation_time, longest) =
            (random.i64(0..30 * DAY), [HOUR, HOUR, HOUR, 4 * HOUR, 8 * HOUR, DAY][random.usize(..6)]);
        let num_gpu = [0, 1, 1, 1, 1, 1, 1, 2][random.usize(..8)];
        Pod {
            name: format!("pod-{index:04}"),
            cpu_milli: random.u64(2..14) * 1000,
            memory_mib: random.u64(4..48) * 1024,
            num_gpu,
            qos: if random.u8(..5) < 2 { "BE" } else { "LS" }.into(),
            creation_time,
            deletion_time: creation_time + random.i64(60..longest),
        }
    };
    Workload {
        name: "generated cluster",
        nodes: shapes.enumerate().map(node).collect(),
        pods: (0..8000).map(pod).collect(),
    }
}

impl Node {
    pub fn object(&self) -> Object {
        let node = if self.gpu > 0 {
            build::gpu_node(&self.sn, self.gpu.into(), &self.model)
        } else {
            build::node(&self.sn)
        };
        node.has("cpu", format!("{}m", self.cpu_milli)).has("memory", format!("{}Mi", self.memory_mib))
    }
}

impl Pod {
    pub fn object(&self, namespace: &str) -> Object {
        let pod = build::pod(namespace, &self.name)
            .asks("cpu", format!("{}m", self.cpu_milli))
            .asks("memory", format!("{}Mi", self.memory_mib));
        if self.num_gpu > 0 { pod.gpus(self.num_gpu.into()) } else { pod }
    }
}
