//! `quota`: the tree of GpuQuotas, with the figures and the conditions that the operator has put in their status.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Context;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::connection::{Target, list_all};
use super::output::console::print_stderr;
use super::output::{Format, Table, number};
use crate::api::GpuQuota;
use crate::api::quota::{Amounts, READY};
use crate::model::labels::Labels;
use crate::model::teams::quota::Quota;
use crate::model::teams::stocks::Stocks;
use crate::model::teams::tree::{Quotas, Team, Tree};
use crate::parse::{Name, duration};

/// A condition that is not true.
pub struct Problem<'a> {
    pub condition: &'a str,
    pub reason: &'a str,
    pub message: &'a str,
}

/// `Ready` comes first.
pub fn problems(object: &GpuQuota) -> Vec<Problem<'_>> {
    let generation = object.metadata.generation.unwrap_or(1);
    let Some(status) = object.status.as_ref().filter(|status| status.is_for(generation)) else {
        let message = "the operator has not written a status for this spec yet; is it running?";
        return vec![Problem { condition: READY, reason: "Pending", message }];
    };
    let unmet = status.conditions.iter().filter(|condition| condition.status != "True");
    unmet
        .map(|unmet| Problem { condition: &unmet.type_, reason: &unmet.reason, message: &unmet.message })
        .collect()
}

/// A quota in its place in the tree.
struct Entry<'a> {
    object: &'a GpuQuota,
    /// `None` if the spec is invalid.
    quota: Option<&'a Quota>,
    /// The names from its top-level quota down to itself.
    path: Vec<Name>,
}

pub async fn run(target: &Target, format: Format) -> anyhow::Result<Vec<Table>> {
    let client = target.connect().await?;
    let objects = list_all::<GpuQuota>(&client).await?;
    let only = if target.all_namespaces { None } else { target.namespace.as_deref() };
    let parsed = objects.iter().filter_map(|object| Quota::parse(object).ok());
    let quotas: Quotas = parsed.map(|quota| (quota.name.clone(), Arc::new(quota))).collect();
    let tree = Tree::of(&quotas, &Stocks::default(), &labels_of(&client, only).await?);
    let mut entries: Vec<_> = objects.iter().map(|object| Entry::new(object, &tree)).collect();
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    if objects.is_empty() {
        print_stderr(
            "There is no GpuQuota, so no team is guaranteed GPUs. To write one, see kubectl explain gpuquota.spec.",
        );
    } else if let Some(namespace) = only {
        let path = path_of(&tree, tree.team_of(namespace));
        entries.retain(|entry| path.starts_with(&entry.path));
        if entries.is_empty() {
            print_stderr(&format!("Namespace {namespace} is in no GpuQuota. Leave out -n to see them all."));
        }
    }
    Ok(vec![quotas_table(&entries, format), problems_table(&entries)])
}

/// The labels of the namespace that is asked for, which may decide its quota.
async fn labels_of(client: &Client, namespace: Option<&str>) -> anyhow::Result<HashMap<Name, Labels>> {
    let Some(name) = namespace else { return Ok(HashMap::new()) };
    let found = Api::<Namespace>::all(client.clone()).get(name).await.context("cannot read the namespace")?;
    Ok(HashMap::from([(name.into(), Labels::new(Some(found.labels())))]))
}

fn path_of(tree: &Tree, team: &Team) -> Vec<Name> {
    let mut names: Vec<_> = team.path.iter().rev().filter_map(|&id| tree.teams[id].name()).cloned().collect();
    // The team for a parent's own namespaces has the parent's name.
    names.dedup();
    names
}

impl<'a> Entry<'a> {
    fn new(object: &'a GpuQuota, tree: &'a Tree) -> Self {
        let name = Name::from(object.name_any());
        match tree.by_quota.get(&name).map(|&id| &tree.teams[id]) {
            Some(team) => Self { object, quota: team.quota.as_deref(), path: path_of(tree, team) },
            None => Self { object, quota: None, path: vec![name] },
        }
    }

    /// One row for each type, or one without figures if there is no type.
    fn rows(&self, format: Format) -> Vec<Value> {
        let is_text = matches!(format, Format::Text | Format::Wide);
        let indent = if is_text { "  ".repeat(self.path.len() - 1) } else { String::new() };
        let name = indent + &self.object.name_any();
        let state = problems(self.object).first().map_or(READY, |problem| problem.reason);
        let status = self.object.status.clone().unwrap_or_default();
        let written: BTreeMap<_, _> = self
            .quota
            .iter()
            .flat_map(|quota| &quota.guarantee)
            .map(|(tres, n)| (tres.to_string(), n))
            .collect();
        let mut types: Vec<_> = status.guaranteed.keys().map(Some).collect();
        if types.is_empty() {
            types.push(None);
        }
        let row = |tres: Option<&String>| {
            let figure = |amounts: &Amounts| amounts.get(tres?).cloned().map(number);
            json!([
                name,
                self.object.spec.parent,
                tres,
                tres.and_then(|tres| written.get(tres)),
                figure(&status.guaranteed),
                figure(&status.used),
                figure(&status.borrowed),
                figure(&status.lent),
                figure(&status.waiting),
                self.quota.map(|quota| duration::show(quota.reclaim_within)),
                state
            ])
        };
        types.into_iter().map(row).collect()
    }
}

fn quotas_table(entries: &[Entry], format: Format) -> Table {
    let columns = vec![
        "quota",
        "+parent",
        "tres",
        "+inSpec",
        "guarantee",
        "used",
        "borrowed",
        "lent",
        "waiting",
        "+reclaimWithin",
        "state",
    ];
    Table { name: "quotas", columns, rows: entries.iter().flat_map(|entry| entry.rows(format)).collect() }
}

fn problems_table(entries: &[Entry]) -> Table {
    let mut rows = Vec::new();
    for Entry { object, .. } in entries {
        for Problem { reason, message, .. } in problems(object) {
            rows.push(json!([object.name_any(), reason, message]));
        }
    }
    Table { name: "problems", columns: vec!["quota", "problem", "detail"], rows }
}
