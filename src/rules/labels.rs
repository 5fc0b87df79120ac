//! Labels, and the selectors that match them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::selector::{Requirement, Selector};
use crate::grammar::{At, Invalid, Name, Parsed, keyword, quoted};

/// In one string, as they would otherwise be the largest part of a pod's record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels {
    text: Arc<str>,
    /// For each label in order of key, where its key starts, where its value starts and where that ends.
    places: Arc<[[u32; 3]]>,
}

impl Labels {
    pub fn new(labels: Option<&BTreeMap<String, String>>) -> Self {
        let mut text = String::new();
        let place = |(key, value): (&String, &String)| {
            ["", key, value].map(|part| {
                text.push_str(part);
                text.len() as u32
            })
        };
        let places = labels.into_iter().flatten().map(place).collect();
        Self { text: text.into(), places }
    }

    fn at(&self, place: &[u32; 3]) -> (&str, &str) {
        let [key, value, end] = place.map(|offset| offset as usize);
        (&self.text[key..value], &self.text[value..end])
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.places.binary_search_by(|place| self.at(place).0.cmp(key)).ok()?;
        Some(self.at(&self.places[found]).1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.places.iter().map(|place| self.at(place))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

/// The first four are a label selector's; node affinity has all six.
const OPERATORS: [(&str, Operator); 6] = [
    ("In", Operator::In),
    ("NotIn", Operator::NotIn),
    ("Exists", Operator::Exists),
    ("DoesNotExist", Operator::DoesNotExist),
    ("Gt", Operator::Gt),
    ("Lt", Operator::Lt),
];

#[derive(Clone, Debug, PartialEq, Eq)]
struct Test {
    key: Name,
    operator: Operator,
    values: Vec<Name>,
}

impl Test {
    fn parse(requirement: &Requirement, operators: &[(&str, Operator)]) -> Parsed<Self> {
        let operator = keyword(&requirement.operator, operators)?;
        if matches!(operator, Operator::Exists | Operator::DoesNotExist) != requirement.values.is_empty() {
            return Err("In and NotIn need values, and Exists and DoesNotExist take none".into());
        }
        let mut values: Vec<Name> = requirement.values.iter().map(|value| value.trim().into()).collect();
        values.sort();
        Ok(Self { key: requirement.key.trim().into(), operator, values })
    }

    fn passes(&self, value: Option<&str>) -> bool {
        let listed = || {
            value.is_some_and(|value| {
                self.values.binary_search_by(|listed| listed.as_str().cmp(value)).is_ok()
            })
        };
        let numbers = || value?.parse::<i64>().ok().zip(self.values.first()?.parse::<i64>().ok());
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
    }
}

/// Tests that must all pass. The default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Matcher(Vec<Test>);

impl Matcher {
    pub fn parse(selector: Option<&Selector>, field: &str) -> Result<Self, Invalid> {
        let Some(selector) = selector else { return Ok(Self::default()) };
        let mut matcher = Self::equal_to(&selector.match_labels);
        for (index, requirement) in selector.match_expressions.iter().enumerate() {
            let test = Test::parse(requirement, &OPERATORS[..4]);
            matcher.0.push(test.at(format_args!("{field}.matchExpressions[{index}]"))?);
        }
        // A selector that no label could ever match is a typing error.
        let is_label = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        let odd = matcher
            .0
            .iter()
            .flat_map(|test| test.values.iter().chain([&test.key]))
            .find(|text| !is_label(text));
        match odd {
            Some(text) => Err(Invalid::new(field, format!("{} cannot be part of a label", quoted(text)))),
            None => Ok(matcher),
        }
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

    /// `key is a|b,key not *`, for the chart's fence.
    pub fn to_terms(&self) -> String {
        let term = |test: &Test| {
            let sense = if matches!(test.operator, Operator::In | Operator::Exists) { "is" } else { "not" };
            format!(
                "{} {sense} {}",
                test.key,
                if test.values.is_empty() { "*".into() } else { test.values.join("|") }
            )
        };
        self.0.iter().map(term).collect::<Vec<_>>().join(",")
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
