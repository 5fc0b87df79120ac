//! A GresPolicy: which pods it selects, and what it asks of them.

use std::collections::BTreeSet;

use kube::ResourceExt;

use super::access::namespace_name;
use super::demand::{TresList, parse_tres};
use super::labels::{Labels, Matcher};
use crate::api::GresPolicy;
use crate::grammar::time::Time;
use crate::grammar::{At, Invalid, Name, keyword};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BelowMinimum {
    Add,
    Deny,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub name: Name,
    pub created: Time,
    pub namespaces: Option<BTreeSet<Name>>,
    pub namespace_selector: Matcher,
    selector: Matcher,
    pub minimum: TresList,
    pub below_minimum: BelowMinimum,
}

impl Policy {
    pub fn parse(object: &GresPolicy) -> Result<Self, Invalid> {
        let pods = &object.spec.pods;
        let names = |names: &Vec<String>| {
            let names = names.iter().filter(|name| !name.trim().is_empty()).map(|name| namespace_name(name));
            names.collect::<Result<BTreeSet<_>, _>>()
        };
        let choices = [("Add", BelowMinimum::Add), ("Deny", BelowMinimum::Deny)];
        let below_minimum = pods.when_below_minimum.as_deref().map(|text| keyword(text, &choices));
        Ok(Self {
            name: object.name_any().into(),
            created: object.creation_timestamp().map_or(0, |time| time.0.as_second()),
            namespaces: pods.namespaces.as_ref().map(names).transpose().at("spec.pods.namespaces")?,
            namespace_selector: Matcher::parse(
                pods.namespace_selector.as_ref(),
                "spec.pods.namespaceSelector",
            )?,
            selector: Matcher::parse(pods.selector.as_ref(), "spec.pods.selector")?,
            minimum: parse_tres(&pods.minimum.clone().unwrap_or_default(), "spec.pods.minimum")?,
            below_minimum: below_minimum
                .transpose()
                .at("spec.pods.whenBelowMinimum")?
                .unwrap_or(BelowMinimum::Add),
        })
    }

    pub fn selects_namespace(&self, name: &str, labels: &Labels) -> bool {
        self.namespaces.as_ref().is_none_or(|names| names.contains(name))
            && self.namespace_selector.matches(labels)
    }

    pub fn selects_labels(&self, labels: &Labels) -> bool {
        self.selector.matches(labels)
    }
}
