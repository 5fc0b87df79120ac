//! What a GpuQuota's status says.

pub mod figures;
mod lending;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use self::figures::{ByType, Figures};
use super::condition::{ConditionValue, condition};
use crate::api::quota::{Amounts, FULLY_GUARANTEED, QuotaStatus, READY};
use crate::model::cluster::Cluster;
use crate::model::teams::stocks::StockId;
use crate::model::teams::tree::{ROOT, TeamId};
use crate::parse::time::Time;
use crate::parse::{Invalid, listed};

/// How many faults a condition names.
const MAX_FAULTS: usize = 5;

/// What we know of one GpuQuota as the API server has it.
pub struct Subject<'a> {
    pub name: &'a str,
    pub generation: i64,
    pub invalid: Option<&'a Invalid>,
    pub conditions: &'a [Condition],
}

/// What the statuses of all quotas are made from.
pub struct Survey<'a> {
    cluster: &'a Cluster,
    /// By team.
    figures: Vec<ByType>,
    /// By stock, how many devices the nodes have, whether they can be used or not.
    installed: Vec<i64>,
    now: Time,
}

impl<'a> Survey<'a> {
    /// `figures` are those of [`figures::of_teams`].
    pub fn new(cluster: &'a Cluster, figures: Vec<ByType>, now: Time) -> Self {
        let stocks = &cluster.teams.stocks;
        let mut installed = vec![0i64; stocks.list.len()];
        for node in cluster.node_infos().map(|node_info| &node_info.node) {
            for (stock, resource) in stocks.on(&node.name) {
                installed[*stock] = installed[*stock].saturating_add(node.installed.get(resource));
            }
        }
        Self { cluster, figures, installed, now }
    }

    pub fn status_of(&self, quota: &Subject) -> QuotaStatus {
        // A quota has no team if it never had a valid spec.
        let team = self.cluster.teams.tree.by_quota.get(quota.name).copied();
        let mut status = team.map(|team| amounts_of(&self.figures[team])).unwrap_or_default();
        let fullness = match team {
            Some(team) => self.fullness(team),
            None => ConditionValue::no("Invalid", "nothing is guaranteed until the spec is valid"),
        };
        for (type_, value) in [(READY, self.readiness(quota, team)), (FULLY_GUARANTEED, fullness)] {
            status.conditions.push(condition(type_, &value, quota.generation, quota.conditions, self.now));
        }
        status
    }

    fn readiness(&self, quota: &Subject, team: Option<TeamId>) -> ConditionValue {
        if let Some(invalid) = quota.invalid {
            let mut value = ConditionValue::invalid(invalid);
            if team.is_some() {
                value.message += "; meanwhile, the last valid spec stays in force";
            }
            return value;
        }
        let faults = self.cluster.teams.tree.faults.get(quota.name).map_or(&[][..], Vec::as_slice);
        let Some(first) = faults.first() else { return ConditionValue::yes("InForce", "in force") };
        let named = faults.iter().take(MAX_FAULTS);
        let mut texts: Vec<_> =
            named.map(|fault| format!("{fault}; meanwhile, {}", fault.meanwhile())).collect();
        if faults.len() > MAX_FAULTS {
            texts.push(format!("it has {} more faults", faults.len() - MAX_FAULTS));
        }
        ConditionValue::no(first.reason(), texts.join(". Also, "))
    }

    fn fullness(&self, team: TeamId) -> ConditionValue {
        let shrunk: Vec<_> =
            (0..self.installed.len()).filter_map(|stock| self.shrinkage(team, stock)).collect();
        let Some(first) = shrunk.first() else {
            return ConditionValue::yes("Covered", "the cluster covers the whole guarantee");
        };
        let texts: Vec<_> = shrunk.iter().take(MAX_FAULTS).map(|value| value.message.as_str()).collect();
        ConditionValue::no(first.reason, texts.join(". Also, "))
    }

    /// Why the team is guaranteed less of a stock than its quota says, if it is.
    fn shrinkage(&self, team: TeamId, stock: StockId) -> Option<ConditionValue> {
        let teams = &self.cluster.teams;
        let sums = &teams.sums.by_stock[stock];
        let written = teams.tree.teams[team].guarantee[stock];
        if written <= sums.guaranteed[team] {
            return None;
        }
        let name = teams.name_for(team, stock);
        let total = teams.tree.teams[ROOT].guarantee[stock];
        let installed = self.installed[stock];
        let (reason, cause) = if teams.stocks.list[stock].is_on_no_node() {
            ("GresOnNoNode", "no node has it".into())
        } else if installed < total {
            let cause = format!("all guarantees add up to {total}, and the cluster has only {installed}");
            ("GuaranteesExceedCluster", cause)
        } else {
            let cause = format!(
                "all guarantees add up to {total}, and only {} of the cluster's {installed} are left to the teams; the \
                 rest are reserved, down, cordoned or held by exempt pods",
                sums.capacity
            );
            ("TooFewAvailable", cause)
        };
        let message =
            format!("{name} has shrunk from {written} to {}, because {cause}", sums.guaranteed[team]);
        Some(ConditionValue::no(reason, message))
    }
}

/// A status without conditions.
fn amounts_of(by_type: &ByType) -> QuotaStatus {
    let mut status = QuotaStatus::default();
    let mut add = |column: &str, pick: fn(&Figures) -> i64| -> Amounts {
        let amounts = by_type.iter().map(|(tres, figures)| (tres, pick(figures)));
        status.columns.insert(column.into(), as_column(amounts.clone()));
        amounts.map(|(tres, amount)| (tres.to_string(), amount.to_string())).collect()
    };
    status.guaranteed = add("guarantee", |figures| figures.guaranteed);
    status.used = add("used", |figures| figures.used);
    status.borrowed = add("borrowed", |figures| figures.borrowed);
    status.lent = add("lent", |figures| figures.lent);
    status.waiting = add("waiting", |figures| figures.waiting);
    status
}

/// Such as `gpu:a100=8, gpu:h100=64`. Types of which there is nothing are left out.
fn as_column(amounts: impl Iterator<Item = (impl std::fmt::Display, i64)>) -> String {
    let parts: Vec<_> =
        amounts.filter(|(_, amount)| *amount > 0).map(|(tres, amount)| format!("{tres}={amount}")).collect();
    if parts.is_empty() { "0".into() } else { listed(parts) }
}
