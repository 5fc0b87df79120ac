//! What each pod and GpuBooking holds of the GPUs that teams use, and which part of that is beyond its team's guarantee.
//!
//! That part joins the holder's rate under a name of its own, such as `borrowed+gpu`. So the ledger and the history
//! add up borrowed time as they do any TRES.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::rate::{Rate, Sums, is_counted};
use crate::model::cluster::Cluster;
use crate::model::cluster::stakes::Holder;
use crate::model::node::Node;
use crate::model::resource_list::ResourceList;
use crate::model::teams::stocks::Devices;
use crate::model::teams::tree::{ROOT, TeamId};
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};
use crate::parse::tres::Tres;

/// No TRES that a policy can name has a `+`, so no limit counts what is recorded under this prefix.
const PREFIX: &str = "borrowed+";

/// What one pod or open GpuBooking holds of one resource on one node.
pub struct Holding<'a> {
    pub holder: Holder<'a>,
    pub team: TeamId,
    pub devices: Devices<'a>,
    pub node: &'a Node,
    pub resource: &'a Name,
    pub amount: i64,
}

/// Every holding of a stock, or of GPUs that are in none. As in the teams' sums, nodes that are down are left out.
pub fn holdings(cluster: &Cluster, now: Time) -> Vec<Holding<'_>> {
    let teams = &cluster.teams;
    let mut holdings = Vec::new();
    if teams.tree.teams.is_empty() {
        return holdings;
    }
    for node_info in cluster.node_infos().filter(|node_info| !node_info.node.is_down()) {
        let node = &*node_info.node;
        let mut pods = None;
        for (devices, resource) in teams.stocks.devices_on(node) {
            let pods = pods.get_or_insert_with(|| cluster.pods_that_hold(node_info, now));
            for (holder, amount) in cluster.holders(node_info, pods, resource, now).of_teams {
                let team = teams.tree.team_of(holder.namespace()).id();
                holdings.push(Holding { holder, team, devices, node, resource, amount });
            }
        }
    }
    holdings
}

/// The order in which holders fill their team's guarantee. The fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Seniority<'a> {
    is_leaving: bool,
    is_preemptible: bool,
    priority: Reverse<i32>,
    since: Time,
    key: &'a Name,
}

impl<'a> Seniority<'a> {
    fn of(holder: Holder<'a>) -> Self {
        let key = holder.key();
        match holder {
            Holder::Booking { .. } => {
                Self { is_leaving: false, is_preemptible: false, priority: Reverse(i32::MAX), since: 0, key }
            }
            Holder::Pod(pod) => Self {
                is_leaving: pod.deletion_timestamp.is_some(),
                is_preemptible: pod.traits.preemptible,
                priority: Reverse(pod.priority),
                since: pod.bound.unwrap_or(NEVER),
                key,
            },
        }
    }
}

#[derive(Debug, Default)]
pub struct Borrowing {
    /// What is borrowed, by the holder's [key](Holder::key) and then by node.
    by_holder: HashMap<Name, BTreeMap<Name, ResourceList>>,
    /// The revision of the cluster that it was worked out for.
    revision: Option<u64>,
}

impl Borrowing {
    /// The teams must have been counted. The namespaces that are in no quota are taken to share what nobody is guaranteed.
    pub fn of(cluster: &Cluster, now: Time) -> Self {
        let mut by_guarantee = BTreeMap::<_, Vec<Holding>>::new();
        for holding in holdings(cluster, now) {
            by_guarantee.entry((holding.team, holding.devices)).or_default().push(holding);
        }
        let mut borrowing = Self { revision: Some(cluster.revision()), ..Self::default() };
        for ((team, devices), holdings) in by_guarantee {
            let own = match (team, devices) {
                (ROOT, Devices::Unowned(_)) => continue,
                (ROOT, Devices::Stock(stock)) => {
                    cluster.teams.sums.by_stock[stock].capacity - cluster.teams.guaranteed(ROOT, devices)
                }
                _ => cluster.teams.guaranteed(team, devices),
            };
            borrowing.add_beyond(own, holdings);
        }
        borrowing
    }

    pub fn is_up_to_date(&self, cluster: &Cluster) -> bool {
        self.revision == Some(cluster.revision())
    }

    /// Adds what is left of one team's holdings once they have filled its guarantee.
    fn add_beyond(&mut self, guaranteed: i64, mut holdings: Vec<Holding>) {
        if holdings.iter().map(|holding| holding.amount).fold(0, i64::saturating_add) <= guaranteed {
            return;
        }
        holdings.sort_by_key(|holding| Seniority::of(holding.holder));
        let mut unfilled = guaranteed;
        for Holding { holder, node, resource, amount, .. } in holdings {
            let covered = amount.min(unfilled);
            unfilled -= covered;
            if covered < amount {
                let by_node = self.by_holder.entry(holder.key().clone()).or_default();
                by_node.entry(node.name.clone()).or_default().add_one(resource, amount - covered);
            }
        }
    }

    /// The keys of the holders that borrow something else than they did `before`.
    pub fn changes_since(&self, before: &Self) -> Vec<Name> {
        let keys = self
            .by_holder
            .keys()
            .chain(before.by_holder.keys().filter(|key| !self.by_holder.contains_key(*key)));
        let mut changed: Vec<_> =
            keys.filter(|key| self.by_holder.get(*key) != before.by_holder.get(*key)).cloned().collect();
        changed.sort_unstable();
        changed
    }

    /// Adds to a holder's rate how much it borrows of each TRES in that rate.
    pub fn add_to(&self, rate: &mut Rate, cluster: &Cluster, key: &str) {
        let Some(by_node) = self.by_holder.get(key) else { return };
        for (tres, whole) in rate.clone() {
            let on_nodes = by_node.iter().filter_map(|(node, amounts)| {
                Some(cluster.catalog.count_on(&tres, amounts, &cluster.node_info(node)?.node))
            });
            let amount = on_nodes.fold(0, i64::saturating_add).min(whole);
            if amount > 0 {
                rate.insert(Tres { name: format!("{PREFIX}{}", tres.name).into(), kind: tres.kind }, amount);
            }
        }
    }
}

/// Whether a recorded TRES is the borrowed part of another.
pub fn is_borrowed_part(recorded: &Tres) -> bool {
    recorded.name.starts_with(PREFIX)
}

/// Like [`is_counted`], for the borrowed part of a TRES.
pub fn is_counted_as_borrowed(cluster: &Cluster, asked: &Tres, recorded: &Tres) -> bool {
    let Some(name) = recorded.name.strip_prefix(PREFIX) else { return false };
    is_counted(cluster, asked, &Tres::new(name, recorded.kind.as_deref()))
}

/// Like [`Sums::get`], for the borrowed part of a TRES.
pub fn borrowed_in(cluster: &Cluster, sums: &Sums, tres: &Tres) -> i128 {
    let parts = sums.0.iter().filter(|(recorded, _)| is_counted_as_borrowed(cluster, tres, recorded));
    parts.fold(0, |sum, (_, amount)| sum.saturating_add(*amount))
}
