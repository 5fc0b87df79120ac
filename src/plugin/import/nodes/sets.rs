//! The names by which slurm.conf can refer to many nodes at once: each `NodeSet`, `ALL`, and each `feature{NAME}`.

use std::collections::{BTreeMap, BTreeSet};

use crate::parse::Name;
use crate::plugin::import::notes::Notes;
use crate::plugin::import::setting::{Place, Setting, lower};
use crate::plugin::import::site::{Entity, NameCount, Site};

/// The nodes of each set, by its name in lower case.
#[derive(Default)]
pub struct NodeSets(BTreeMap<Name, BTreeSet<Name>>);

impl NodeSets {
    pub fn of(site: &mut Site, notes: &mut Notes) -> anyhow::Result<Self> {
        let mut sets = Self::default();
        let mut all = BTreeSet::new();
        for line in &mut site.nodes {
            let names = site.name_count.expand_hostlist(&line.name, &line.place, notes)?;
            if let Some(features) = line.settings.take("Features") {
                for feature in features.items() {
                    sets.0.entry(feature_set_name(feature)).or_default().extend(names.iter().cloned());
                }
            }
            all.extend(names);
        }
        sets.0.insert("all".into(), all);
        for node_set in &mut site.node_sets {
            sets.add_node_set(node_set, &site.name_count, notes)?;
        }
        Ok(sets)
    }

    fn add_node_set(
        &mut self,
        Entity { name, place, settings }: &mut Entity,
        name_count: &NameCount,
        notes: &mut Notes,
    ) -> anyhow::Result<()> {
        let mut nodes = BTreeSet::new();
        if let Some(feature) = settings.take("Features")
            && let Some(set) = self.0.get(&feature_set_name(&feature.value))
        {
            nodes.extend(set.iter().cloned());
        }
        if let Some(given) = settings.take("Nodes") {
            for pattern in patterns(&given.value) {
                match self.0.get(&lower(pattern)) {
                    Some(set) => nodes.extend(set.iter().cloned()),
                    None => nodes.extend(name_count.expand_hostlist(pattern, place, notes)?),
                }
            }
        }
        name_count.add(nodes.len(), place)?;
        self.0.insert(lower(name), nodes);
        Ok(())
    }

    /// The nodes that the `Nodes=` of the partition at `place` stands for.
    pub fn nodes_of_partition(
        &self,
        given: &Setting,
        place: &Place,
        name_count: &NameCount,
        notes: &mut Notes,
    ) -> anyhow::Result<BTreeSet<Name>> {
        let mut nodes = BTreeSet::new();
        for pattern in patterns(&given.value) {
            match self.0.get(&lower(pattern)) {
                Some(set) => {
                    name_count.add(set.len(), place)?;
                    nodes.extend(set.iter().cloned());
                }
                None => nodes.extend(name_count.expand_hostlist(pattern, &given.place, notes)?),
            }
        }
        Ok(nodes)
    }
}

fn feature_set_name(feature: &str) -> Name {
    lower(&format!("feature{{{feature}}}"))
}

/// Splits a hostlist at the commas and spaces that are outside brackets.
pub fn patterns(hostlist: &str) -> Vec<&str> {
    let mut patterns = Vec::new();
    let mut start = 0;
    let mut is_in_brackets = false;
    for (at, letter) in hostlist.char_indices() {
        if letter == '[' || letter == ']' {
            is_in_brackets = letter == '[';
        } else if !is_in_brackets && (letter == ',' || letter.is_whitespace()) {
            patterns.push(&hostlist[start..at]);
            start = at + letter.len_utf8();
        }
    }
    patterns.push(&hostlist[start..]);
    patterns.retain(|pattern| !pattern.is_empty());
    patterns
}
