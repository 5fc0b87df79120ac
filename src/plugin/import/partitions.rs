//! Carries over partitions. Each becomes a policy that pods opt in to.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::accounting::{Accounting, Reset};
use super::accounts::{Tree, select_all_but};
use super::limits::{Field, Limit, Limits, Scope, parse_time_limit, scalar};
use super::manifests::Manifests;
use super::nodes::groups::hostlist_of;
use super::nodes::sets::NodeSets;
use super::notes::Notes;
use super::setting::{Place, Setting, Settings, lower};
use super::site::{Entity, ROOT, Site};
use crate::parse::time::{NEVER, Seconds};
use crate::parse::tres::PODS;
use crate::parse::{Name, duration, quantity, quoted};

/// Settings of the whole cluster that a partition has unless it sets its own.
const INHERITED: [&str; 3] = ["DefCpuPerGPU", "DefMemPerGPU", "MaxMemPerNode"];

/// The partitions whose `QOS=` names one QOS.
pub struct PartitionsWithQos {
    /// The first line that names the QOS.
    pub place: Place,
    pub policies: Vec<Name>,
}

pub type PartitionsByQos = BTreeMap<Name, PartitionsWithQos>;

/// A partition whose policy is yet to be written.
pub struct Partition {
    /// Its place in [`Site::partitions`], which has the settings that no step has taken.
    pub index: usize,
    /// The name of its policy.
    pub name: Name,
    pub place: Place,
    /// With no names, it has all nodes of the cluster.
    pub nodes: BTreeSet<Name>,
    /// The namespaces of its `AllowAccounts`, unless that allows all.
    pub allowed: Option<BTreeSet<Name>>,
    /// The namespaces of its `DenyAccounts`, which Slurm ignores beside `AllowAccounts`.
    pub denied: BTreeSet<Name>,
    /// Its `QOS=`, in lower case.
    pub qos: Option<Setting>,
    /// Whether its `State` is `UP`. It may be closed all the same, by `RootOnly`.
    pub is_up: bool,
    pub spec: Value,
}

impl Partition {
    pub fn is_default(&self) -> bool {
        self.spec["pods"]["default"] == true
    }

    pub fn is_closed(&self) -> bool {
        self.spec["pods"]["limits"]["grpTres"][PODS] == 0
    }

    /// Whether `AllowAccounts` and `DenyAccounts` let the namespace in.
    pub fn admits(&self, namespace: &Name) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed.contains(namespace))
            && !self.denied.contains(namespace)
    }

    pub fn shares_nodes_with(&self, other: &Self) -> bool {
        self.nodes.is_empty() || other.nodes.is_empty() || !self.nodes.is_disjoint(&other.nodes)
    }
}

pub fn read(
    site: &mut Site,
    tree: &Tree,
    accounting: &Accounting,
    out: &mut Manifests,
) -> anyhow::Result<Vec<Partition>> {
    let node_sets = NodeSets::of(site, &mut out.notes)?;
    inherit_from_cluster(site);
    keep_last_default(&mut site.partitions);
    let gives_whole_nodes = site.global.take("SelectType").is_some_and(|given| given.is("select/linear"));
    let mut partitions = Vec::new();
    for (index, Entity { name, place, settings }) in site.partitions.iter_mut().enumerate() {
        let name = out.kubernetes_name(name, place)?;
        if !out.take_policy_name(&name) {
            return Err(place.error(format_args!("an earlier partition is named {name} too")));
        }
        let given = settings.take("Nodes").unwrap_or(Setting::new("Nodes", "", place));
        let nodes = node_sets.nodes_of_partition(&given, place, &site.name_count, &mut out.notes)?;
        if nodes.is_empty() && !given.is("ALL") {
            out.notes.left_out(place, format_args!("partition {name}: it has no nodes"));
            *settings = Settings::default();
            continue;
        }
        let allowed = allowed_accounts(settings).map(|given| namespaces_of(given, tree, out)).transpose()?;
        let denied = settings.get("DenyAccounts").filter(|given| lists_names(given) && allowed.is_none());
        let denied = denied.map(|given| namespaces_of(given, tree, out)).transpose()?;
        let mut pods = take_access(settings, allowed.as_ref(), denied.as_ref(), tree, &mut out.notes);
        let denied = denied.unwrap_or_default();
        let asks_for_whole_nodes = take_exclusive(settings);
        if asks_for_whole_nodes || gives_whole_nodes {
            pods["exclusive"] = true.into();
        }
        let is_up = settings.get("State").is_none_or(|state| state.is("UP"));
        take_rules_for_pods(settings, accounting, &mut pods, &mut out.notes)?;
        let qos = settings.take("QOS").filter(|qos| !qos.value.is_empty() && !qos.is("N/A"));
        let qos = qos.map(|qos| Setting { value: lower(&qos.value), ..qos });
        let spec = json!({"nodes": take_rules_for_nodes(settings, &nodes), "pods": pods});
        partitions.push(Partition {
            index,
            name,
            place: place.clone(),
            nodes,
            allowed,
            denied,
            qos,
            is_up,
            spec,
        });
    }
    Ok(partitions)
}

pub fn by_qos(partitions: &[Partition]) -> PartitionsByQos {
    let mut by_qos = PartitionsByQos::new();
    for partition in partitions {
        let Some(qos) = &partition.qos else { continue };
        let first_use = PartitionsWithQos { place: qos.place.clone(), policies: Vec::new() };
        by_qos.entry(qos.value.clone()).or_insert(first_use).policies.push(partition.name.clone());
    }
    by_qos
}

pub fn write(partitions: &[Partition], out: &mut Manifests) -> anyhow::Result<()> {
    for Partition { name, spec, place, .. } in partitions {
        out.add_policy(name, spec.clone(), place)?;
    }
    Ok(())
}

/// Moves the [`INHERITED`] settings into the partitions. With no partitions they stay, so that they get a note.
fn inherit_from_cluster(site: &mut Site) {
    if site.partitions.is_empty() {
        return;
    }
    for setting in site.global.take_where(|setting| INHERITED.iter().any(|key| setting.has_key(key))) {
        for partition in &mut site.partitions {
            if partition.settings.get(&setting.key).is_none() {
                partition.settings.set(setting.clone());
            }
        }
    }
}

/// Of several default partitions, Slurm keeps the last. Only that partition keeps its setting `Default`.
fn keep_last_default(partitions: &mut [Entity]) {
    let last = partitions
        .iter()
        .rposition(|partition| partition.settings.get("Default").is_some_and(Setting::is_yes));
    for (index, partition) in partitions.iter_mut().enumerate() {
        if Some(index) != last {
            partition.settings.take("Default");
        }
    }
}

/// A partition's `nodes`. With no names, it has all nodes of the cluster.
fn take_rules_for_nodes(settings: &mut Settings, names: &BTreeSet<Name>) -> Value {
    let mut nodes = json!({});
    if !names.is_empty() {
        nodes["names"] = hostlist_of(names).into();
    }
    if settings.take("LLN").is_some_and(|given| given.is_yes()) {
        nodes["spread"] = true.into();
    }
    nodes
}

/// Whether a setting such as `AllowAccounts` has a list of names, and so does not stand for all.
pub fn lists_names(given: &Setting) -> bool {
    !given.is("ALL") && !given.value.is_empty()
}

/// The partition's `AllowAccounts`, unless that allows all.
fn allowed_accounts(settings: &Settings) -> Option<&Setting> {
    settings.get("AllowAccounts").filter(|given| lists_names(given) && !given.has_item(ROOT))
}

/// The start of a partition's `pods`: which namespaces may name the partition, and whether it is their default.
fn take_access(
    settings: &mut Settings,
    allowed: Option<&BTreeSet<Name>>,
    denied: Option<&BTreeSet<Name>>,
    tree: &Tree,
    notes: &mut Notes,
) -> Value {
    let allow_list = allowed_accounts(settings).cloned();
    settings.take("AllowAccounts");
    let deny_list = settings.take("DenyAccounts").filter(lists_names);
    // After `keep_last_default`, only the default partition still has this setting.
    let default = settings.take("Default");
    if default.is_some()
        && let Some(restriction) = allow_list.as_ref().or(deny_list.as_ref())
    {
        notes.differs(&restriction.place, "Slurm refused a job of another account that named no partition; here it runs under no partition's limits");
    }
    let mut pods = if let Some(allowed) = allowed {
        tree.select(allowed)
    } else if let Some(denied) = denied {
        if tree.has_only_root() {
            select_all_but(denied)
        } else {
            tree.select(&(&tree.all_namespaces() - denied))
        }
    } else if default.is_some() && !tree.has_only_root() {
        tree.select(&tree.all_namespaces())
    } else {
        json!({})
    };
    pods["optIn"] = true.into();
    if let Some(default) = default {
        if allowed.is_some() || !tree.has_only_root() {
            pods["default"] = true.into();
        } else {
            notes.dropped(&default, "with no accounts, it would bind every pod of the cluster; give the output of sacctmgr dump too, or add pods.namespaces and pods.default");
        }
    }
    pods
}

/// The namespaces of the listed accounts, and of the accounts below them.
fn namespaces_of(accounts: &Setting, tree: &Tree, out: &mut Manifests) -> anyhow::Result<BTreeSet<Name>> {
    let mut namespaces = BTreeSet::new();
    for account in accounts.items() {
        namespaces.extend(tree.namespaces_under(account, &accounts.place, out)?);
    }
    Ok(namespaces)
}

/// Takes out the settings that give each job whole nodes, and says whether there were any. Other ways to share nodes
/// stay, so that they get a note.
fn take_exclusive(settings: &mut Settings) -> bool {
    let taken = settings.take_where(|setting| {
        (setting.has_key("OverSubscribe") && setting.is("EXCLUSIVE"))
            || (setting.has_key("Exclusive") && setting.is("NODE"))
    });
    !taken.is_empty()
}

/// Adds a partition's billing weights, defaults and limits to its `pods`.
fn take_rules_for_pods(
    settings: &mut Settings,
    accounting: &Accounting,
    pods: &mut Value,
    notes: &mut Notes,
) -> anyhow::Result<()> {
    if let Some(weights) = settings.take("TRESBillingWeights") {
        pods["billingWeights"] = json!(accounting.parse_weights(&weights, notes)?);
    }
    if let Some(cpus) = take_size(settings, "DefCpuPerGPU", "")? {
        pods["defaults"]["cpuPerGpu"] = cpus.into();
    }
    if let Some(bytes) = take_size(settings, "DefMemPerGPU", "M")? {
        pods["defaults"]["memoryPerGpu"] = scalar(&quantity::bytes(bytes));
    }
    let mut limits = Limits::new();
    if let Some(bytes) = take_size(settings, "MaxMemPerNode", "M")? {
        limits.insert(Limit { scope: Scope::Job, field: Field::MaxTresPerPod, tres: "memory".into() }, bytes);
    }
    let max_time = settings.take("MaxTime").as_ref().map_or(Ok(NEVER), parse_time)?;
    if max_time != NEVER {
        limits.insert(Limit { scope: Scope::Job, field: Field::MaxWall, tres: Name::default() }, max_time);
    }
    if let Some(seconds) = take_default_time(settings, max_time, notes)? {
        pods["defaults"]["time"] = duration::show(seconds).into();
    }
    for setting in settings.take_where(closes_partition) {
        notes.differs(
            &setting.place,
            format_args!("{} closes the partition, with a limit of 0 pods", setting.key),
        );
        limits.insert(Limit::running_pods(), 0);
    }
    accounting.write_limits(&limits, Scope::All, Reset::Never, pods);
    Ok(())
}

/// `None` if the setting is missing, unlimited or 0.
fn take_size(settings: &mut Settings, key: &str, default_unit: &str) -> anyhow::Result<Option<i64>> {
    let Some(given) = settings.take(key).filter(|given| !given.is_unlimited()) else { return Ok(None) };
    let size = given.parse(|text| quantity::slurm(text, default_unit, 0))?;
    Ok(if size > 0 { Some(size) } else { None })
}

fn take_default_time(
    settings: &mut Settings,
    max_time: Seconds,
    notes: &mut Notes,
) -> anyhow::Result<Option<Seconds>> {
    let Some(given) = settings.take("DefaultTime").filter(|given| !given.is("NONE")) else { return Ok(None) };
    let seconds = parse_time(&given)?;
    if seconds > max_time {
        notes.dropped(
            &given,
            format_args!("{} is longer than MaxTime, which is the default instead", quoted(&given.value)),
        );
        return Ok(None);
    }
    Ok(if seconds == NEVER { None } else { Some(seconds) })
}

/// In a partition, Slurm takes a time of 0 for no limit.
fn parse_time(given: &Setting) -> anyhow::Result<Seconds> {
    let seconds = given.parse(parse_time_limit)?;
    Ok(if seconds == 0 { NEVER } else { seconds })
}

fn closes_partition(setting: &Setting) -> bool {
    (setting.has_key("State") && !setting.is("UP")) || (setting.has_key("RootOnly") && setting.is_yes())
}
