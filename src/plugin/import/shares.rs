//! Carries over fair share. Ours has no tree, so each account gets its part of the whole.
//!
//! If two accounts below the root have equal shares, and one of them has two children with equal shares, then the
//! namespace of each child gets a quarter.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::json;

use super::accounting::Accounting;
use super::accounts::{ROOT_INDEX, Tree};
use super::manifests::Manifests;
use super::notes::Notes;
use super::setting::{Place, Setting};
use super::site::Site;
use crate::parse::time::NEVER;
use crate::parse::{Name, duration, quantity};

/// The shares of all namespaces add up to about this, unless all accounts are directly below the root.
const WHOLE: f64 = 1_000_000.0;
/// The most namespaces whose shares the policy lists.
const MAX_SHARES: usize = 5000;

/// The `Fairshare` of an account or a user.
#[derive(Clone)]
struct Share {
    value: i64,
    setting: Option<Setting>,
}

impl Share {
    fn parse(setting: Option<Setting>, notes: &mut Notes) -> anyhow::Result<Self> {
        let value = match &setting {
            Some(given) if is_parent(given) || given.is("0") => {
                notes.dropped(given, "a share of 0 or parent counts as 1");
                1
            }
            Some(given) => given.parse(|text| quantity::slurm(text, "", 0))?.max(1),
            None => 1,
        };
        Ok(Self { value, setting })
    }
}

/// `sacctmgr dump` writes `parent` as this number.
fn is_parent(fairshare: &Setting) -> bool {
    fairshare.is("parent") || fairshare.is("2147483647")
}

/// Slurm's shares. Both lists are in the order of [`Tree::accounts`].
struct Shares {
    of_accounts: Vec<Share>,
    of_users: Vec<Vec<Share>>,
}

pub fn carry(
    site: &mut Site,
    tree: &Tree,
    accounting: &Accounting,
    out: &mut Manifests,
) -> anyhow::Result<()> {
    let shares = Shares::take(site, tree, &mut out.notes)?;
    shares.note_unequal_users(&mut out.notes);
    if tree.has_only_root() {
        return Ok(());
    }
    let weight = site.global.get("PriorityWeightFairshare").filter(|weight| !weight.is("0")).cloned();
    let first_share = shares.of_accounts.iter().find_map(|share| share.setting.as_ref());
    let Some(Setting { place, .. }) = weight.as_ref().or(first_share) else { return Ok(()) };
    site.global.take("PriorityWeightFairshare");

    let notes = &mut out.notes;
    notes.differs(
        place,
        "fair share orders the pods of equal priority, and is not one weighted factor of several",
    );
    let is_flat =
        tree.accounts.iter().all(|account| account.parent.is_none_or(|parent| parent == ROOT_INDEX));
    let values = if is_flat {
        shares.of_accounts.iter().map(|share| share.value).collect()
    } else {
        notes.differs(
            place,
            "fair share has no tree, so each namespace has its account's part of a million shares",
        );
        shares.parts_of_whole(tree)
    };
    if accounting.weights.is_empty() {
        notes.differs(
            place,
            "fair share counts GPUs, where Slurm counted CPUs; set billingWeights to change that",
        );
    }
    if site.has_slurm_conf && weight.is_none() {
        notes.differs(place, "Slurm made no use of the shares, as PriorityWeightFairshare is 0");
    }
    let half_life = duration::show(accounting.half_life.unwrap_or(NEVER));
    let mut pods = tree.select(&tree.all_namespaces());
    pods["fairShare"] = json!({"halfLife": half_life, "shares": shares_to_list(tree, values, place, notes)});
    pods["billingWeights"] = json!(accounting.weights);
    out.add_helper_policy("fair-share", json!({"pods": pods}), place)
}

impl Shares {
    fn take(site: &mut Site, tree: &Tree, notes: &mut Notes) -> anyhow::Result<Self> {
        let mut of_accounts = Vec::new();
        for account in &tree.accounts {
            let given =
                site.accounts.get_mut(&account.name).and_then(|entity| entity.settings.take("Fairshare"));
            // The root competes with nobody, so its share means nothing.
            let given = if account.parent.is_some() { given } else { None };
            of_accounts.push(Share::parse(given, notes)?);
        }
        let mut of_users = vec![Vec::new(); tree.accounts.len()];
        for (association, user) in &mut site.users {
            let given = user.settings.take("Fairshare").filter(|given| !is_parent(given));
            of_users[tree.index_of(&association.account)].push(Share::parse(given, notes)?);
        }
        Ok(Self { of_accounts, of_users })
    }

    fn note_unequal_users(&self, notes: &mut Notes) {
        for users in &self.of_users {
            if users.iter().all(|share| share.value == users[0].value) {
                continue;
            }
            for given in
                users.iter().filter(|share| share.value != 1).filter_map(|share| share.setting.as_ref())
            {
                notes.dropped(given, "the users of a namespace have equal shares");
            }
        }
    }

    /// For each account, the part of the [`WHOLE`] that is left to its own namespace.
    fn parts_of_whole(&self, tree: &Tree) -> Vec<i64> {
        let share_of = |account: usize| self.of_accounts[account].value as f64;
        let mut subtree_parts = vec![WHOLE; tree.accounts.len()];
        let mut own_parts = Vec::new();
        for (index, account) in tree.accounts.iter().enumerate() {
            // An account's own users compete with the accounts below it. The root's users have no namespace.
            let users = if index == ROOT_INDEX { &[][..] } else { &self.of_users[index] };
            let of_users: f64 = users.iter().map(|share| share.value as f64).sum();
            let of_children: f64 = account.children.iter().map(|&child| share_of(child)).sum();
            let total = of_users + of_children;
            let part = subtree_parts[index];
            for &child in &account.children {
                subtree_parts[child] = part * share_of(child) / total;
            }
            let own_part = if account.children.is_empty() { part } else { part * of_users / total };
            own_parts.push(own_part.round() as i64);
        }
        own_parts
    }
}

/// The policy's `shares`, from a value for each account. A namespace that is not listed has a share of 1. So if there
/// are too many to list, all are scaled such that the largest share which is left out comes to 1.
fn shares_to_list<'a>(
    tree: &'a Tree,
    values: Vec<i64>,
    place: &Place,
    notes: &mut Notes,
) -> BTreeMap<&'a Name, i64> {
    let mut shares = Vec::new();
    for (account, share) in tree.accounts.iter().zip(values) {
        if let Some(namespace) = &account.namespace
            && share > 1
        {
            shares.push((namespace, share));
        }
    }
    shares.sort_by_key(|&(_, share)| Reverse(share));
    if let Some(&(_, unit)) = shares.get(MAX_SHARES) {
        shares.truncate(MAX_SHARES);
        for (_, share) in &mut shares {
            *share = (*share + unit / 2) / unit;
        }
        notes.differs(place, format_args!("only the {MAX_SHARES} largest shares are told apart"));
    }
    shares.into_iter().collect()
}
