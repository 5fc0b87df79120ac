//! The quotas as a tree of *teams*, whose root is the whole cluster.
//!
//! The webhook refuses a quota that does not fit in. But a parent can be deleted, a namespace relabelled, or two quotas
//! applied at once. So any set of quotas gives a tree, with a [`Fault`] for each that is not in force as it is written.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::fault::Fault;
use super::quota::Quota;
use super::stocks::{StockId, Stocks};
use crate::model::labels::Labels;
use crate::parse::Name;
use crate::parse::time::Seconds;

/// An index into the teams.
pub type TeamId = usize;
/// The whole cluster. The pods of a namespace that is in no quota belong to it.
pub const ROOT: TeamId = 0;
/// The most quotas from a top-level one down to a leaf.
pub const MAX_DEPTH: usize = 8;

pub type Quotas = BTreeMap<Name, Arc<Quota>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Team {
    /// `None` for the root.
    pub quota: Option<Arc<Quota>>,
    /// The team itself, its ancestors, and last the root.
    pub path: Arc<[TeamId]>,
    /// By stock. The root's is the sum of the top-level teams'.
    pub guarantee: Vec<i64>,
}

impl Team {
    pub fn id(&self) -> TeamId {
        self.path[0]
    }

    pub fn parent(&self) -> Option<TeamId> {
        self.path.get(1).copied()
    }

    pub fn name(&self) -> Option<&Name> {
        self.quota.as_ref().map(|quota| &quota.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree {
    /// A parent comes before its children. Pods belong only to leaves and to the root: a quota with both children and
    /// namespaces has one more child for those namespaces, which is guaranteed what the other children are not.
    pub teams: Vec<Team>,
    pub by_quota: BTreeMap<Name, TeamId>,
    by_namespace: HashMap<Name, TeamId, foldhash::fast::RandomState>,
    /// The values of `reclaimWithin`, from the shortest. We call each a *horizon*.
    pub horizons: Vec<Seconds>,
    /// By the name of the quota.
    pub faults: BTreeMap<Name, Vec<Fault>>,
}

impl Tree {
    pub fn of(quotas: &Quotas, stocks: &Stocks, namespaces: &HashMap<Name, Labels>) -> Self {
        let root = Team { quota: None, path: [ROOT].into(), guarantee: vec![0; stocks.list.len()] };
        let horizons: BTreeSet<_> = quotas.values().map(|quota| quota.reclaim_within).collect();
        let mut tree =
            Self { teams: vec![root], horizons: horizons.into_iter().collect(), ..Self::default() };
        tree.add_quotas(quotas, stocks);
        let of_children = tree.raise_parents(stocks);
        let leaves = tree.add_leaves(&of_children);
        tree.assign_namespaces(leaves, namespaces);
        tree
    }

    /// The team of this namespace's pods.
    pub fn team_of(&self, namespace: &str) -> &Team {
        &self.teams[self.by_namespace.get(namespace).copied().unwrap_or(ROOT)]
    }

    /// How many of the horizons are shorter than this.
    pub fn horizons_below(&self, seconds: Seconds) -> usize {
        self.horizons.partition_point(|&horizon| horizon < seconds)
    }

    /// Whether every team and horizon has the same index in both.
    pub fn is_numbered_like(&self, other: &Self) -> bool {
        let paths = self.teams.iter().map(|team| &team.path);
        self.by_quota == other.by_quota
            && self.horizons == other.horizons
            && paths.eq(other.teams.iter().map(|team| &team.path))
    }

    fn note(&mut self, quota: &Name, fault: Fault) {
        self.faults.entry(quota.clone()).or_default().push(fault);
    }

    fn add_team(&mut self, quota: &Arc<Quota>, parent: TeamId, guarantee: Vec<i64>) -> TeamId {
        let id = self.teams.len();
        let path = [id].iter().chain(&*self.teams[parent].path).copied().collect();
        self.teams.push(Team { quota: Some(quota.clone()), path, guarantee });
        id
    }

    /// Adds the quotas level by level. A quota whose parent cannot be used stands at the top.
    fn add_quotas(&mut self, quotas: &Quotas, stocks: &Stocks) {
        let mut level = Vec::new();
        let mut children = BTreeMap::<&Name, Vec<&Arc<Quota>>>::new();
        for quota in quotas.values() {
            match (&quota.parent, fault_of_parent(quota, quotas)) {
                (Some(parent), None) => children.entry(parent).or_default().push(quota),
                (_, fault) => {
                    level.push((quota, ROOT));
                    if let Some(fault) = fault {
                        self.note(&quota.name, fault);
                    }
                }
            }
        }
        while !level.is_empty() {
            for (quota, parent) in std::mem::take(&mut level) {
                let guarantee = self.guarantee_of(quota, stocks);
                let id = self.add_team(quota, parent, guarantee);
                self.by_quota.insert(quota.name.clone(), id);
                let own_children = children.remove(&quota.name).unwrap_or_default();
                level.extend(own_children.into_iter().map(|child| (child, id)));
            }
        }
    }

    /// A quota's guarantee by stock.
    fn guarantee_of(&mut self, quota: &Quota, stocks: &Stocks) -> Vec<i64> {
        let mut guarantee = vec![0; stocks.list.len()];
        let mut named = BTreeMap::new();
        for (name, amount) in &quota.guarantee {
            let Some(stock) = stocks.named(name) else { continue };
            guarantee[stock] = guarantee[stock].max(*amount);
            if let Some(other) = named.insert(stock, name) {
                self.note(&quota.name, Fault::NamedTwice { one: other.clone(), other: name.clone() });
            }
            for overlap in stocks.overlaps.iter().filter(|overlap| overlap.wider == stock) {
                self.note(
                    &quota.name,
                    Fault::Overlap { wider: name.clone(), narrower: overlap.narrower.clone() },
                );
            }
        }
        guarantee
    }

    /// Raises each parent's guarantee to the sum of its children's. Returns those sums, by parent.
    fn raise_parents(&mut self, stocks: &Stocks) -> BTreeMap<TeamId, Vec<i64>> {
        let mut of_children = BTreeMap::<TeamId, Vec<i64>>::new();
        for id in (0..self.teams.len()).rev() {
            for (stock, &sum) in of_children.get(&id).into_iter().flatten().enumerate() {
                self.raise(id, stock, sum, stocks);
            }
            let team = &self.teams[id];
            let Some(parent) = team.parent() else { continue };
            let sums = of_children.entry(parent).or_insert_with(|| vec![0; stocks.list.len()]);
            for (sum, amount) in sums.iter_mut().zip(&team.guarantee) {
                *sum = sum.saturating_add(*amount);
            }
        }
        of_children
    }

    fn raise(&mut self, id: TeamId, stock: StockId, children: i64, stocks: &Stocks) {
        let own = self.teams[id].guarantee[stock];
        if children <= own {
            return;
        }
        self.teams[id].guarantee[stock] = children;
        if let Some(name) = self.teams[id].name().cloned() {
            let tres = stocks.list[stock].name().clone();
            self.note(&name, Fault::ChildrenExceed { tres, children, own });
        }
    }

    /// The leaf for each quota that has namespaces. A parent gets a new one.
    fn add_leaves(&mut self, of_children: &BTreeMap<TeamId, Vec<i64>>) -> Vec<(Arc<Quota>, TeamId)> {
        let mut leaves = Vec::new();
        for id in 0..self.teams.len() {
            let Some(quota) = self.teams[id].quota.clone().filter(|quota| quota.has_namespaces()) else {
                continue;
            };
            let leaf = match of_children.get(&id) {
                None => id,
                Some(sums) => {
                    let rest =
                        self.teams[id].guarantee.iter().zip(sums).map(|(own, sum)| own - sum).collect();
                    self.add_team(&quota, id, rest)
                }
            };
            leaves.push((quota, leaf));
        }
        leaves
    }

    /// A namespace that several quotas select is in the oldest of them.
    fn assign_namespaces(
        &mut self,
        mut leaves: Vec<(Arc<Quota>, TeamId)>,
        namespaces: &HashMap<Name, Labels>,
    ) {
        leaves.sort_by_key(|(quota, _)| (quota.created, quota.name.clone()));
        // With this index, a thousand selectors are not each tried on a thousand namespaces.
        let by_label = LazyCell::new(|| by_label(namespaces));
        for (quota, leaf) in leaves {
            let candidates = || match quota.required_label() {
                Some((key, values)) => {
                    let with_value = values.iter().filter_map(|value| by_label.get(key)?.get(value.as_str()));
                    with_value.flatten().copied().collect()
                }
                None => namespaces.keys().collect(),
            };
            let mut rivals = HashSet::new();
            for namespace in quota.selected(namespaces, candidates) {
                let team = *self.by_namespace.entry(namespace.clone()).or_insert(leaf);
                if team != leaf
                    && rivals.insert(team)
                    && let Some(other) = self.teams[team].name().cloned()
                {
                    self.note(&quota.name, Fault::SharedNamespace { namespace: namespace.clone(), other });
                }
            }
        }
    }
}

/// The namespaces by the key of each label, and then by its value.
fn by_label(namespaces: &HashMap<Name, Labels>) -> HashMap<&str, HashMap<&str, Vec<&Name>>> {
    let mut index = HashMap::<_, HashMap<_, Vec<_>>>::new();
    for (name, labels) in namespaces {
        for (key, value) in labels.iter() {
            index.entry(key).or_default().entry(value).or_default().push(name);
        }
    }
    index
}

/// Why the quota cannot stand under its parent, if it has one.
fn fault_of_parent(quota: &Quota, quotas: &Quotas) -> Option<Fault> {
    let parent = quota.parent.as_ref()?;
    if !quotas.contains_key(parent) {
        return Some(Fault::MissingParent(parent.clone()));
    }
    let mut chain = vec![&quota.name];
    let mut next = quotas.get(parent);
    while let Some(ancestor) = next {
        if ancestor.name == quota.name {
            return Some(Fault::Circle(chain.into_iter().chain([&quota.name]).cloned().collect()));
        }
        // A circle further up is its members' fault. They stand at the top, and this quota stays under them.
        if chain.contains(&&ancestor.name) {
            return None;
        }
        chain.push(&ancestor.name);
        if chain.len() > MAX_DEPTH {
            return Some(Fault::TooDeep { most: MAX_DEPTH });
        }
        next = ancestor.parent.as_ref().and_then(|parent| quotas.get(parent));
    }
    None
}
