//! Recognises topology.yaml, which is not read.

use super::files::Line;
use crate::plugin::import::notes::Notes;

/// The line that names the file's first topology, if the lines are those of topology.yaml.
pub fn first_topology(lines: &[Line]) -> Option<&Line> {
    lines.iter().find(|line| line.text.trim_start_matches(['-', ' ']).starts_with("topology:"))
}

pub fn note_unread(line: &Line, notes: &mut Notes) {
    notes.left_out(
        &line.place,
        "topology.yaml is not read, although Slurm prefers it to topology.conf; write its default topology in the \
         format of topology.conf, and import that",
    );
}
