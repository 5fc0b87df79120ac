//! What `kubectl apply` is told about a GpuQuota: a refusal, or warnings.
//!
//! A quota is judged by the tree that it would give. It is refused for each fault that it adds to any quota, and never
//! for one that was there before.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::ResourceExt;

use crate::api::{GpuQuota, keys};
use crate::model::cluster::Cluster;
use crate::model::teams::fault::Fault;
use crate::model::teams::quota::Quota;
use crate::model::teams::stocks::{StockId, Stocks};
use crate::model::teams::tree::{Quotas, ROOT, Tree};
use crate::parse::tres::{self, Tres};
use crate::parse::{At, Invalid, Name, listed};

const MAX_QUOTAS: usize = 5000;
/// Each value has sums of its own, in which every pod is counted.
const MAX_RECLAIM_TIMES: usize = 16;
const MAX_GUARANTEED_NAMES: usize = 64;

/// A quota that is being applied.
#[derive(Clone)]
pub struct Proposal {
    quota: Arc<Quota>,
    /// Its annotation says that its [references](Self::references) once existed. A restore may bring them back only
    /// after the quota, so it is let in without them.
    pub has_seen_references: bool,
}

impl Proposal {
    pub fn parse(object: &GpuQuota) -> Result<Self, Invalid> {
        let mut proposal = Self { quota: Arc::new(Quota::parse(object)?), has_seen_references: false };
        let seen = object.annotations().get(keys::SEEN).map_or("", String::as_str);
        proposal.has_seen_references = seen == proposal.references();
        Ok(proposal)
    }

    /// What the quota names that other objects must define, such as `parent=science,gres=widget`. It is stored in an
    /// annotation, so it must not change from release to release.
    pub fn references(&self) -> String {
        let parent = self.quota.parent.iter().map(|name| format!("parent={name}"));
        let defined = guaranteed_names(&self.quota).filter(|name| !name.is_gpu() && !name.is_resource());
        let all: BTreeSet<_> = parent.chain(defined.map(|name| format!("gres={name}"))).collect();
        Vec::from_iter(all).join(",")
    }

    pub fn finds_references(&self, cluster: &Cluster) -> bool {
        self.quota.parent.iter().all(|parent| cluster.teams.quotas.contains_key(parent))
            && guaranteed_names(&self.quota).all(|name| cluster.catalog.check(name).is_ok())
    }
}

fn guaranteed_names(quota: &Quota) -> impl Iterator<Item = &Tres> {
    quota.guarantee.iter().map(|(name, _)| name)
}

/// Returns the warnings for a quota that is allowed.
pub fn validate_quota(cluster: &Cluster, proposal: &Proposal) -> Result<Vec<String>, Invalid> {
    let quota = &proposal.quota;
    let mut quotas = Quotas::clone(&cluster.teams.quotas);
    quotas.insert(quota.name.clone(), quota.clone());
    check_limits(&cluster.teams.quotas, &quotas)?;
    let mut warnings = check_names(cluster, proposal)?;
    let after = Outcome::of(cluster, &quotas);
    if !after.tree.faults.is_empty() {
        let before = Outcome::of(cluster, &cluster.teams.quotas);
        check_namespaces(cluster, quota, &before.tree)?;
        check_faults(proposal, &quotas, &before, &after)?;
    }
    for fault in after.tree.faults.get(&quota.name).into_iter().flatten() {
        warnings.push(format!("{fault}; until that is mended, {}", fault.meanwhile()));
    }
    warnings.extend(guaranteed_names(quota).filter_map(|name| shortage(cluster, &after, name)));
    warnings.extend(exempt_namespaces(cluster, quota));
    warnings.extend(missing_namespaces(cluster, quota));
    Ok(warnings)
}

/// What a set of quotas comes to in the cluster.
struct Outcome {
    stocks: Stocks,
    tree: Tree,
}

impl Outcome {
    fn of(cluster: &Cluster, quotas: &Quotas) -> Self {
        let stocks = cluster.stocks_of(quotas);
        Self { tree: Tree::of(quotas, &stocks, &cluster.namespaces), stocks }
    }

    /// Whether the quota may guarantee this typed name's devices without a type, or the other way round. Only the nodes
    /// could tell, and a restore may come before them.
    fn may_be_named_otherwise(&self, quota: &Quota, name: &Tres) -> bool {
        let is_on_no_node = |name: &Tres| {
            self.stocks.named(name).is_some_and(|stock| self.stocks.list[stock].is_on_no_node())
        };
        let may_be_same = |other: &Tres| {
            other.name == name.name && other.kind.is_none() != name.kind.is_none() && is_on_no_node(other)
        };
        is_on_no_node(name) && guaranteed_names(quota).any(may_be_same)
    }

    fn is_one_stock(&self, one: &Tres, other: &Tres) -> bool {
        self.stocks.named(one).is_some_and(|stock| self.stocks.named(other) == Some(stock))
    }
}

fn check_limits(before: &Quotas, after: &Quotas) -> Result<(), Invalid> {
    let check = |field: &str, what: &str, most: usize, count: fn(&Quotas) -> usize| {
        if count(after) <= most || count(after) <= count(before) {
            return Ok(());
        }
        Err(Invalid::new(field, format!("a cluster can have at most {most} {what}")))
    };
    check("metadata.name", "GpuQuotas", MAX_QUOTAS, Quotas::len)?;
    check("spec.reclaimWithin", "different values of it; use one of those", MAX_RECLAIM_TIMES, |quotas| {
        BTreeSet::from_iter(quotas.values().map(|quota| quota.reclaim_within)).len()
    })?;
    check("spec.guarantee", "different names in all guarantees", MAX_GUARANTEED_NAMES, |quotas| {
        BTreeSet::from_iter(quotas.values().flat_map(|quota| guaranteed_names(quota))).len()
    })
}

/// Refuses a GRES that nothing defines. It is only a warning if the quota had it before, or is being restored.
fn check_names(cluster: &Cluster, proposal: &Proposal) -> Result<Vec<String>, Invalid> {
    let old = cluster.teams.quotas.get(&proposal.quota.name);
    let mut warnings = Vec::new();
    for name in guaranteed_names(&proposal.quota) {
        let Err(unfit) = cluster.catalog.check_consumable(name).at("spec.guarantee") else { continue };
        let is_old = old.is_some_and(|old| guaranteed_names(old).any(|other| other == name));
        let may_follow = proposal.has_seen_references && cluster.catalog.check(name).is_err();
        if !is_old && !may_follow {
            return Err(unfit);
        }
        warnings.push(unfit.to_string());
    }
    Ok(warnings)
}

/// Refuses a namespace that is new to the quota, and is in another. The tree's faults cannot tell that, as they name
/// only the first namespace that two quotas share.
fn check_namespaces(cluster: &Cluster, quota: &Quota, before: &Tree) -> Result<(), Invalid> {
    let old = cluster.teams.quotas.get(&quota.name);
    let all = || cluster.namespaces.keys().collect();
    let had = old.map(|old| old.selected(&cluster.namespaces, all)).unwrap_or_default();
    for namespace in quota.selected(&cluster.namespaces, all) {
        if had.binary_search(&namespace).is_err()
            && let Some(other) = before.team_of(namespace).name()
        {
            let fault = Fault::SharedNamespace { namespace: namespace.clone(), other: other.clone() };
            return Err(refusal(quota, &quota.name, &fault));
        }
    }
    Ok(())
}

/// Refuses the first fault that is new or has grown. The quota's own faults come first.
fn check_faults(
    proposal: &Proposal,
    quotas: &Quotas,
    before: &Outcome,
    after: &Outcome,
) -> Result<(), Invalid> {
    let quota = &proposal.quota;
    let own = after.tree.faults.get_key_value(&quota.name);
    for (name, faults) in own.into_iter().chain(&after.tree.faults) {
        let old_faults = before.tree.faults.get(name).map_or(&[][..], Vec::as_slice);
        for fault in faults {
            let is_allowed = match fault {
                // `check_namespaces` has judged these.
                Fault::SharedNamespace { .. } => true,
                Fault::MissingParent(_) if proposal.has_seen_references => true,
                Fault::ChildrenExceed { tres, .. } if after.may_be_named_otherwise(&quotas[name], tres) => {
                    true
                }
                _ => old_faults.iter().any(|old| is_no_worse(fault, old, [before, after])),
            };
            if !is_allowed {
                return Err(refusal(quota, name, fault));
            }
        }
    }
    Ok(())
}

/// Whether a fault is the `old` one, or what is left of it.
fn is_no_worse(fault: &Fault, old: &Fault, outcomes: [&Outcome; 2]) -> bool {
    match (fault, old) {
        (
            Fault::ChildrenExceed { tres, children, own },
            Fault::ChildrenExceed { tres: old_tres, children: old_children, own: old_own },
        ) => {
            outcomes.iter().any(|outcome| outcome.is_one_stock(tres, old_tres))
                && children - own <= old_children - old_own
        }
        (Fault::Overlap { wider, .. }, Fault::Overlap { wider: old_wider, .. }) => wider == old_wider,
        _ => fault == old,
    }
}

/// The refusal of `quota` for a fault that the quota named `faulty` would have.
fn refusal(quota: &Quota, faulty: &Name, fault: &Fault) -> Invalid {
    let field = match fault {
        Fault::MissingParent(_) | Fault::Circle(_) | Fault::TooDeep { .. } => "spec.parent",
        Fault::SharedNamespace { .. } if quota.namespaces.is_some() => "spec.namespaces",
        Fault::SharedNamespace { .. } => "spec.namespaceSelector",
        Fault::ChildrenExceed { .. } | Fault::NamedTwice { .. } | Fault::Overlap { .. } => "spec.guarantee",
    };
    if *faulty == quota.name {
        return Invalid::new(field, fault.to_string());
    }
    Invalid::new(field, format!("it does not fit with GpuQuota {faulty}: {fault}"))
}

/// A warning if the nodes have less of a guaranteed name than all quotas are guaranteed.
fn shortage(cluster: &Cluster, outcome: &Outcome, name: &Tres) -> Option<String> {
    let stock = outcome.stocks.named(name)?;
    if outcome.stocks.list[stock].is_on_no_node() {
        return Some(format!("no node has {name}, so nothing of it is guaranteed until one does"));
    }
    let guaranteed = outcome.tree.teams[ROOT].guarantee[stock];
    let present = on_all_nodes(cluster, &outcome.stocks, stock);
    if guaranteed <= present {
        return None;
    }
    let guaranteed = tres::show(&name.name, guaranteed);
    let present = tres::show(&name.name, present);
    Some(format!(
        "the quotas are guaranteed {guaranteed} {name} in all, and the cluster has {present}, so each guarantee shrinks in proportion"
    ))
}

fn on_all_nodes(cluster: &Cluster, stocks: &Stocks, stock: StockId) -> i64 {
    let mut total = 0i64;
    for node_info in cluster.node_infos() {
        for (_, resource) in stocks.on(&node_info.node.name).iter().filter(|(id, _)| *id == stock) {
            total = total.saturating_add(node_info.lasting(resource));
        }
    }
    total
}

fn exempt_namespaces(cluster: &Cluster, quota: &Quota) -> Option<String> {
    let named = quota.namespaces.iter().flatten();
    let exempt: Vec<_> = named.filter(|name| cluster.settings.exempts(name)).collect();
    if exempt.is_empty() {
        return None;
    }
    Some(format!("this quota does not apply to the pods of exempt namespaces: {}", listed(exempt)))
}

fn missing_namespaces(cluster: &Cluster, quota: &Quota) -> Option<String> {
    let named = quota.namespaces.iter().flatten();
    let missing: Vec<_> = named.filter(|name| !cluster.namespaces.contains_key(*name)).collect();
    if missing.is_empty() {
        return None;
    }
    Some(format!(
        "these namespaces do not exist yet, but the guarantee is kept for them: {}",
        listed(missing)
    ))
}
