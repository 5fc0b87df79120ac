//! Adds up the nodes that share a row of `info`.

use serde_json::{Value, json};

use crate::model::node::{Health, Node};
use crate::parse::hostlist;
use crate::status::occupancy::Gpus;

/// The columns that a group fills.
pub const COLUMNS: [&str; 10] = [
    "nodes",
    "down",
    "total",
    "used",
    "reservedIdle",
    "maintenance",
    "unavailable",
    "free",
    "+reserved",
    "+nodelist",
];

/// The nodes of one partition or domain that have one type of GPU.
#[derive(Default)]
pub struct Group<'a> {
    nodes: Vec<&'a str>,
    nodes_down: usize,
    gpus: Gpus,
}

impl<'a> Group<'a> {
    pub fn add(&mut self, node: &'a Node, gpus: Gpus) {
        self.nodes.push(&node.name);
        if node.health != Health::Up {
            self.nodes_down += 1;
        }
        self.gpus.add(gpus);
    }

    /// A row that has these cells first, and then those of [`COLUMNS`].
    pub fn into_row(self, first_cells: impl IntoIterator<Item = Value>) -> Value {
        let Gpus { total, used, reserved, idle, maintenance, unavailable, free } = self.gpus;
        let mut cells = Vec::from_iter(first_cells);
        cells.extend([self.nodes.len(), self.nodes_down].map(Value::from));
        cells.extend([total, used, idle, maintenance, unavailable, free, reserved].map(Value::from));
        cells.push(json!(hostlist::compress(self.nodes)));
        Value::Array(cells)
    }
}
