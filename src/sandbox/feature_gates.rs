//! Kubernetes' feature gates, as its programs take them.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::parse::{keyword, quoted};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FeatureGates(BTreeMap<String, bool>);

impl FromStr for FeatureGates {
    type Err = String;

    /// Reads a list such as `DRAExtendedResource=true,DRADeviceTaints=false`.
    fn from_str(list: &str) -> Result<Self, String> {
        let mut gates = BTreeMap::new();
        for entry in list.split(',').filter(|entry| !entry.trim().is_empty()) {
            let Some((name, value)) = entry.split_once('=').filter(|(name, _)| is_gate_name(name.trim()))
            else {
                return Err(format!("{} is not NAME=true or NAME=false", quoted(entry)));
            };
            let is_on = keyword(value, &[("true", true), ("false", false)])?;
            gates.insert(name.trim().to_owned(), is_on);
        }
        Ok(Self(gates))
    }
}

fn is_gate_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric())
}

impl FeatureGates {
    /// Each gate as `NAME=true` or `NAME=false`, after a prefix.
    fn with_prefix<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = String> {
        self.0.iter().map(move |(name, is_on)| format!("{prefix}{name}={is_on}"))
    }

    pub(super) fn flags(&self) -> Vec<String> {
        self.with_prefix("--feature-gates=").collect()
    }

    pub(super) fn chart_values(&self) -> Vec<String> {
        self.with_prefix("scheduler.featureGates.").collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_as_people_type_it_or_refused_by_entry() {
        let gates: FeatureGates = " B = False ,A=true,".parse().unwrap();
        assert_eq!(gates.flags(), ["--feature-gates=A=true", "--feature-gates=B=false"]);
        for (list, cause) in
            [("A", "\"A\" is not NAME=true"), ("A=true,a.b=true", "a.b"), ("A=maybe", "maybe")]
        {
            assert!(list.parse::<FeatureGates>().unwrap_err().contains(cause), "{list}");
        }
    }
}
