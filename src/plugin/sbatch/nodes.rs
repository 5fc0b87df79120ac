//! Turns `--constraint`, `--nodelist` and `--exclude` into node affinity.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::options::Options;
use super::shape::hosts;
use crate::api::keys;
use crate::model::cluster::Cluster;
use crate::model::gpu::labels::product_keys;
use crate::model::node::Node;
use crate::parse::{Parsed, is_same_name, quoted};
use crate::plugin::slurm_names::label_word;

/// The most terms that the affinity may have, and requirements in all of them.
const MAX_REQUIREMENTS: usize = 1000;
const MAX_DEPTH: usize = 8;

/// A node must meet all requirements of one term. A requirement is on a label, or with the key `metadata.name` on the name.
type Terms = Vec<Vec<Value>>;

fn named(operator: &str, name: &str) -> Value {
    json!({"key": "metadata.name", "operator": operator, "values": [name]})
}

fn both(first: &Terms, second: &Terms) -> Parsed<Terms> {
    let size = |terms: &Terms| terms.iter().map(Vec::len).sum::<usize>();
    if size(first) * second.len() + size(second) * first.len() > MAX_REQUIREMENTS {
        return Err(format!(
            "the choice of nodes needs more than {MAX_REQUIREMENTS} requirements; label the nodes with a feature"
        ));
    }
    Ok(first.iter().flat_map(|one| second.iter().map(move |other| [&one[..], other].concat())).collect())
}

/// The pod's `nodeSelectorTerms`. Without the `cluster`, every feature is taken to be a label.
pub fn terms(options: &Options, cluster: Option<&Cluster>) -> anyhow::Result<Option<Value>> {
    let parts = [
        options.parse("constraint", |text| {
            let mut expression = Expression { rest: text, cluster, depth: 0 };
            let terms = expression.any()?;
            if expression.rest.is_empty() {
                Ok(terms)
            } else {
                Err(format!("cannot read {}", quoted(expression.rest)))
            }
        })?,
        options.parse("nodelist", |text| {
            Ok(hosts(text)?.iter().map(|name| vec![named("In", name)]).collect())
        })?,
        options.parse("exclude", |text| {
            Ok(vec![hosts(text)?.iter().map(|name| named("NotIn", name)).collect()])
        })?,
    ];
    if parts.iter().all(Option::is_none) {
        return Ok(None);
    }
    let terms = parts
        .iter()
        .flatten()
        .try_fold(vec![Vec::new()], |all, part| both(&all, part))
        .map_err(anyhow::Error::msg)?;
    let term = |requirements: Vec<Value>| {
        let (fields, labels): (Vec<_>, Vec<_>) =
            requirements.into_iter().partition(|requirement| requirement["key"] == "metadata.name");
        json!({"matchExpressions": labels, "matchFields": fields})
    };
    Ok(Some(terms.into_iter().map(term).collect()))
}

/// What is left to read of a constraint such as `(a100|h100)&ib`.
struct Expression<'a> {
    rest: &'a str,
    cluster: Option<&'a Cluster>,
    depth: usize,
}

impl Expression<'_> {
    fn skip(&mut self, signs: &[char]) -> Option<char> {
        let sign = self.rest.trim_start().chars().next().filter(|first| signs.contains(first))?;
        self.rest = self.rest.trim_start()[1..].trim_start();
        Some(sign)
    }

    /// As in Slurm, `&` and `|` are applied from left to right.
    fn any(&mut self) -> Parsed<Terms> {
        let mut terms = self.one()?;
        while let Some(sign) = self.skip(&['&', ',', '|']) {
            let next = self.one()?;
            terms = if sign == '|' {
                both(&[terms, next].concat(), &vec![Vec::new()])?
            } else {
                both(&terms, &next)?
            };
        }
        Ok(terms)
    }

    fn one(&mut self) -> Parsed<Terms> {
        if self.rest.contains(['[', '*']) {
            return Err(
                "counts and [...] cannot be honoured, as all of a job's pods have the same constraint".into(),
            );
        }
        if self.depth < MAX_DEPTH && self.skip(&['(']).is_some() {
            self.depth += 1;
            let terms = self.any()?;
            self.depth -= 1;
            return self.skip(&[')']).map(|_| terms).ok_or("a ( is never closed".into());
        }
        let (feature, rest) =
            self.rest.split_at(self.rest.find(['&', ',', '|', '(', ')']).unwrap_or(self.rest.len()));
        if label_word(feature.trim()).is_empty() || feature.trim().starts_with('!') {
            return Err(format!("there is no feature at {}", quoted(self.rest)));
        }
        self.rest = rest;
        feature_terms(&label_word(feature.trim()), self.cluster)
    }
}

/// A feature is a label, in any spelling, or a type of GPU.
fn feature_terms(feature: &str, cluster: Option<&Cluster>) -> Parsed<Terms> {
    let labelled = |key: &str| {
        vec![
            json!({"key": key, "operator": "Exists"}),
            json!({"key": key, "operator": "NotIn", "values": ["false"]}),
        ]
    };
    let Some(cluster) = cluster else { return Ok(vec![labelled(&format!("{}{feature}", keys::FEATURE))]) };
    let term_for = |node: &Node| {
        let is_it = |&(key, value): &(&str, &str)| {
            key.strip_prefix(keys::FEATURE).is_some_and(|name| is_same_name(name, feature))
                && value != "false"
        };
        let by_product = || {
            product_keys().find_map(|key| {
                Some(vec![json!({"key": key, "operator": "In", "values": [node.labels.get(key)?]})])
            })
        };
        node.labels
            .iter()
            .find(is_it)
            .map(|(key, _)| labelled(key))
            .or_else(by_product)
            .unwrap_or_else(|| vec![named("In", &node.name)])
    };
    let nodes = cluster
        .nodes_and_templates()
        .map(|node_info| &node_info.node)
        .filter(|node| node.has_feature(feature));
    let mut seen = BTreeSet::new();
    let terms: Terms =
        nodes.map(|node| term_for(node)).filter(|term| seen.insert(json!(term).to_string())).collect();
    if terms.is_empty() {
        return Err(format!("no node has the label {}{feature}, or a GPU of that type", keys::FEATURE));
    }
    Ok(terms)
}
