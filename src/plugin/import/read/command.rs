//! One command of sacctmgr, such as `modify user ada where account=physics set MaxJobs=4`, and what it does to the site.

use super::change::{Change, apply_all, settings_of};
use crate::parse::Name;
use crate::plugin::import::notes::Notes;
use crate::plugin::import::setting::{Place, Setting, lower};
use crate::plugin::import::site::{Association, Entity, NORMAL, ROOT, Site};

/// Looking at so many associations takes about as long as expanding one name, and counts as one name.
const SCANNED_PER_NAME: usize = 50;

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Add,
    Modify,
    Delete,
    Show,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Qos,
    Account,
    User,
    Cluster,
}

const VERBS: [(&str, Verb); 9] = [
    ("add", Verb::Add),
    ("create", Verb::Add),
    ("modify", Verb::Modify),
    ("update", Verb::Modify),
    ("delete", Verb::Delete),
    ("remove", Verb::Delete),
    ("show", Verb::Show),
    ("list", Verb::Show),
    ("dump", Verb::Show),
];
const KINDS: [(&str, Kind); 5] = [
    ("qos", Kind::Qos),
    ("accounts", Kind::Account),
    ("acct", Kind::Account),
    ("users", Kind::User),
    ("clusters", Kind::Cluster),
];

impl Verb {
    pub fn parse(word: &str) -> Option<Self> {
        first_abbreviated_by(word, &VERBS)
    }
}

impl Kind {
    pub fn parse(word: &str) -> Option<Self> {
        first_abbreviated_by(word, &KINDS)
    }
}

fn first_abbreviated_by<T: Copy>(word: &str, choices: &[(&str, T)]) -> Option<T> {
    if word.is_empty() {
        return None;
    }
    let word = word.to_ascii_lowercase();
    choices.iter().find(|(name, _)| name.starts_with(&word)).map(|&(_, choice)| choice)
}

/// The part of a command that a word is in. All of an `add` counts as `Set`.
#[derive(Clone, Copy, PartialEq)]
enum Clause {
    Where,
    Set,
}

pub struct Command<'a> {
    verb: Verb,
    kind: Kind,
    place: &'a Place,
    names: Vec<Name>,
    /// For a command on users, their accounts and partitions. In choosing users, an empty list stands for all.
    accounts: Vec<Name>,
    partitions: Vec<Name>,
    clusters: Vec<Name>,
    changes: Vec<Change>,
}

impl<'a> Command<'a> {
    /// `words` are the words after the verb and the kind.
    pub fn parse(verb: Verb, kind: Kind, words: &[&str], place: &'a Place) -> anyhow::Result<Self> {
        let mut command = Self {
            verb,
            kind,
            place,
            names: Vec::new(),
            accounts: Vec::new(),
            partitions: Vec::new(),
            clusters: Vec::new(),
            changes: Vec::new(),
        };
        let first_clause = if verb == Verb::Add { Clause::Set } else { Clause::Where };
        let mut clause = first_clause;
        for word in words {
            match word.to_ascii_lowercase().as_str() {
                "set" => clause = Clause::Set,
                "where" => clause = first_clause,
                _ => command.add_word(word, clause)?,
            }
        }
        let chooses_users_by_account =
            kind == Kind::User && verb != Verb::Add && !command.accounts.is_empty();
        if command.names.is_empty() && !chooses_users_by_account {
            return Err(place.error("the command has no name"));
        }
        Ok(command)
    }

    fn add_word(&mut self, word: &str, clause: Clause) -> anyhow::Result<()> {
        // A bare word is a name, but not among the settings, where it is more likely a slip.
        let is_name = !word.contains('=') && (clause == Clause::Where || self.changes.is_empty());
        let change =
            if is_name { Change::new("Name", word, self.place) } else { Change::parse(word, self.place)? };
        let key = &change.setting.key;
        if let Some(list) = self.list_chosen_by(key, clause) {
            list.extend(change.setting.items().map(lower));
        } else if clause == Clause::Set {
            self.changes.push(change);
        } else {
            return Err(self.place.error(format_args!(
                "cannot choose by {key}; choose by name, or import the output of sacctmgr dump"
            )));
        }
        Ok(())
    }

    /// If this key says what the command applies to, the list that its values go into.
    fn list_chosen_by(&mut self, key: &str, clause: Clause) -> Option<&mut Vec<Name>> {
        if key == "Cluster" && matches!(self.kind, Kind::Account | Kind::User) {
            return Some(&mut self.clusters);
        }
        if self.verb == Verb::Modify && clause == Clause::Set {
            return None;
        }
        match (key, self.kind) {
            ("Name", _)
            | ("Account", Kind::Account)
            | ("User", Kind::User)
            | ("Cluster", Kind::Cluster)
            | ("QOS", Kind::Qos) => Some(&mut self.names),
            ("Account", Kind::User) => Some(&mut self.accounts),
            ("Partition", Kind::User) => Some(&mut self.partitions),
            _ => None,
        }
    }

    pub fn run(mut self, site: &mut Site, notes: &mut Notes) -> anyhow::Result<()> {
        // A cluster's settings are those of its root account.
        if self.kind == Kind::Cluster {
            self.clusters = std::mem::replace(&mut self.names, vec![ROOT.into()]);
        }
        if let Some(first) = self.clusters.first() {
            let in_slurm_conf = site.global.get("ClusterName").map(|given| lower(&given.value));
            let preferred =
                in_slurm_conf.filter(|name| self.clusters.contains(name)).unwrap_or(first.clone());
            let own = site.cluster.get_or_insert(preferred);
            if !self.clusters.contains(own) {
                notes.left_out(self.place, format_args!("the command is for another cluster than {own}"));
                return Ok(());
            }
        }
        let sizes = [self.names.len(), self.accounts.len(), self.partitions.len(), self.changes.len()];
        let combinations = sizes.into_iter().map(|size| size.max(1)).product();
        site.name_count.add(combinations, self.place)?;
        match (self.kind, self.verb) {
            (Kind::User, _) => self.run_on_users(site, notes),
            (_, Verb::Delete) => self.delete_qos_or_accounts(site),
            _ => self.change_qos_or_accounts(site, notes),
        }
    }

    fn change_qos_or_accounts(&self, site: &mut Site, notes: &mut Notes) -> anyhow::Result<()> {
        let entities = if self.kind == Kind::Qos { &mut site.qos } else { &mut site.accounts };
        for name in &self.names {
            let exists = entities.contains_key(name) || name == ROOT || name == NORMAL;
            if self.verb == Verb::Modify && !exists {
                notes.differs(
                    self.place,
                    format_args!("no earlier line adds {name}, so it is taken to exist"),
                );
            }
            apply_all(&self.changes, settings_of(entities, name, self.place))?;
        }
        Ok(())
    }

    /// A deleted QOS also leaves the associations' lists, and a deleted account takes its users with it.
    fn delete_qos_or_accounts(&self, site: &mut Site) -> anyhow::Result<()> {
        let entities = if self.kind == Kind::Qos { &mut site.qos } else { &mut site.accounts };
        for name in &self.names {
            entities.remove(name);
        }
        site.name_count.add((site.users.len() + site.accounts.len()) / SCANNED_PER_NAME, self.place)?;
        if self.kind == Kind::Qos {
            for entity in site.accounts.values_mut().chain(site.users.values_mut()) {
                forget_qos(entity, &self.names);
            }
        } else {
            site.users.retain(|association, _| !self.names.contains(&association.account));
        }
        Ok(())
    }

    fn run_on_users(mut self, site: &mut Site, notes: &mut Notes) -> anyhow::Result<()> {
        let associations =
            if self.verb == Verb::Add { self.new_associations() } else { self.chosen_associations(site)? };
        if self.verb == Verb::Delete {
            for association in &associations {
                site.users.remove(association);
            }
            return Ok(());
        }
        if associations.is_empty() {
            for change in &self.changes {
                notes.dropped(&change.setting, "no earlier line puts this user in an account");
            }
        }
        for association in associations {
            let user = Entity::new(&association.user, self.place);
            apply_all(&self.changes, &mut site.users.entry(association).or_insert(user).settings)?;
        }
        Ok(())
    }

    /// One association for each account, user and partition. With no accounts, the users join their `DefaultAccount`.
    fn new_associations(&mut self) -> Vec<Association> {
        if self.accounts.is_empty()
            && let Some(default) = self.changes.iter().find(|change| change.setting.key == "DefaultAccount")
        {
            self.accounts.push(lower(&default.setting.value));
        }
        if self.partitions.is_empty() {
            self.partitions.push(Name::default());
        }
        let mut associations = Vec::new();
        for account in &self.accounts {
            for user in &self.names {
                for partition in &self.partitions {
                    associations.push(Association {
                        account: account.clone(),
                        user: user.clone(),
                        partition: partition.clone(),
                    });
                }
            }
        }
        associations
    }

    /// The site's associations that have the command's users, accounts and partitions.
    fn chosen_associations(&self, site: &Site) -> anyhow::Result<Vec<Association>> {
        let allows = |list: &[Name], name: &Name| list.is_empty() || list.contains(name);
        let is_chosen = |association: &&Association| {
            allows(&self.accounts, &association.account) && allows(&self.partitions, &association.partition)
        };
        if self.names.is_empty() {
            site.name_count.add(site.users.len() / SCANNED_PER_NAME, self.place)?;
            return Ok(site.users.keys().filter(is_chosen).cloned().collect());
        }
        let of_users = self.names.iter().flat_map(|user| associations_of(site, user));
        Ok(of_users.filter(is_chosen).cloned().collect())
    }
}

/// Associations are sorted by their user first, so this needs no scan of all of them.
fn associations_of<'a>(site: &'a Site, user: &'a Name) -> impl Iterator<Item = &'a Association> {
    let first = Association { user: user.clone(), account: Name::default(), partition: Name::default() };
    let from_first = site.users.range(first..).map(|(association, _)| association);
    from_first.take_while(move |association| association.user == *user)
}

fn forget_qos(entity: &mut Entity, deleted: &[Name]) {
    for key in ["QOS", "DefaultQOS"] {
        let Some(given) = entity.settings.take(key) else { continue };
        let is_kept = |item: &&str| !deleted.contains(&lower(item.trim_start_matches(['+', '-'])));
        let kept: Vec<_> = given.items().filter(is_kept).collect();
        if !kept.is_empty() {
            entity.settings.set(Setting::new(key, &kept.join(","), &given.place));
        }
    }
}
