//! Names the levels, and turns the names of switches and blocks into the values of node labels.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::rack::Rack;
use crate::api::policy::MAX_LEVELS;
use crate::model::labels::check_label;
use crate::parse::{Name, quoted, slug};
use crate::plugin::import::nodes::groups::{Groups, add_to_group, note_labels_to_add};
use crate::plugin::import::notes::Notes;
use crate::plugin::import::setting::Place;

/// Narrowest first.
pub const LEVEL_NAMES: [&str; MAX_LEVELS] =
    ["rack", "block", "zone", "level4", "level5", "level6", "level7", "level8"];
/// A label's value has at most 63 characters, and this leaves room for a number.
const MAX_STEM_LENGTH: usize = 54;

pub fn key_of(level: &str) -> String {
    format!("topology.slurm.gres.dev/{level}")
}

/// Gives each rack one command, which sets the labels of all levels.
pub fn note_commands(racks: &[Rack], notes: &mut Notes) {
    let values = values_by_name(racks, notes);
    let mut groups = Groups::new();
    for rack in racks {
        let levels = LEVEL_NAMES.iter().zip(&rack.domains);
        let labels: Vec<_> =
            levels.map(|(level, name)| format!("{}={}", key_of(level), values[name])).collect();
        add_to_group(&mut groups, labels.join(" "), &rack.place, &rack.nodes);
    }
    note_labels_to_add(&groups, notes);
}

/// A different value for each domain's name. A name that a label can have stays as it is. No value needs quotes in a
/// shell, since a label has only letters, digits, `-`, `_` and `.`.
fn values_by_name<'a>(racks: &'a [Rack], notes: &mut Notes) -> HashMap<&'a Name, Name> {
    let mut first_places = BTreeMap::<&Name, &Place>::new();
    for rack in racks {
        for name in &rack.domains {
            first_places.entry(name).or_insert(&rack.place);
        }
    }
    let valid_names = first_places.keys().copied().filter(|name| is_label_value(name));
    let mut speller = Speller { taken: valid_names.cloned().collect(), last_numbers: HashMap::new() };
    let mut values = HashMap::new();
    for (name, place) in first_places {
        let value = if is_label_value(name) { name.clone() } else { speller.new_value(name) };
        if value != *name {
            notes.differs(place, format_args!("{} is named {value}", quoted(name)));
        }
        values.insert(name, value);
    }
    values
}

fn is_label_value(name: &str) -> bool {
    check_label(LEVEL_NAMES[0], name).is_ok()
}

/// Makes values for the names that a label cannot have.
struct Speller {
    taken: HashSet<Name>,
    /// For each stem, the last number that was tried after it.
    last_numbers: HashMap<Name, usize>,
}

impl Speller {
    /// `leaf:1` becomes `leaf-1`, or if that is taken `leaf-1-2` and so on.
    fn new_value(&mut self, name: &str) -> Name {
        let mut stem = slug(name);
        stem.truncate(MAX_STEM_LENGTH);
        let stem = Name::from(if stem.is_empty() { "unnamed" } else { stem.trim_end_matches('-') });
        let number = self.last_numbers.entry(stem.clone()).or_insert(1);
        let mut value = stem.clone();
        while !self.taken.insert(value.clone()) {
            *number += 1;
            value = format!("{stem}-{number}").into();
        }
        value
    }
}
