//! Finds the key or flag that a word stands for. As in scontrol, it may be abbreviated and in any letter case.

use crate::parse::{Parsed, listed, quoted};

/// A name in lower case and without separators, so that `IGNORE_JOBS` equals `IgnoreJobs`.
pub fn normalized(word: &str) -> String {
    word.replace(['_', '-', ' '], "").to_ascii_lowercase()
}

/// The names of all keys, or of all flags.
pub struct Vocabulary<'a> {
    /// What a message calls each name: "key" or "flag".
    pub noun: &'static str,
    /// If a word abbreviates names in several of these lists, the earliest list wins.
    pub supported: &'a [&'a [&'static str]],
    /// Slurm's names that have no counterpart here. They get an error of their own.
    pub unsupported: &'a [&'static str],
}

impl Vocabulary<'_> {
    /// The name that `text` spells or abbreviates.
    pub fn resolve(&self, text: &str) -> Parsed<&'static str> {
        let typed = normalized(text);
        let matches = self.matches(&typed);
        let Some(&first) = matches.first() else {
            return Err(format!("{} is not a {}; {}", quoted(text), self.noun, self.hint(&typed)));
        };
        if matches.len() == 1 && self.unsupported.contains(&first) {
            return Err(format!("Slurm's {} {first} has no counterpart here", self.noun));
        }
        // `tre` begins both `TRES` and `TRESPerNode`, and stands for the shorter name.
        if matches.iter().all(|name| name.starts_with(first)) {
            return Ok(first);
        }
        Err(format!("{} could be {}", quoted(text), listed(matches)))
    }

    /// The name that equals `typed`, or else the names that begin with it in the earliest list that has any.
    fn matches(&self, typed: &str) -> Vec<&'static str> {
        if typed.is_empty() {
            return Vec::new();
        }
        let lists = || self.supported.iter().copied().chain([self.unsupported]);
        if let Some(&exact) = lists().flatten().find(|name| normalized(name) == typed) {
            return vec![exact];
        }
        for list in lists() {
            let begun: Vec<_> =
                list.iter().copied().filter(|name| normalized(name).starts_with(typed)).collect();
            if !begun.is_empty() {
                return begun;
            }
        }
        Vec::new()
    }

    /// Suggests a name that is one typo away, or two for a long word. If no name is so close, it lists them all.
    fn hint(&self, typed: &str) -> String {
        let typed: String = typed.chars().take(64).collect();
        let max_typos = if typed.len() > 7 { 2 } else { 1 };
        let typos = |name: &str| strsim::damerau_levenshtein(&typed, &normalized(name));
        let names = self.supported.concat();
        match names.iter().min_by_key(|name| typos(name)) {
            Some(closest) if typos(closest) <= max_typos => format!("did you mean {closest}?"),
            _ => format!("use one of {}", names.join(", ")),
        }
    }
}
