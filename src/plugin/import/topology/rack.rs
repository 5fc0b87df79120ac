//! What trees and blocks are both read into: a list of racks.

use std::collections::HashSet;

use crate::parse::{Name, quoted};
use crate::plugin::import::notes::Notes;
use crate::plugin::import::setting::Place;
use crate::plugin::import::site::{Entity, NameCount};

/// A leaf switch or a base block.
pub struct Rack {
    pub place: Place,
    pub nodes: Vec<Name>,
    /// The name of its domain at each level, beginning with its own name. All racks have the same number of levels.
    pub domains: Vec<Name>,
}

/// Takes the `Nodes` of a switch or a block. Slurm allows one that has no nodes yet.
pub fn take_nodes(line: &mut Entity, name_count: &NameCount, notes: &mut Notes) -> anyhow::Result<Vec<Name>> {
    match line.settings.take("Nodes") {
        Some(given) if !given.value.is_empty() => {
            name_count.expand_hostlist(&given.value, &given.place, notes)
        }
        _ => Ok(Vec::new()),
    }
}

/// Refuses a name that is empty or repeated. `noun` is "switch" or "block".
pub fn check_names(lines: &[Entity], noun: &str) -> anyhow::Result<()> {
    let mut names = HashSet::new();
    for Entity { name, place, .. } in lines {
        if name.is_empty() {
            return Err(place.error(format_args!("the {noun} has no name")));
        }
        if !names.insert(name) {
            return Err(place.error(format_args!("{noun} {} is defined twice", quoted(name))));
        }
    }
    Ok(())
}

/// A label has one value, so a node stays only in the first rack that lists it. Racks with no nodes are dropped.
pub fn with_each_node_once(mut racks: Vec<Rack>, notes: &mut Notes) -> Vec<Rack> {
    let mut seen = HashSet::new();
    for rack in &mut racks {
        let listed = rack.nodes.len();
        rack.nodes.retain(|node| seen.insert(node.clone()));
        if rack.nodes.len() < listed {
            notes.differs(&rack.place, "a node is in one rack only, which is the first that lists it");
        }
    }
    racks.retain(|rack| !rack.nodes.is_empty());
    racks
}
