//! `info --by LEVEL`: GPUs and whole free nodes, by domain and type.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::group::{self, Group};
use crate::plugin::connection::Target;
use crate::plugin::connection::snapshot::{Snapshot, snapshot};
use crate::plugin::domains::{self, GpusOfDomain, in_reading_order};
use crate::plugin::output::Table;
use crate::status::occupancy;

#[derive(Default)]
struct Row<'a> {
    group: Group<'a>,
    /// The nodes whose GPUs are all free, of whatever type.
    free_nodes: usize,
}

pub async fn run(target: &Target, level: &str) -> anyhow::Result<Table> {
    let snapshot = snapshot(&target.connect().await?).await?;
    let depth = domains::depth_of(&snapshot.cluster, level)?;
    Ok(table(&snapshot, depth))
}

fn table(snapshot: &Snapshot, depth: usize) -> Table {
    let mut rows = BTreeMap::<GpusOfDomain, Row>::new();
    for node_info in snapshot.cluster.node_infos() {
        let by_type: Vec<_> = occupancy::gpus(&snapshot.cluster, node_info, snapshot.now).collect();
        let is_free = by_type.iter().all(|(_, gpus)| gpus.free == gpus.total);
        for (gpu, gpus) in by_type {
            let row = rows.entry(GpusOfDomain::new(node_info, depth, gpu)).or_default();
            row.group.add(&node_info.node, gpus);
            if is_free && gpus.total > 0 {
                row.free_nodes += 1;
            }
        }
    }
    let columns = [&["domain", "gpuType", "freeNodes"], &group::COLUMNS[..]].concat();
    let rows = in_reading_order(rows).into_iter().map(|(gpus, row)| cells(&gpus, row));
    Table { name: "domains", columns, rows: rows.collect() }
}

fn cells(gpus: &GpusOfDomain, row: Row) -> Value {
    row.group.into_row([json!(gpus.path()), json!(gpus.gpu_type), json!(row.free_nodes)])
}
