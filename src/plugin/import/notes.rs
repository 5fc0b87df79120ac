//! What the administrator is told beside the manifests. The same note for many lines is given once.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::setting::{Place, Setting};
use crate::parse::{Name, printable};

#[derive(Default)]
pub struct Notes {
    /// The text of each note, and the lines that it is about.
    places: BTreeMap<String, BTreeSet<Place>>,
    /// The settings that need no note, and are only counted. A setting of a `DEFAULT` line counts once, although many
    /// nodes or partitions inherit it.
    passed_over: BTreeSet<(Place, Name)>,
}

impl Notes {
    fn add(&mut self, place: &Place, text: String) {
        self.places.entry(text).or_default().insert(place.clone());
    }

    pub fn left_out(&mut self, place: &Place, text: impl Display) {
        self.add(place, format!("not carried over: {text}"));
    }

    /// Like [`Self::left_out`], for one setting.
    pub fn dropped(&mut self, setting: &Setting, reason: impl Display) {
        let of = if setting.tres.is_empty() { "" } else { " of " };
        self.left_out(&setting.place, format_args!("{}{of}{}: {reason}", setting.key, setting.tres));
    }

    pub fn differs(&mut self, place: &Place, text: impl Display) {
        self.add(place, format!("differs: {text}"));
    }

    pub fn leave_to_do(&mut self, place: &Place, text: impl Display) {
        self.add(place, format!("to do: {text}"));
    }

    pub fn pass_over(&mut self, setting: &Setting) {
        self.passed_over.insert((setting.place.clone(), setting.key.clone()));
    }

    /// The notes in the order of their places, and then the count of the settings that were passed over.
    pub fn lines(self) -> Vec<String> {
        let mut notes = Vec::<(Vec<Place>, String)>::new();
        for (text, places) in self.places {
            notes.push((places.into_iter().collect(), text));
        }
        notes.sort();
        let mut lines: Vec<_> = notes
            .into_iter()
            .map(|(places, text)| printable(&format!("{}: {text}", show_places(&places))))
            .collect();
        let count = self.passed_over.len();
        if count > 0 {
            lines.push(format!(
                "{count} setting(s) concern only Slurm's own daemons or the nodes' hardware, or ask for nothing."
            ));
        }
        lines
    }
}

/// As in `slurm.conf:3,7-9 gres.conf:1`.
fn show_places(places: &[Place]) -> String {
    let mut files = Vec::new();
    for in_file in places.chunk_by(|a, b| a.file == b.file) {
        let runs: Vec<_> =
            in_file.chunk_by(|a, b| a.line + 1 == b.line).map(show_consecutive_lines).collect();
        files.push(format!("{}:{}", in_file[0].file, runs.join(",")));
    }
    files.join(" ")
}

fn show_consecutive_lines(run: &[Place]) -> String {
    match run {
        [first, .., last] => format!("{}-{}", first.line, last.line),
        _ => run[0].line.to_string(),
    }
}
