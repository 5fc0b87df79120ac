//! Labels, and the selectors that match them.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::selector::{Requirement, Selector};
use crate::parse::{At, Invalid, Name, Parsed, keyword, quoted};

/// An object's labels, stored as one string of `key=value` lines in order of key. As separate strings, they
/// would take most of the memory of a pod's record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Arc<str>);

impl Labels {
    pub fn new(labels: Option<&BTreeMap<String, String>>) -> Self {
        // Skip a label that would break the line format. The API server refuses such a label, but only after
        // the pod webhook has seen it.
        let mut text = String::new();
        for (key, value) in labels.into_iter().flatten() {
            if !key.contains(['=', '\n']) && !value.contains('\n') {
                text.extend([key, "=", value, "\n"]);
            }
        }
        Self(text.into())
    }

    /// Finds a label by a binary search over the lines.
    pub fn get(&self, key: &str) -> Option<&str> {
        let mut text = &*self.0;
        loop {
            let first_half = &text.as_bytes()[..text.len() / 2];
            let line_start = first_half.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            let (line, later_lines) = text[line_start..].split_once('\n')?;
            let (name, value) = line.split_once('=')?;
            text = match name.cmp(key) {
                Ordering::Equal => return Some(value),
                Ordering::Less => later_lines,
                Ordering::Greater => &text[..line_start],
            };
        }
    }

    /// These labels, plus each label of `others` that is missing here and whose key passes `is_wanted`.
    pub fn with(&self, others: &Self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let wanted = others.iter().filter(|(key, _)| is_wanted(key));
        let merged = wanted.chain(self.iter()).map(|(key, value)| (key.into(), value.into())).collect();
        Self::new(Some(&merged))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.split_once('='))
    }
}

fn check_characters(text: &str, punctuation: &str) -> Parsed<()> {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c)) {
        Ok(())
    } else {
        Err(format!("{} cannot be part of a label", quoted(text)))
    }
}

/// Refuses a label that the API server would refuse, on a node or in a pod's affinity.
pub fn check_label(key: &str, value: &str) -> Parsed<()> {
    let mut name = key;
    if let Some((domain, after_slash)) = key.split_once('/') {
        check_part(domain, "-.", 253)?;
        name = after_slash;
    }
    check_part(name, "-_.", 63)?;
    if !value.is_empty() {
        check_part(value, "-_.", 63)?;
    }
    Ok(())
}

/// Checks a label's domain, name or value.
fn check_part(text: &str, punctuation: &str, longest: usize) -> Parsed<()> {
    check_characters(text, punctuation)?;
    let may_be_at_end = |c: char| c.is_ascii_alphanumeric();
    if text.len() > longest || !text.starts_with(may_be_at_end) || !text.ends_with(may_be_at_end) {
        return Err(format!(
            "{} cannot be part of a label, which has 1 to {longest} characters and a letter or digit at each end",
            quoted(text)
        ));
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

/// A label selector may use the first four of these operators. Node affinity may use all six.
const OPERATORS: [(&str, Operator); 6] = [
    ("In", Operator::In),
    ("NotIn", Operator::NotIn),
    ("Exists", Operator::Exists),
    ("DoesNotExist", Operator::DoesNotExist),
    ("Gt", Operator::Gt),
    ("Lt", Operator::Lt),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Test {
    key: Name,
    operator: Operator,
    /// Sorted.
    values: Vec<Name>,
}

impl Test {
    fn parse(requirement: &Requirement, operators: &[(&str, Operator)]) -> Parsed<Self> {
        let operator = keyword(&requirement.operator, operators)?;
        let takes_no_values = matches!(operator, Operator::Exists | Operator::DoesNotExist);
        if takes_no_values != requirement.values.is_empty() {
            return Err("In and NotIn need values, and Exists and DoesNotExist take none".into());
        }
        let mut values: Vec<Name> = requirement.values.iter().map(|value| value.trim().into()).collect();
        values.sort();
        Ok(Self { key: requirement.key.trim().into(), operator, values })
    }

    fn to_term(&self) -> String {
        let verb = if matches!(self.operator, Operator::In | Operator::Exists) { "is" } else { "not" };
        let values = if self.values.is_empty() { "*".into() } else { self.values.join("|") };
        format!("{} {verb} {values}", self.key)
    }

    /// `value` is `None` if the object lacks the label.
    fn passes(&self, value: Option<&str>) -> bool {
        let is_listed = || {
            value.is_some_and(|value| {
                self.values.binary_search_by(|listed| listed.as_str().cmp(value)).is_ok()
            })
        };
        let compared_to_bound = || {
            let number: i64 = value?.parse().ok()?;
            let bound: i64 = self.values.first()?.parse().ok()?;
            Some(number.cmp(&bound))
        };
        match self.operator {
            Operator::In => is_listed(),
            Operator::NotIn => !is_listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => compared_to_bound() == Some(Ordering::Greater),
            Operator::Lt => compared_to_bound() == Some(Ordering::Less),
        }
    }
}

/// A list of tests on labels, all of which must pass. The default has no tests, so it matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LabelSelector(Vec<Test>);

impl LabelSelector {
    pub fn parse(selector: Option<&Selector>, field: &str) -> Result<Self, Invalid> {
        let Some(selector) = selector else { return Ok(Self::default()) };
        let mut label_selector = Self::equal_to(&selector.match_labels);
        for (index, requirement) in selector.match_expressions.iter().enumerate() {
            let test = Test::parse(requirement, &OPERATORS[..4]);
            label_selector.0.push(test.at(format_args!("{field}.matchExpressions[{index}]"))?);
        }
        // A selector that no label could ever match is a typing error.
        for text in label_selector.0.iter().flat_map(|test| test.values.iter().chain([&test.key])) {
            check_characters(text, "-_./").at(field)?;
        }
        Ok(label_selector)
    }

    pub fn equal_to(labels: &BTreeMap<String, String>) -> Self {
        let test = |(key, value): (&String, &String)| Test {
            key: key.trim().into(),
            operator: Operator::In,
            values: vec![value.trim().into()],
        };
        Self(labels.iter().map(test).collect())
    }

    /// One term of a pod's node affinity.
    pub fn affinity(requirements: &[Requirement]) -> Parsed<Self> {
        requirements
            .iter()
            .map(|requirement| Test::parse(requirement, &OPERATORS))
            .collect::<Parsed<_>>()
            .map(Self)
    }

    /// Writes the selector in the form that the chart's fail-closed policy reads: `key is a|b,key not *`.
    pub fn to_terms(&self) -> String {
        let terms: Vec<_> = self.0.iter().map(Test::to_term).collect();
        terms.join(",")
    }

    /// The labels that must have one of a list of values, each with that list.
    pub fn listed_values(&self) -> impl Iterator<Item = (&str, &[Name])> {
        let listing = self.0.iter().filter(|test| test.operator == Operator::In);
        listing.map(|test| (test.key.as_str(), &test.values[..]))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.matches_with(|key| labels.get(key))
    }

    pub fn matches_with<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|test| test.passes(value_of(&test.key)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn labels_answer_as_a_map_does(map in prop::collection::btree_map("[ab./é]{0,3}", "[a=é]{0,9}", 0..30)) {
            let labels = Labels::new(Some(&map));
            for key in map.keys().map(String::as_str).chain(["", "a", "ab", "z"]) {
                prop_assert_eq!(labels.get(key), map.get(key).map(String::as_str));
            }
        }
    }
}
