//! Expands a list of switches, such as `IB_leaf[1-4],Core`.
//!
//! It is a hostlist, except that a switch's name keeps its letter case and may have any character.

use crate::parse::hostlist::{self, MAX_NAMES};
use crate::parse::{Parsed, quoted};
use crate::plugin::import::nodes::sets::patterns;

/// Slurm allows only 64 bytes.
const MAX_NAME_BYTES: usize = 256;

pub fn expand(list: &str) -> Parsed<Vec<String>> {
    let mut names = Vec::new();
    for pattern in patterns(list) {
        names.extend(expand_pattern(pattern, MAX_NAMES - names.len())?);
    }
    Ok(names)
}

/// Expands one pattern to at most `room` names.
fn expand_pattern(pattern: &str, room: usize) -> Parsed<Vec<String>> {
    let mut names = vec![String::new()];
    // Each piece is plain text, which one pair of brackets may follow.
    for piece in pattern.split_inclusive(']') {
        let (text, brackets) = piece.split_at(piece.find('[').unwrap_or(piece.len()));
        let numbers = if brackets.is_empty() { vec!["".into()] } else { hostlist::expand(brackets)? };
        if names.len().saturating_mul(numbers.len()) > room {
            return Err(format!("it names more than {MAX_NAMES} switches"));
        }
        if names[0].len() + text.len() > MAX_NAME_BYTES {
            return Err(format!("{} is too long for the name of a switch", quoted(pattern)));
        }
        let mut longer = Vec::new();
        for start in &names {
            longer.extend(numbers.iter().map(|number| format!("{start}{text}{number}")));
        }
        names = longer;
    }
    Ok(names)
}
