//! Carries over the limits of accounts and their users. A namespace is under its account's limits and under those of
//! the account's parents.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::accounting::{Accounting, GivenLimit, Reset};
use super::accounts::{ROOT_INDEX, Tree};
use super::limits::{KeyedLimit, KeyedLimits, Limits, Scope, tightest};
use super::manifests::Manifests;
use super::notes::Notes;
use super::setting::Setting;
use super::site::{ROOT, Site};

/// Accounts that have the same limits share a policy. Each account is given by its index in the tree.
type AccountsByLimits = BTreeMap<Limits, Vec<usize>>;

pub fn carry(
    site: &mut Site,
    tree: &Tree,
    accounting: &Accounting,
    out: &mut Manifests,
) -> anyhow::Result<()> {
    let mut limits_of_users = take_limits_of_users(site, tree, accounting, &mut out.notes)?;
    if tree.has_only_root() {
        return Ok(());
    }
    let mut per_namespace = AccountsByLimits::new();
    let mut per_user = AccountsByLimits::new();
    // For each account, the limits for each user or job that its children inherit.
    let mut inherited = Vec::<KeyedLimits>::new();
    for (index, account) in tree.accounts.iter().enumerate() {
        let Some(entity) = site.accounts.get_mut(&account.name) else { continue };
        let own = accounting.carry_limits(&mut entity.settings, &mut out.notes)?;
        let (for_whole_account, for_each_user_or_job): (KeyedLimits, KeyedLimits) =
            own.into_iter().partition(|(keyed, _)| keyed.limit.scope == Scope::All);
        if !for_whole_account.is_empty() {
            if account.children.is_empty() {
                per_namespace.entry(tightest(for_whole_account)).or_default().push(index);
            } else {
                write_subtree_policy(index, &tightest(for_whole_account), tree, accounting, out)?;
            }
        }
        // An account's limit for each user or job overrides its parent's, and the users' own limit overrides both.
        let mut limits = account.parent.map(|parent| inherited[parent].clone()).unwrap_or_default();
        limits.extend(for_each_user_or_job);
        inherited.push(limits.clone());
        limits.extend(limits_of_users.remove(&index).unwrap_or_default());
        if index != ROOT_INDEX && !limits.is_empty() {
            per_user.entry(tightest(limits)).or_default().push(index);
        }
    }
    write_shared_policies(per_namespace, Scope::Account, tree, accounting, out)?;
    write_shared_policies(per_user, Scope::User, tree, accounting, out)
}

/// Writes a policy with one pool for an account and all the accounts below it.
fn write_subtree_policy(
    index: usize,
    limits: &Limits,
    tree: &Tree,
    accounting: &Accounting,
    out: &mut Manifests,
) -> anyhow::Result<()> {
    let account = &tree.accounts[index];
    let mut pods = tree.select(&tree.subtree_namespaces(index));
    accounting.write_limits(limits, Scope::All, Reset::WithSite, &mut pods);
    let stem = format!("account-{}", account.namespace.as_deref().unwrap_or(ROOT));
    out.add_helper_policy(&stem, json!({"pods": pods}), &account.place)
}

/// Writes a policy for each set of limits, with a pool for each namespace or for each user.
fn write_shared_policies(
    groups: AccountsByLimits,
    pool: Scope,
    tree: &Tree,
    accounting: &Accounting,
    out: &mut Manifests,
) -> anyhow::Result<()> {
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, members)| members[0]);
    for (limits, members) in groups {
        let first = &tree.accounts[members[0]];
        let namespaces: BTreeSet<_> =
            members.iter().filter_map(|&index| tree.accounts[index].namespace.clone()).collect();
        let mut pods = tree.select(&namespaces);
        accounting.write_limits(&limits, pool, Reset::WithSite, &mut pods);
        if members.len() > 1 && pods["limits"]["per"] == "User" {
            out.notes.differs(&first.place, "accounts with the same limits for each user share a policy, so a user's pods in all of them count together");
        }
        let prefix = if members.len() == 1 { "account" } else { "accounts-like" };
        let suffix = if pool == Scope::User { "-users" } else { "" };
        let stem = format!("{prefix}-{}{suffix}", first.namespace.as_deref().unwrap_or_default());
        out.add_helper_policy(&stem, json!({"pods": pods}), &first.place)?;
    }
    Ok(())
}

/// A limit that one or more users of an account have.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct UserLimit {
    account: usize,
    keyed: KeyedLimit,
    amount: i64,
}

/// Takes out the users' limits. A policy cannot tell users apart, so only the limits that all users of an account
/// have alike are returned, by the account's index.
fn take_limits_of_users(
    site: &mut Site,
    tree: &Tree,
    accounting: &Accounting,
    notes: &mut Notes,
) -> anyhow::Result<BTreeMap<usize, KeyedLimits>> {
    let mut user_counts = vec![0; tree.accounts.len()];
    let mut settings_by_limit = BTreeMap::<UserLimit, Vec<Setting>>::new();
    for (association, user) in &mut site.users {
        let account = tree.index_of(&association.account);
        user_counts[account] += 1;
        if association.user != ROOT {
            notes.leave_to_do(&user.place, "give each user a role in the namespaces of their accounts, as with kubectl create rolebinding --clusterrole=edit");
        }
        for GivenLimit { mut limit, amount, setting } in accounting.take_limits(&mut user.settings, notes)? {
            if !association.partition.is_empty() || account == ROOT_INDEX {
                notes.dropped(
                    &setting,
                    "a policy cannot limit one user in one partition, or in the root account",
                );
                continue;
            }
            // A user's GrpTRES and the like count only that user's jobs.
            if limit.scope == Scope::All {
                limit.scope = Scope::User;
            }
            let keyed = KeyedLimit { limit, key: setting.key.clone() };
            settings_by_limit.entry(UserLimit { account, keyed, amount }).or_default().push(setting);
        }
    }
    let mut common = BTreeMap::<usize, KeyedLimits>::new();
    for (UserLimit { account, keyed, amount }, settings) in settings_by_limit {
        if settings.len() == user_counts[account] {
            for setting in &settings {
                accounting.note_differences(&keyed.limit, setting, notes);
            }
            common.entry(account).or_default().insert(keyed, amount);
        } else {
            for setting in &settings {
                notes.dropped(setting, "a limit for each user must be the same for all users of the account");
            }
        }
    }
    Ok(common)
}
