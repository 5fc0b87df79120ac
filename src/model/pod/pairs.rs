//! The lists of names and amounts in our annotations, such as `tmpx=190,gpu:a100`.

use crate::model::tres_list::TresList;
use crate::parse::tres::Tres;

/// Reads one of our own lists, `a=1,b`, where a missing amount is 0.
pub fn pairs(list: Option<&str>) -> impl Iterator<Item = (&str, i64)> {
    let entries = list.into_iter().flat_map(|list| list.split(',')).filter(|entry| !entry.is_empty());
    entries.map(|entry| {
        entry.split_once('=').map_or((entry, 0), |(name, amount)| (name, amount.parse().unwrap_or(0).max(0)))
    })
}

pub fn show_pairs(list: impl Iterator<Item = (impl std::fmt::Display, i64)>) -> String {
    list.map(|(name, amount)| if amount == 0 { name.to_string() } else { format!("{name}={amount}") })
        .collect::<Vec<_>>()
        .join(",")
}

pub fn tres_pairs(list: Option<&str>) -> TresList {
    pairs(list).filter_map(|(name, amount)| Some((Tres::parse(name).ok()?, amount))).collect()
}
