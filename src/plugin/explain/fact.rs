//! The facts that `explain` prints, and their layout.

use std::collections::BTreeMap;

use crate::parse::printable;
use crate::plugin::output::{self, Format};

pub struct Fact {
    heading: &'static str,
    lines: Vec<String>,
}

impl Fact {
    pub fn line(heading: &'static str, line: impl Into<String>) -> Self {
        Self { heading, lines: vec![line.into()] }
    }

    pub fn lines(heading: &'static str, lines: Vec<String>) -> Self {
        Self { heading, lines }
    }

    fn text(&self) -> String {
        let heading = format!("{}:", self.heading);
        let lines: Vec<_> = self.lines.iter().map(|line| printable(line)).collect();
        format!("{heading:16} {}\n", lines.join("\n                 "))
    }
}

/// The facts in this format. A fact that has no text is left out.
pub fn render(mut facts: Vec<Fact>, format: Format) -> anyhow::Result<String> {
    facts.retain(|fact| fact.lines.iter().any(|line| !line.is_empty()));
    // A workload and its waiting pod may each have a "Why", and in JSON and YAML the two share a key.
    let mut lines_by_key = BTreeMap::<String, Vec<&str>>::new();
    for Fact { heading, lines } in &facts {
        let key = heading.to_lowercase().replace(' ', "_");
        lines_by_key.entry(key).or_default().extend(lines.iter().map(String::as_str));
    }
    let fields: BTreeMap<_, _> =
        lines_by_key.into_iter().map(|(key, lines)| (key, lines.join("\n"))).collect();
    output::document(&fields, format, || facts.iter().map(Fact::text).collect())
}
