//! What the earlier steps know of the site's GPUs, and of who may use each partition and QOS.

use std::collections::{BTreeMap, BTreeSet};

use crate::parse::Name;
use crate::plugin::import::accounts::Tree;
use crate::plugin::import::nodes::gpus::GpusByNode;
use crate::plugin::import::partitions::{Partition, lists_names};
use crate::plugin::import::qos::grants::Grants;
use crate::plugin::import::setting::Settings;

pub type Namespaces = BTreeSet<Name>;

/// Who may use a partition or a QOS.
#[derive(Clone, PartialEq)]
pub enum Access {
    Anyone,
    /// The members of some Unix groups, whose accounts we cannot know.
    Groups,
    Accounts(Namespaces),
}

impl Access {
    pub fn is_nobody(&self) -> bool {
        self.is_among(&Namespaces::new())
    }

    /// Whether nobody is let in but these namespaces.
    pub fn is_among(&self, namespaces: &Namespaces) -> bool {
        matches!(self, Self::Accounts(own) if own.is_subset(namespaces))
    }

    /// Whether both may let in the same account.
    pub fn meets(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Accounts(own), Self::Accounts(others)) => !own.is_disjoint(others),
            _ => !self.is_nobody() && !other.is_nobody(),
        }
    }
}

pub struct Scene<'a> {
    pub tree: &'a Tree,
    pub gpus: &'a GpusByNode,
    /// The namespaces that may use each QOS, or `None` if every namespace may use them all.
    qos_lists: Option<&'a BTreeMap<Name, Namespaces>>,
    all_namespaces: Namespaces,
}

impl<'a> Scene<'a> {
    pub fn new(tree: &'a Tree, grants: &'a Grants, gpus: &'a GpusByNode) -> Self {
        Self { tree, gpus, qos_lists: grants.lists(), all_namespaces: tree.all_namespaces() }
    }

    pub fn has_qos_lists(&self) -> bool {
        self.qos_lists.is_some()
    }

    /// The namespaces that may use any QOS which `counts` accepts, or `None` if no account has a list of QOS.
    pub fn holders(&self, counts: impl Fn(&Name) -> bool) -> Option<Namespaces> {
        let lists = self.qos_lists?.iter().filter(|(qos, _)| counts(qos));
        Some(lists.flat_map(|(_, namespaces)| namespaces).cloned().collect())
    }

    pub fn access_to_qos(&self, qos: &Name) -> Access {
        match self.holders(|other| other == qos) {
            Some(holders) if holders != self.all_namespaces => Access::Accounts(holders),
            _ => Access::Anyone,
        }
    }

    /// Who may use the partition with a QOS that `counts` accepts.
    pub fn access_to_partition(
        &self,
        partition: &Partition,
        settings: &Settings,
        counts: impl Fn(&Name) -> bool,
    ) -> Access {
        let holders = self.holders(|qos| allows_qos(settings, qos) && counts(qos));
        let holders = holders.filter(|holders| *holders != self.all_namespaces);
        match (partition.allowed.clone(), holders) {
            (Some(allowed), Some(holders)) => Access::Accounts(&allowed & &holders),
            (Some(allowed), None) => Access::Accounts(allowed),
            (None, Some(holders)) => Access::Accounts(&holders - &partition.denied),
            (None, None) => access_by_groups(settings),
        }
    }
}

/// Who may use a partition that keeps out no account.
pub fn access_by_groups(settings: &Settings) -> Access {
    if settings.get("AllowGroups").is_some_and(lists_names) { Access::Groups } else { Access::Anyone }
}

/// Whether a partition with these settings takes jobs of this QOS.
pub fn allows_qos(settings: &Settings, qos: &str) -> bool {
    match settings.get("AllowQos").filter(|given| lists_names(given)) {
        Some(allowed) => allowed.has_item(qos),
        None => !settings.get("DenyQos").is_some_and(|denied| denied.has_item(qos)),
    }
}
