//! The lists of names and amounts in our annotations, such as `tmpx=190,gpu:a100`.

use crate::model::tres_list::TresList;
use crate::parse::tres::Tres;

/// Reads one of our own lists, `a=1,b`, where a missing amount is 0.
pub fn pairs(list: Option<&str>) -> impl Iterator<Item = (&str, i64)> {
    let entries = list.unwrap_or_default().split(',').filter(|entry| !entry.is_empty());
    entries.map(|entry| match entry.split_once('=') {
        Some((name, amount)) => (name, amount.parse().unwrap_or(0).max(0)),
        None => (entry, 0),
    })
}

/// Writes a list that [`pairs`] can read.
pub fn show_pairs(list: impl Iterator<Item = (impl std::fmt::Display, i64)>) -> String {
    let entries: Vec<_> = list
        .map(|(name, amount)| if amount == 0 { name.to_string() } else { format!("{name}={amount}") })
        .collect();
    entries.join(",")
}

/// Like [`pairs`], for a list of TRES. An entry whose name is no TRES is left out.
pub fn tres_pairs(list: Option<&str>) -> TresList {
    pairs(list).filter_map(|(name, amount)| Some((Tres::parse(name).ok()?, amount))).collect()
}
