//! Works out from the associations which namespaces may use each QOS, and which QOS is each namespace's default.

use std::collections::{BTreeMap, BTreeSet};

use crate::parse::{Name, listed};
use crate::plugin::import::accounts::{Account, Tree};
use crate::plugin::import::notes::Notes;
use crate::plugin::import::setting::{Place, Setting, Settings, lower};
use crate::plugin::import::site::{NORMAL, Site};

/// What the associations say of each QOS.
#[derive(Default)]
pub struct Grants {
    /// Whether there are accounts, and any association has a list of QOS. If not, `namespaces` means nothing.
    pub(super) has_lists: bool,
    /// The namespaces that may use each QOS.
    pub(super) namespaces: BTreeMap<Name, BTreeSet<Name>>,
    /// Each namespace's default QOS.
    defaults: BTreeMap<Name, Name>,
    /// Where each QOS is first named.
    pub(super) places: BTreeMap<Name, Place>,
}

/// The settings `QOS` and `DefaultQOS` of an account or a user.
#[derive(Default)]
struct Given {
    list: Option<Setting>,
    default: Option<Setting>,
}

/// The QOS that an account may use, and its default.
#[derive(Clone)]
struct AccountQos {
    list: BTreeSet<Name>,
    default: Option<Name>,
}

impl AccountQos {
    /// If no default is set, it is the list's only QOS, or else `normal` if the list has that.
    fn with_implied_default(mut self) -> Self {
        if self.default.is_none() {
            let implied = if self.list.len() == 1 { self.list.first() } else { self.list.get(NORMAL) };
            self.default = implied.cloned();
        }
        self
    }

    /// Adds what one of the account's users was given. `inherited` is the list that the user would have otherwise.
    fn add_user(&mut self, given: Given, inherited: &BTreeSet<Name>, notes: &mut Notes) {
        if let Some(list) = given.list {
            let own = edit_list(inherited, &list);
            if own != *inherited {
                notes.differs(&list.place, "a QOS is open to whole namespaces, so each user of the account gets every QOS that any of them had");
                self.list.extend(own);
            }
        }
        if let Some(default) = given.default {
            let name = lower(&default.value);
            match &self.default {
                None => self.default = Some(name),
                Some(of_account) if *of_account == name => {}
                Some(_) => notes.dropped(&default, "a default QOS holds for a whole namespace"),
            }
        }
    }
}

/// Applies a list such as `normal,high`, which replaces the inherited list, or `+high,-low`, which changes it.
pub fn edit_list(inherited: &BTreeSet<Name>, given: &Setting) -> BTreeSet<Name> {
    let only_changes = given.items().all(|item| item.starts_with(['+', '-']));
    let mut list = if only_changes { inherited.clone() } else { BTreeSet::new() };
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
        let mut grants = Self::default();
        let inherited = grants.take_from_accounts(site, tree);
        let mut granted: Vec<_> = inherited.iter().cloned().map(AccountQos::with_implied_default).collect();
        for (association, user) in &mut site.users {
            let index = tree.index_of(&association.account);
            let given = grants.take_given(&mut user.settings);
            granted[index].add_user(given, &inherited[index].list, notes);
        }
        for (account, qos) in tree.accounts.iter().zip(granted) {
            grants.grant(account, qos, notes);
        }
        if tree.has_only_root() {
            grants.has_lists = false;
        }
        grants
    }

    /// The namespaces that may use each QOS, or `None` if every namespace may use them all.
    pub fn lists(&self) -> Option<&BTreeMap<Name, BTreeSet<Name>>> {
        self.has_lists.then_some(&self.namespaces)
    }

    /// For each account of the tree, what it sets or inherits from its parents.
    fn take_from_accounts(&mut self, site: &mut Site, tree: &Tree) -> Vec<AccountQos> {
        let mut all = Vec::<AccountQos>::new();
        for account in &tree.accounts {
            let given = match site.accounts.get_mut(&account.name) {
                Some(entity) => self.take_given(&mut entity.settings),
                None => Given::default(),
            };
            let mut qos = match account.parent {
                Some(parent) => all[parent].clone(),
                None => AccountQos { list: BTreeSet::from([NORMAL.into()]), default: None },
            };
            if let Some(list) = given.list {
                qos.list = edit_list(&qos.list, &list);
            }
            if let Some(default) = given.default {
                qos.default = Some(lower(&default.value));
            }
            all.push(qos);
        }
        all
    }

    /// Takes out an association's settings, and records where they name each QOS.
    fn take_given(&mut self, settings: &mut Settings) -> Given {
        let list = settings.take("QOS");
        let default = settings.take("DefaultQOS");
        for setting in list.iter().chain(&default) {
            for item in setting.items() {
                let name = lower(item.trim_start_matches(['+', '-']));
                self.places.entry(name).or_insert(setting.place.clone());
            }
        }
        self.has_lists |= list.is_some();
        Given { list, default }
    }

    fn grant(
        &mut self,
        account: &Account,
        AccountQos { mut list, mut default }: AccountQos,
        notes: &mut Notes,
    ) {
        let Some(namespace) = &account.namespace else { return };
        if default.is_none()
            && let Some(first) = list.first()
        {
            notes.differs(
                &account.place,
                format_args!(
                    "the account has no default QOS, so {first} is that, lest its pods escape them all"
                ),
            );
            default = Some(first.clone());
        }
        if let Some(default) = default {
            list.insert(default.clone());
            self.defaults.insert(namespace.clone(), default);
        }
        for name in list {
            self.places.entry(name.clone()).or_insert(account.place.clone());
            self.namespaces.entry(name).or_default().insert(namespace.clone());
        }
    }

    /// The QOS that are some namespace's default, from the highest precedence to the lowest.
    ///
    /// A default policy is the default of every namespace that may use it, unless a policy of higher precedence is. So
    /// each round looks at the namespaces that have no default yet, and takes the QOS that none of them would get
    /// wrongly. If there is no such QOS, the round takes the QOS that the fewest would get wrongly.
    pub(super) fn order_of_defaults(&self, all_namespaces: &BTreeSet<Name>, notes: &mut Notes) -> Vec<Name> {
        let namespaces_of = |qos: &Name| match self.namespaces.get(qos) {
            Some(namespaces) if self.has_lists => namespaces,
            _ => all_namespaces,
        };
        let mut unsettled = self.defaults.clone();
        let mut order = Vec::new();
        loop {
            let would_get_wrongly = |qos: &Name| -> Vec<&Name> {
                let wants_another =
                    |namespace: &&Name| unsettled.get(*namespace).is_some_and(|default| default != qos);
                namespaces_of(qos).iter().filter(wants_another).collect()
            };
            let candidates: BTreeSet<&Name> = unsettled.values().collect();
            let Some(&best) = candidates.iter().min_by_key(|qos| would_get_wrongly(qos).len()) else {
                return order;
            };
            let mut round: Vec<Name> =
                candidates.into_iter().filter(|qos| would_get_wrongly(qos).is_empty()).cloned().collect();
            if round.is_empty() {
                let namespaces = listed(would_get_wrongly(best));
                notes.differs(
                    &self.places[best],
                    format_args!(
                        "QOS {best} is the default wherever it may be used, and so also in {namespaces}"
                    ),
                );
                round.push(best.clone());
            }
            for namespace in round.iter().flat_map(namespaces_of) {
                unsettled.remove(namespace);
            }
            order.extend(round);
        }
    }
}
