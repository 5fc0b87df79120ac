//! What the files say, in Slurm's own terms, with the place of each setting.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::notes::Notes;
use super::setting::{Place, Settings};
use crate::parse::{Name, hostlist};

/// The account that all other accounts are below. It is also the name of Slurm's administrator.
pub const ROOT: &str = "root";
/// The QOS that every site has.
pub const NORMAL: &str = "normal";
/// The most names that all hostlists together may stand for.
const MAX_NAMES: usize = 2_000_000;

/// A partition, a QOS, an account or the like. For nodes, its name is a hostlist.
#[derive(Clone, Debug, Default)]
pub struct Entity {
    pub name: Name,
    pub place: Place,
    pub settings: Settings,
}

impl Entity {
    pub fn new(name: &str, place: &Place) -> Self {
        Self { name: name.into(), place: place.clone(), settings: Settings::default() }
    }
}

/// One user in one account, and perhaps in one partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Association {
    pub user: Name,
    pub account: Name,
    pub partition: Name,
}

#[derive(Default)]
pub struct Site {
    /// Whether any file has settings of slurm.conf for the whole cluster. If so, a setting that is missing has its default.
    pub has_slurm_conf: bool,
    pub global: Settings,
    /// The first cluster that a dump or a command names.
    pub cluster: Option<Name>,
    pub nodes: Vec<Entity>,
    pub node_sets: Vec<Entity>,
    pub partitions: Vec<Entity>,
    /// The lines of gres.conf.
    pub gres: Vec<Entity>,
    /// The `SwitchName` lines of topology.conf.
    pub switches: Vec<Entity>,
    /// The `BlockName` lines of topology.conf, whose order matters.
    pub blocks: Vec<Entity>,
    /// The names of QOS, accounts and users are in lower case, as sacctmgr stores them.
    pub qos: BTreeMap<Name, Entity>,
    pub accounts: BTreeMap<Name, Entity>,
    pub users: BTreeMap<Association, Entity>,
    pub reservations: Vec<Entity>,
    pub name_count: NameCount,
}

/// Counts the names that hostlists and commands stand for, so that a short file cannot make the import run for long.
#[derive(Default)]
pub struct NameCount(Cell<usize>);

impl NameCount {
    pub fn add(&self, count: usize, place: &Place) -> anyhow::Result<()> {
        self.0.set(self.0.get() + count);
        if self.0.get() > MAX_NAMES {
            return Err(place.error(format_args!("the lists so far stand for more than {MAX_NAMES} names")));
        }
        Ok(())
    }

    pub fn expand_hostlist(&self, text: &str, place: &Place, notes: &mut Notes) -> anyhow::Result<Vec<Name>> {
        if text.contains('_') {
            notes.differs(place, "the name of a Kubernetes node has no _, so - takes its place");
        }
        let names = hostlist::expand(&text.replace('_', "-")).map_err(|cause| place.error(cause))?;
        self.add(names.len(), place)?;
        Ok(names)
    }
}
