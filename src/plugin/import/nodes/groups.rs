//! Gathers the nodes that have something in common, so that one policy or one note does for all of them.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::keys;
use crate::parse::{Name, hostlist};
use crate::plugin::import::notes::Notes;
use crate::plugin::import::setting::Place;

pub struct Group {
    /// The first line that puts a node into the group.
    pub place: Place,
    pub nodes: BTreeSet<Name>,
}

/// The groups by what their nodes have in common, such as a weight.
pub type Groups<K> = BTreeMap<K, Group>;

pub fn add_to_group<K: Ord>(groups: &mut Groups<K>, key: K, place: &Place, nodes: &[Name]) {
    let group = groups.entry(key).or_insert_with(|| Group { place: place.clone(), nodes: BTreeSet::new() });
    group.nodes.extend(nodes.iter().cloned());
}

pub fn hostlist_of(nodes: &BTreeSet<Name>) -> String {
    hostlist::compress(nodes.iter().map(Name::as_str))
}

/// Tells the administrator to put labels on nodes. Each group's key is one or more labels, as `key=value`.
pub fn note_labels_to_add(labels: &Groups<String>, notes: &mut Notes) {
    for (label, Group { place, nodes }) in labels {
        let unless = if label.starts_with(keys::GPU_TYPE) {
            "unless kubectl gres info shows this type in its name: "
        } else {
            ""
        };
        let nodes = hostlist_of(nodes);
        notes.leave_to_do(
            place,
            format_args!("{unless}kubectl label node $(scontrol show hostnames '{nodes}') {label}"),
        );
    }
}
