//! The tree of Slurm's accounts. Each account, except for the root, becomes a namespace.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value, json};

use super::manifests::Manifests;
use super::setting::{Place, lower};
use super::site::{Entity, ROOT, Site};
use crate::parse::{Name, quoted};

/// The label of each account's namespace. Its value is the namespace of the account's parent.
const PARENT_LABEL: &str = "slurm.gres.dev/parent";
const MAX_DEPTH: usize = 32;
/// A policy lists up to so many namespaces by name. With more, it names those that it leaves out, if they are fewer.
const MAX_LISTED: usize = 1000;
/// The root's place in [`Tree::accounts`].
pub const ROOT_INDEX: usize = 0;

pub struct Account {
    pub name: Name,
    pub place: Place,
    /// The root has no namespace and no parent.
    pub namespace: Option<Name>,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
}

#[derive(Default)]
pub struct Tree {
    /// In depth-first order, so each account is directly followed by all the accounts below it.
    pub accounts: Vec<Account>,
    index_by_name: HashMap<Name, usize>,
    index_by_namespace: HashMap<Name, usize>,
}

/// An account that is yet to be added to the tree.
struct Pending {
    name: Name,
    parent: Option<usize>,
    depth: usize,
}

impl Tree {
    /// Builds the tree, and writes the namespaces.
    pub fn of(site: &mut Site, out: &mut Manifests) -> anyhow::Result<Self> {
        add_implied_accounts(site);
        let mut children_by_parent = take_parents(site);
        let mut tree = Self::default();
        let mut pending = vec![Pending { name: ROOT.into(), parent: None, depth: 0 }];
        while let Some(Pending { name, parent, depth }) = pending.pop() {
            let place = &site.accounts[&name].place;
            if depth > MAX_DEPTH {
                return Err(place.error(format_args!("accounts are more than {MAX_DEPTH} deep")));
            }
            let index = tree.add(&name, place, parent, out)?;
            let children = children_by_parent.remove(&name).unwrap_or_default();
            for child in children.into_iter().rev() {
                pending.push(Pending { name: child, parent: Some(index), depth: depth + 1 });
            }
        }
        let unreached =
            site.accounts.values().find(|account| !tree.index_by_name.contains_key(&account.name));
        if let Some(Entity { name, place, .. }) = unreached {
            return Err(place.error(format_args!("the parents of account {} make a circle", quoted(name))));
        }
        Ok(tree)
    }

    /// Adds an account, writes its namespace, and returns its index.
    fn add(
        &mut self,
        name: &Name,
        place: &Place,
        parent: Option<usize>,
        out: &mut Manifests,
    ) -> anyhow::Result<usize> {
        let index = self.accounts.len();
        let mut account = Account {
            name: name.clone(),
            place: place.clone(),
            namespace: None,
            parent,
            children: Vec::new(),
        };
        if let Some(parent) = parent {
            let namespace = namespace_for(name, place, out)?;
            if let Some(other) = self.index_by_namespace.insert(namespace.clone(), index) {
                return Err(place.error(format_args!(
                    "accounts {} and {} would both be the namespace {namespace}",
                    quoted(&self.accounts[other].name),
                    quoted(name)
                )));
            }
            let labels = json!({PARENT_LABEL: self.accounts[parent].namespace.as_deref().unwrap_or(ROOT)});
            let metadata = json!({"name": namespace, "labels": labels});
            out.add(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))?;
            self.accounts[parent].children.push(index);
            account.namespace = Some(namespace);
        }
        self.index_by_name.insert(name.clone(), index);
        self.accounts.push(account);
        Ok(index)
    }

    pub fn has_only_root(&self) -> bool {
        self.accounts.len() == 1
    }

    pub fn index_of(&self, account: &str) -> usize {
        self.index_by_name.get(account).copied().unwrap_or(ROOT_INDEX)
    }

    pub fn all_namespaces(&self) -> BTreeSet<Name> {
        self.subtree_namespaces(ROOT_INDEX)
    }

    /// The namespaces of an account and of all accounts below it.
    pub fn subtree_namespaces(&self, index: usize) -> BTreeSet<Name> {
        let mut last = index;
        while let Some(&last_child) = self.accounts[last].children.last() {
            last = last_child;
        }
        self.accounts[index..=last].iter().filter_map(|account| account.namespace.clone()).collect()
    }

    /// Like [`Self::subtree_namespaces`], by name. An account that no file defines is taken to have none below it.
    pub fn namespaces_under(
        &self,
        account: &str,
        place: &Place,
        out: &mut Manifests,
    ) -> anyhow::Result<BTreeSet<Name>> {
        if let Some(&index) = self.index_by_name.get(&lower(account)) {
            if !self.has_only_root() {
                return Ok(self.subtree_namespaces(index));
            }
            // The tree has only the root, so that is the account which was found.
            out.notes.leave_to_do(
                place,
                "root stands for all accounts, but no file has any; put their namespaces in its place",
            );
        }
        Ok(BTreeSet::from([namespace_for(account, place, out)?]))
    }

    /// The fields of a policy's `pods` that select these namespaces.
    pub fn select(&self, namespaces: &BTreeSet<Name>) -> Value {
        let is_large = namespaces.len() > MAX_LISTED && namespaces.len() * 2 > self.accounts.len();
        if !is_large && !namespaces.is_empty() {
            return json!({"namespaces": namespaces});
        }
        let left_out = &self.all_namespaces() - namespaces;
        let mut terms = vec![json!({"key": PARENT_LABEL, "operator": "Exists"})];
        if !left_out.is_empty() {
            terms.push(not_named(&left_out));
        }
        json!({"namespaceSelector": {"matchExpressions": terms}})
    }
}

/// The fields of a policy's `pods` that select every other namespace of the cluster, be it an account's or not.
pub fn select_all_but(namespaces: &BTreeSet<Name>) -> Value {
    json!({"namespaceSelector": {"matchExpressions": [not_named(namespaces)]}})
}

/// Adds the root, and the accounts that are named only as a user's account or as a parent.
fn add_implied_accounts(site: &mut Site) {
    let mut implied = vec![Entity::new(ROOT, &Place::default())];
    for (association, user) in &site.users {
        implied.push(Entity::new(&association.account, &user.place));
    }
    for parent in site.accounts.values().filter_map(|account| account.settings.get("Parent")) {
        implied.push(Entity::new(&lower(&parent.value), &parent.place));
    }
    for account in implied {
        site.accounts.entry(account.name.clone()).or_insert(account);
    }
}

/// Takes out each account's `Parent`, and returns the children of each parent.
fn take_parents(site: &mut Site) -> BTreeMap<Name, BTreeSet<Name>> {
    let mut children_by_parent = BTreeMap::<Name, BTreeSet<Name>>::new();
    for (name, account) in site.accounts.iter_mut().filter(|(name, _)| *name != ROOT) {
        let parent = account.settings.take("Parent").map_or(ROOT.into(), |parent| lower(&parent.value));
        children_by_parent.entry(parent).or_default().insert(name.clone());
    }
    children_by_parent
}

fn not_named(namespaces: &BTreeSet<Name>) -> Value {
    json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": namespaces})
}

fn namespace_for(account: &str, place: &Place, out: &mut Manifests) -> anyhow::Result<Name> {
    let namespace = out.kubernetes_name(account, place)?;
    if namespace == "default" || namespace.starts_with("kube-") {
        out.notes.differs(
            place,
            format_args!("the namespace {namespace} is Kubernetes' own, and may have other pods"),
        );
    }
    Ok(namespace)
}
