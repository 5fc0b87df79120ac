//! How each team uses its guarantee. The status of GpuQuotas and the metrics both show these figures.

use std::collections::BTreeMap;

use super::lending::{self, Use};
use crate::model::cluster::Cluster;
use crate::model::node::Health;
use crate::model::pod::Pod;
use crate::model::teams::Teams;
use crate::model::teams::stocks::Devices;
use crate::model::teams::tree::{ROOT, Team, TeamId};
use crate::parse::time::Time;
use crate::parse::tres::Tres;
use crate::quota::borrowing::holdings;

/// The figures of a team and its children for one type.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub guaranteed: i64,
    pub used: i64,
    pub borrowed: i64,
    pub lent: i64,
    pub waiting: i64,
}

/// A team's figures for each type that its quota names, or that it uses or waits for.
pub type ByType = BTreeMap<Tres, Figures>;

/// What the teams use and ask for of one type.
struct Demand {
    /// Both are by team.
    used: Vec<i64>,
    waiting: Vec<i64>,
    /// What preemptible pods hold on nodes that are closed to new pods. That is in no stock's capacity.
    beside_capacity: i64,
}

impl Demand {
    fn none(teams: &Teams) -> Self {
        let zeros = vec![0; teams.tree.teams.len()];
        Self { used: zeros.clone(), waiting: zeros, beside_capacity: 0 }
    }
}

/// Each team's figures, by team. The teams must have been counted.
pub fn of_teams<'a>(cluster: &'a Cluster, waiting: impl Iterator<Item = &'a Pod>, now: Time) -> Vec<ByType> {
    let teams = &cluster.teams;
    if teams.tree.teams.is_empty() {
        return Vec::new();
    }
    let mut children = vec![Vec::new(); teams.tree.teams.len()];
    for team in &teams.tree.teams {
        if let Some(parent) = team.parent() {
            children[parent].push(team.id());
        }
    }
    let mut by_team = vec![ByType::new(); children.len()];
    for (devices, demand) in demands(cluster, waiting, now) {
        let uses = uses(teams, devices, &demand);
        let lent = lending::lent(&children, &uses);
        for (id, team) in teams.tree.teams.iter().enumerate() {
            let Use { guaranteed, used } = uses[id];
            let borrowed = uses[id].borrowed();
            let figures = Figures { guaranteed, used, borrowed, lent: lent[id], waiting: demand.waiting[id] };
            if figures != Figures::default() || names(teams, team, devices) {
                by_team[id].insert(name_for(teams, id, devices), figures);
            }
        }
    }
    by_team
}

fn demands<'a>(
    cluster: &'a Cluster,
    waiting: impl Iterator<Item = &'a Pod>,
    now: Time,
) -> BTreeMap<Devices<'a>, Demand> {
    let teams = &cluster.teams;
    let stocks = (0..teams.stocks.list.len()).map(|stock| (Devices::Stock(stock), Demand::none(teams)));
    let mut demands: BTreeMap<_, _> = stocks.collect();
    for holding in holdings(cluster, now) {
        let demand = demands.entry(holding.devices).or_insert_with(|| Demand::none(teams));
        add_along(&teams.tree.teams[holding.team].path, holding.amount, &mut demand.used);
        if holding.node.health != Health::Up && holding.holder.is_preemptible() {
            demand.beside_capacity += holding.amount;
        }
    }
    for pod in waiting.filter(|pod| pod.governed && !cluster.waits_for_reservation(pod, now)) {
        let team = teams.tree.team_of(&pod.namespace);
        for (devices, amount) in teams.stocks.asked_once_by(pod, &team.guarantee) {
            let demand = demands.entry(devices).or_insert_with(|| Demand::none(teams));
            add_along(&team.path, amount, &mut demand.waiting);
        }
    }
    demands
}

fn add_along(path: &[TeamId], amount: i64, sums: &mut [i64]) {
    for &team in path {
        sums[team] = sums[team].saturating_add(amount);
    }
}

/// By team, as [`lending::lent`] takes them.
fn uses(teams: &Teams, devices: Devices, demand: &Demand) -> Vec<Use> {
    let of_team = |(team, &used)| Use { guaranteed: teams.guaranteed(team, devices), used };
    let mut uses: Vec<_> = demand.used.iter().enumerate().map(of_team).collect();
    if let Devices::Stock(stock) = devices {
        uses[ROOT].guaranteed = teams.sums.by_stock[stock].capacity + demand.beside_capacity;
    }
    uses
}

/// Whether the team's quota names these devices.
fn names(teams: &Teams, team: &Team, devices: Devices) -> bool {
    let Devices::Stock(stock) = devices else { return false };
    let mut guarantee = team.quota.iter().flat_map(|quota| &quota.guarantee);
    guarantee.any(|(name, _)| teams.stocks.list[stock].names.contains(name))
}

fn name_for(teams: &Teams, team: TeamId, devices: Devices) -> Tres {
    match devices {
        Devices::Stock(stock) => teams.name_for(team, stock).clone(),
        Devices::Unowned(label) => Tres::new("gpu", Some(label)),
    }
}
