//! One `Key=value` of Slurm's, with the place where it was given.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::anyhow;

use crate::parse::{Name, Parsed, printable};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: Name,
    pub line: usize,
}

impl Place {
    pub fn error(&self, cause: impl fmt::Display) -> anyhow::Error {
        anyhow!(printable(&format!("{}:{}: {cause}", self.file, self.line)))
    }
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub key: Name,
    /// Each entry of a list such as `GrpTRES` is a setting of its own, since sacctmgr changes them one by one.
    pub tres: Name,
    pub value: Name,
    pub place: Place,
}

impl Setting {
    pub fn new(key: &str, value: &str, place: &Place) -> Self {
        Self { key: key.into(), tres: Name::default(), value: value.trim().into(), place: place.clone() }
    }

    /// Parses the value. An error names the place and the key.
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Parsed<T>) -> anyhow::Result<T> {
        parse(&self.value).map_err(|cause| self.place.error(format_args!("{}: {cause}", self.key)))
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }

    /// Whether this is the value, in any letter case.
    pub fn is(&self, value: &str) -> bool {
        self.value.eq_ignore_ascii_case(value)
    }

    pub fn is_yes(&self) -> bool {
        ["yes", "true", "1", "up"].iter().any(|word| self.is(word))
    }

    pub fn is_unlimited(&self) -> bool {
        self.is("UNLIMITED") || self.is("INFINITE")
    }

    pub fn items(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim).filter(|item| !item.is_empty())
    }

    pub fn has_item(&self, item: &str) -> bool {
        self.items().any(|listed| listed.eq_ignore_ascii_case(item))
    }
}

/// By key in lower case, and by TRES. A later setting replaces an earlier one.
#[derive(Clone, Debug, Default)]
pub struct Settings(BTreeMap<(Name, Name), Setting>);

impl Settings {
    fn id(key: &str, tres: &str) -> (Name, Name) {
        (key.to_ascii_lowercase().into(), tres.into())
    }

    pub fn set(&mut self, setting: Setting) {
        self.0.insert(Self::id(&setting.key, &setting.tres), setting);
    }

    pub fn clear(&mut self, key: &str, tres: &str) {
        self.0.remove(&Self::id(key, tres));
    }

    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.0.get(&Self::id(key, ""))
    }

    pub fn take(&mut self, key: &str) -> Option<Setting> {
        self.0.remove(&Self::id(key, ""))
    }

    pub fn take_where(&mut self, matches: impl Fn(&Setting) -> bool) -> Vec<Setting> {
        self.0.extract_if(.., |_, setting| matches(setting)).map(|(_, setting)| setting).collect()
    }

    pub fn values(&self) -> impl Iterator<Item = &Setting> {
        self.0.values()
    }

    pub fn into_values(self) -> impl Iterator<Item = Setting> {
        self.0.into_values()
    }
}

impl Extend<Setting> for Settings {
    fn extend<I: IntoIterator<Item = Setting>>(&mut self, settings: I) {
        for setting in settings {
            self.set(setting);
        }
    }
}

/// A name as sacctmgr stores it.
pub fn lower(text: &str) -> Name {
    text.trim().to_lowercase().into()
}

pub fn starts_with_ignoring_case(text: &str, prefix: &str) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}
