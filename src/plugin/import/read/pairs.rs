//! Parses the `Key=value` pairs of slurm.conf, gres.conf and scontrol's output.

use crate::parse::{is_word, quoted};
use crate::plugin::import::setting::{Place, Setting};

/// Each older or shorter name of a key, and the key.
const ALIASES: [(&str, &str); 4] =
    [("Feature", "Features"), ("Shared", "OverSubscribe"), ("Procs", "CPUs"), ("Files", "File")];

/// The text before the first `#` that has no backslash before it.
pub fn without_comment(text: &str) -> &str {
    let start = text.match_indices('#').find(|&(at, _)| !text[..at].ends_with('\\'));
    start.map_or(text, |(at, _)| &text[..at])
}

/// There may be spaces around `=`, and quotes around a value.
pub fn parse_pairs(text: &str, place: &Place) -> anyhow::Result<Vec<Setting>> {
    let mut settings = Vec::new();
    let mut unread = text.trim();
    while !unread.is_empty() {
        let (key, after_equals) = split_key(unread, place)?;
        let (value, after_value) = split_value(key, after_equals, place)?;
        let key =
            ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(key)).map_or(key, |(_, key)| key);
        settings.push(Setting::new(key, &value.replace("\\#", "#"), place));
        unread = after_value.trim_start();
    }
    Ok(settings)
}

/// The first key, and the text after its `=`.
fn split_key<'a>(text: &'a str, place: &Place) -> anyhow::Result<(&'a str, &'a str)> {
    if let Some((key, after_equals)) = text.split_once('=') {
        let key = key.trim_end();
        if is_word(key, "_.") && key.len() <= 64 {
            return Ok((key, after_equals));
        }
    }
    let word = text.split([' ', '\t', '=']).next().unwrap_or_default();
    Err(place.error(format_args!(
        "{} is not Key=value, and the line is in none of the other formats",
        quoted(word)
    )))
}

/// The key's value, and the text after that.
fn split_value<'a>(key: &str, after_equals: &'a str, place: &Place) -> anyhow::Result<(&'a str, &'a str)> {
    let text = after_equals.trim_start();
    if let Some(quote @ ('"' | '\'')) = text.chars().next() {
        return text[1..]
            .split_once(quote)
            .ok_or_else(|| place.error(format_args!("{key}: a quote is never closed")));
    }
    let (word, after_word) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    // In `Gres= Weight=2` the value is empty, but in `TRESBillingWeights= CPU=1` it is `CPU=1`.
    let is_next_pair =
        after_equals.starts_with(char::is_whitespace) && word.contains('=') && !takes_pairs(key);
    Ok(if is_next_pair { ("", text) } else { (word, after_word) })
}

fn takes_pairs(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["weights", "parameters", "params", "tres"].iter().any(|suffix| key.ends_with(suffix))
}
