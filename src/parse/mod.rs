//! Parsers for what people type: quantities, durations, times, TRES and hostlists.
//!
//! A parser that refuses its input says why in a sentence. Only the caller knows which field the input came
//! from, and adds that with [`At::at`].

pub mod array;
pub mod duration;
pub mod hostlist;
pub mod quantity;
pub mod slurm_time;
pub mod time;
pub mod tres;

use std::fmt;

/// A short string that is cheap to clone.
pub type Name = smol_str::SmolStr;

/// A parsed value, or a sentence that says why the text was refused.
pub type Parsed<T> = Result<T, String>;

/// Why some input was refused, and the field that it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    pub field: String,
    pub cause: String,
}

impl Invalid {
    pub fn new(field: impl fmt::Display, cause: impl Into<String>) -> Self {
        Self { field: field.to_string(), cause: printable(&cause.into()) }
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.cause)
    }
}

impl std::error::Error for Invalid {}

/// Adds the name of the field to a parser's error.
pub trait At<T> {
    fn at(self, field: impl fmt::Display) -> Result<T, Invalid>;
}

impl<T> At<T> for Parsed<T> {
    fn at(self, field: impl fmt::Display) -> Result<T, Invalid> {
        self.map_err(|cause| Invalid::new(field, cause))
    }
}

/// A user's text, escaped and cut to a length that suits a message.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(64) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// Escapes the characters that a terminal would act on: control characters, and those that change the
/// direction of text.
pub fn printable(text: &str) -> String {
    let needs_escape =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(needs_escape) {
        return text.into();
    }
    text.chars().map(|c| if needs_escape(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// Joins items with commas for a message. It shows up to ten and counts the rest. With no items it gives
/// "none".
pub fn listed(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(10).map(|item| item.to_string()).collect();
    if shown.is_empty() {
        return "none".into();
    }
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Looks a word up among `choices`, ignoring letter case, spaces, `_` and `-`. So `IGNORE_JOBS` matches
/// `IgnoreJobs`.
pub fn keyword<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let word = text.replace([' ', '_', '-'], "");
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word));
    found.map(|&(_, value)| value).ok_or_else(|| {
        format!("{} is not one of {}", quoted(text), listed(choices.iter().map(|(name, _)| name)))
    })
}

/// Whether the text starts with a letter or a digit, and has only letters, digits and the characters of
/// `others`.
pub fn is_word(text: &str, others: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

/// Spells a name as Kubernetes requires: Slurm's `Lab_1` becomes `lab-1`.
pub fn as_object_name(text: &str) -> String {
    text.trim().to_ascii_lowercase().replace('_', "-")
}

/// Turns any text into the name of a namespace: `Ana O'Neil` becomes `ana-o-neil`. The name is empty if the text has
/// no letter or digit.
pub fn slug(text: &str) -> String {
    let name: String =
        text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' }).collect();
    let name = name.trim_start_matches('-');
    name[..name.len().min(63)].trim_end_matches('-').into()
}

/// A file's text, without any byte order mark.
pub fn text_of_file(bytes: &[u8]) -> Result<&str, std::str::Utf8Error> {
    str::from_utf8(bytes).map(|text| text.trim_start_matches('\u{feff}'))
}

/// Like [`as_object_name`], but refuses text that cannot be the name of a namespace.
pub fn namespace_name(text: &str) -> Parsed<Name> {
    let name = as_object_name(text);
    if name.len() <= 63 && is_word(&name, "-") {
        Ok(name.into())
    } else {
        Err(format!("{} is not the name of a namespace; give each name an entry of its own", quoted(text)))
    }
}

/// Whether two names differ only in letter case, or in `_` for `-`.
pub fn is_same_name(a: &str, b: &str) -> bool {
    let plain = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    a.bytes().map(plain).eq(b.bytes().map(plain))
}

/// Whether a Kubernetes object could have this name. Such a name is safe to put in a URL.
pub fn is_object_name(text: &str) -> bool {
    text.len() <= 253 && is_word(text, "-.")
}

/// A hash for comparing values. It is not cryptographic, and it may change between releases, so do not store
/// it.
pub fn digest(value: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// The text before the first `separator`, and the text after it if there is a separator.
fn split_optional(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((before, after)) => (before, Some(after)),
        None => (text, None),
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keywords_ignore_case_and_separators() {
        let choices = [("IgnoreJobs", 1), ("Flex", 2)];
        assert_eq!(keyword(" IGNORE_JOBS ", &choices), Ok(1));
        assert_eq!(keyword("flexi", &choices).unwrap_err(), "\"flexi\" is not one of IgnoreJobs, Flex");
    }
}
