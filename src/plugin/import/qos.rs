//! Carries over each QOS: who may name it, whose default it is, and its limits.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::accounts::Tree;
use super::limits::{Accounting, Limits, Scope, tightest};
use super::manifests::Manifests;
use super::notes::Notes;
use super::site::{Entity, Place, Setting, Site, lower};
use crate::parse::{Name, listed};
use crate::plugin::slurm_names::QOS_SUFFIX;

/// The QOS that every site has.
const NORMAL: &str = "normal";

/// What the associations say of each QOS.
#[derive(Default)]
pub struct Grants {
    /// The namespaces that may use each. It is `None` if no association has a list.
    namespaces: Option<BTreeMap<Name, BTreeSet<Name>>>,
    /// By namespace.
    defaults: BTreeMap<Name, Name>,
    /// Where each is first named.
    places: BTreeMap<Name, Place>,
}

/// Applies a list such as `normal,high` or `+high,-low` to the inherited one.
fn edited(inherited: &BTreeSet<Name>, given: Option<&Setting>) -> BTreeSet<Name> {
    let Some(given) = given else { return inherited.clone() };
    let mut list = if given.items().all(|item| item.starts_with(['+', '-'])) {
        inherited.clone()
    } else {
        BTreeSet::new()
    };
    for item in given.items() {
        match item.strip_prefix('-') {
            Some(name) => list.remove(&lower(name)),
            None => list.insert(lower(item.trim_start_matches('+'))),
        };
    }
    list
}

impl Grants {
    pub fn of(site: &mut Site, tree: &Tree, notes: &mut Notes) -> Self {
        let (mut grants, mut namespaces, mut has_lists) =
            (Self::default(), BTreeMap::<Name, BTreeSet<Name>>::new(), false);
        let mut take = |entity: &mut Entity| {
            let [list, default] = ["QOS", "DefaultQOS"].map(|key| entity.settings.take(key));
            for (setting, item) in list
                .iter()
                .chain(&default)
                .flat_map(|setting| setting.items().map(move |item| (setting, item)))
            {
                grants
                    .places
                    .entry(lower(item.trim_start_matches(['+', '-'])))
                    .or_insert(setting.place.clone());
            }
            has_lists |= list.is_some();
            (list, default)
        };
        // For each account: its list, and the default that it or a parent sets.
        let mut inherited = Vec::<(BTreeSet<Name>, Option<Name>)>::new();
        let first = ([NORMAL.into()].into(), None);
        for account in &tree.accounts {
            let (list, default) = site.accounts.get_mut(&account.name).map(&mut take).unwrap_or_default();
            let above = account.parent.map_or(&first, |parent| &inherited[parent]);
            inherited.push((
                edited(&above.0, list.as_ref()),
                default.map(|default| lower(&default.value)).or(above.1.clone()),
            ));
        }
        let mut lists = Vec::from_iter(inherited.iter().map(|(list, _)| list.clone()));
        let mut defaults = Vec::from_iter(inherited.iter().map(|(list, default)| {
            default.clone().or_else(|| list.first().filter(|_| list.len() == 1).or(list.get(NORMAL)).cloned())
        }));
        for (association, user) in &mut site.users {
            let (index, (list, default)) = (tree.index_of(&association.account), take(user));
            let own = edited(&inherited[index].0, list.as_ref());
            if let Some(list) = list.filter(|_| own != inherited[index].0) {
                notes.differs(&list.place, "a QOS is open to whole namespaces, so each user of the account gets every QOS that any of them had");
                lists[index].extend(own);
            }
            match default {
                Some(default) if defaults[index].is_none() => defaults[index] = Some(lower(&default.value)),
                Some(default) if defaults[index] != Some(lower(&default.value)) => {
                    notes.dropped(&default, "a default QOS holds for a whole namespace")
                }
                _ => {}
            }
        }
        for ((account, list), default) in tree.accounts.iter().zip(lists).zip(defaults) {
            let Some(namespace) = &account.namespace else { continue };
            let default = default.or_else(|| {
                let first = list.first()?;
                notes.differs(
                    &account.place,
                    format_args!(
                        "the account has no default QOS, so {first} is that, lest its pods escape them all"
                    ),
                );
                Some(first.clone())
            });
            for name in list.into_iter().chain(default.clone()) {
                grants.places.entry(name.clone()).or_insert(account.place.clone());
                namespaces.entry(name).or_default().insert(namespace.clone());
            }
            grants.defaults.extend(default.map(|default| (namespace.clone(), default)));
        }
        Self { namespaces: (has_lists && !tree.is_empty()).then_some(namespaces), ..grants }
    }

    /// The QOS that are somebody's default, in the order of their precedence.
    ///
    /// A policy is the default of every namespace that may use it, unless one of higher precedence is. So each step takes
    /// the QOS that the fewest namespaces would get wrongly, of those that have no default yet.
    fn order_of_defaults(&self, all: &BTreeSet<Name>, notes: &mut Notes) -> Vec<Name> {
        let (mut open, mut order) = (self.defaults.clone(), Vec::new());
        let users =
            |qos: &Name| self.namespaces.as_ref().and_then(|namespaces| namespaces.get(qos)).unwrap_or(all);
        loop {
            let wronged = |qos: &Name| {
                Vec::from_iter(
                    users(qos).iter().filter(|&namespace| open.get(namespace).is_some_and(|own| own != qos)),
                )
            };
            let candidates = BTreeSet::from_iter(open.values());
            let right: Vec<Name> =
                candidates.iter().filter(|qos| wronged(qos).is_empty()).map(|&qos| qos.clone()).collect();
            let step = match candidates.iter().min_by_key(|qos| wronged(qos).len()) {
                None => return order,
                Some(_) if !right.is_empty() => right,
                Some(&qos) => {
                    notes.differs(
                        &self.places[qos],
                        format_args!(
                            "QOS {qos} is the default wherever it may be used, and so also in {}",
                            listed(wronged(qos))
                        ),
                    );
                    vec![qos.clone()]
                }
            };
            step.iter().flat_map(users).for_each(|namespace| drop(open.remove(namespace)));
            order.extend(step);
        }
    }
}

pub fn carry(
    site: &mut Site,
    tree: &Tree,
    mut grants: Grants,
    partitions_of: &BTreeMap<Name, (Setting, Vec<Name>)>,
    accounting: &Accounting,
    out: &mut Manifests,
) -> anyhow::Result<()> {
    // With no word of any QOS, the implied one would only be noise.
    if site.qos.is_empty() && grants.places.keys().all(|name| name == NORMAL) && grants.namespaces.is_none() {
        grants = Grants::default();
    }
    let named =
        grants.places.iter().chain(partitions_of.iter().map(|(name, (setting, _))| (name, &setting.place)));
    for (name, place) in named {
        if !site.qos.contains_key(name) && name != NORMAL {
            out.notes.leave_to_do(place, format_args!("no file defines QOS {name}, so it has no limits; give the output of sacctmgr -P show qos too"));
        }
        site.qos.entry(name.clone()).or_insert_with(|| Entity::new(name, place));
    }
    let all = tree.all();
    let order = grants.order_of_defaults(&all, &mut out.notes);
    for (name, Entity { place, settings, .. }) in &mut site.qos {
        let rank =
            order.iter().position(|default| default == name).map(|position| order.len() - 1 - position);
        let (mut own_name, partitions) =
            (out.name_for(name, place)?, partitions_of.get(name).map(|(_, partitions)| partitions));
        let head = match (&grants.namespaces, rank) {
            (Some(namespaces), _) if namespaces.contains_key(name) => Some(tree.select(&namespaces[name])),
            (Some(_), _) if partitions.is_some() => None,
            (Some(_), _) => {
                let label = format!("qos.slurm.gres.dev/{own_name}");
                out.notes.leave_to_do(
                    place,
                    format_args!(
                        "no account has QOS {name}; to open it to one, label its namespace {label}=true"
                    ),
                );
                Some(json!({"namespaceSelector": {"matchLabels": {label: "true"}}}))
            }
            (None, Some(_)) => Some(tree.select(&all)),
            (None, None) => {
                out.notes
                    .differs(place, "no account has a list of QOS, so every namespace may name this one");
                Some(json!({}))
            }
        };
        if head.is_some() && !out.claim(&own_name) {
            own_name = format!("{own_name}{QOS_SUFFIX}").into();
            if !out.claim(&own_name) {
                return Err(place.error(format_args!("there is a policy named {own_name} already")));
            }
            out.notes.differs(place, format_args!("a partition has the name of QOS {name}, so pods call it {own_name}; kubectl gres sbatch takes both"));
        }
        let is_reset = !take_no_decay(settings, &mut out.notes);
        let mut pools = BTreeMap::<Scope, Limits>::new();
        for (limit, amount) in tightest(accounting.carry(settings, &mut out.notes)?) {
            pools.entry(limit.0).or_default().insert(limit, amount);
        }
        // The limits that need no pool go with the first that do.
        if let Some(for_each_job) = pools.remove(&Scope::Job) {
            pools.entry(pools.keys().next().copied().unwrap_or(Scope::All)).or_default().extend(for_each_job);
        }
        let within = Vec::from_iter(head.iter().map(|_| &own_name).chain(partitions.into_iter().flatten()));
        if let Some(mut pods) = head {
            (pods["optIn"], pods["default"]) = (true.into(), json!(rank.map(|_| true)));
            if let Some((scope, limits)) = partitions.is_none().then(|| pools.pop_first()).flatten() {
                accounting.write(&limits, per(scope), is_reset, &mut pods);
            }
            out.policy(&own_name, json!({"precedence": rank.filter(|&rank| rank > 0), "pods": pods}), place)?;
        }
        for (scope, limits) in pools {
            let mut pods: Value = json!({"within": within});
            accounting.write(&limits, per(scope), is_reset, &mut pods);
            let suffix = if scope == Scope::All {
                String::new()
            } else {
                format!("-per-{}", per(scope).to_lowercase())
            };
            out.helper_policy(
                &format!("qos-{}{suffix}", crate::parse::slug(name)),
                json!({"pods": pods}),
                place,
            )?;
        }
    }
    Ok(())
}

fn per(scope: Scope) -> &'static str {
    match scope {
        Scope::Job | Scope::All => "Policy",
        Scope::User => "User",
        Scope::Account => "Namespace",
    }
}

/// Takes out a QOS's flags, and says whether it has `NoDecay`, which also exempts it from resets.
fn take_no_decay(settings: &mut super::site::Settings, notes: &mut Notes) -> bool {
    let Some(given) = settings.take("Flags") else { return false };
    let flags = edited(&BTreeSet::new(), Some(&given));
    for flag in flags.iter().filter(|flag| !["nodecay", "denyonlimit"].contains(&&***flag)) {
        let reason = match &**flag {
            "overpartqos" | "partitiontimelimit" | "partitionmaxnodes" | "partitionminnodes" => {
                "every limit applies, and none overrides another"
            }
            "relative" => "its amounts are taken as they stand, and not as percentages, so correct them",
            _ => "it has no counterpart",
        };
        notes.dropped(&Setting { key: format!("the flag {flag}").into(), ..given.clone() }, reason);
    }
    flags.contains("nodecay")
}
