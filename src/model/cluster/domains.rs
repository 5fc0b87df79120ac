//! Which levels and domains the cluster has.

use super::Cluster;
use crate::model::node_info::NodeInfo;
use crate::model::topology::fill::Fills;
use crate::model::topology::levels::{Level, Levels};
use crate::model::topology::locality::Locality;
use crate::model::topology::location::Location;
use crate::parse::{Name, Parsed, listed, quoted};

impl Cluster {
    pub fn levels(&self) -> &Levels {
        &self.levels
    }

    pub fn fills(&self) -> &Fills {
        &self.fills
    }

    /// Whether some node is in a domain.
    pub fn has_domains(&self) -> bool {
        !self.fills.is_empty()
    }

    pub fn location_of(&self, node: &str) -> Option<&Location> {
        Some(&self.node_info(node)?.location)
    }

    /// The levels that a policy lists, or else those whose labels some node or template has. Each comes with its depth.
    pub fn existing_levels(&self) -> impl DoubleEndedIterator<Item = (usize, &Level)> {
        let are_listed = self.levels != Levels::default();
        let exists = move |&(depth, _): &(usize, &Level)| {
            let has_level = |template: &NodeInfo| template.location.at(depth).is_some();
            are_listed || self.fills.has_nodes_at(depth) || self.templates().any(has_level)
        };
        self.levels.all().iter().enumerate().filter(exists)
    }

    /// The depth of the level with this name, or with `None` of the narrowest. The error names the levels that exist.
    pub fn find_level(&self, name: Option<&str>) -> Parsed<usize> {
        let found = match name {
            Some(name) => self.existing_levels().find(|(_, level)| level.name == name),
            None => self.existing_levels().next_back(),
        };
        if let Some((depth, _)) = found {
            return Ok(depth);
        }
        let names: Vec<_> = self.existing_levels().map(|(_, level)| &level.name).collect();
        match name {
            Some(name) if !names.is_empty() => {
                Err(format!("there is no level {}; the levels are: {}", quoted(name), listed(names)))
            }
            _ => Err(
                "the cluster has no levels: no node has a well-known topology label, and no GresPolicy has \
                      nodes.topology"
                    .into(),
            ),
        }
    }

    /// The depth of the level whose domains a locality is about. If it names none, that is the last of the levels,
    /// whether or not a node has it. Otherwise one new node could change the meaning of every segment.
    pub fn level_of(&self, locality: &Locality) -> Parsed<usize> {
        let named = locality.within.as_ref().map(|within| &within.level);
        let last = self.levels.all().last().map(|level| &level.name);
        self.find_level(named.or(last).map(Name::as_str))
    }
}
