//! The metrics that are read from the cache at each scrape.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::api::reservation::Phase;
use crate::cache::Cache;
use crate::model::cluster::Cluster;
use crate::model::policy::pools::{Per, PoolId};
use crate::parse::Name;
use crate::parse::time::Time;
use crate::parse::tres::{self, Tres};
use crate::quota::spending::{self, BudgetUse};
use crate::quota::usage::{LimitedPolicy, Usage};
use crate::status::occupancy::{self, Gpus};
use crate::status::quota::figures::Figures;
use crate::status::reservation::assess;

/// The most series of each metric that has a namespace's name.
const MAX_NAMESPACE_SERIES: usize = 500;

pub type Labels = Vec<(&'static str, String)>;

pub struct GaugeFamily {
    pub name: &'static str,
    pub help: &'static str,
    pub values: Vec<(Labels, f64)>,
}

/// A gauge without labels.
fn single(name: &'static str, help: &'static str, value: usize) -> GaugeFamily {
    GaugeFamily { name, help, values: vec![(Labels::new(), value as f64)] }
}

pub fn read(cache: &Cache, is_scheduler_up: &AtomicBool) -> Vec<GaugeFamily> {
    let leadership = cache.leadership();
    let now = cache.now();
    // Only the leader reports on the cluster, so that a sum over replicas is right.
    let cluster = if leadership.leads() { cache.cluster() } else { &Cluster::default() };
    let mut all = vec![
        single("leader", "Whether this replica leads", leadership.leads().into()),
        single("synced", "Whether this replica has read the cluster", leadership.is_synced().into()),
        single("open_claims", "Approvals that the API server has not shown yet", cache.unconfirmed()),
    ];
    if leadership.leads() {
        let is_up = is_scheduler_up.load(Ordering::Relaxed);
        all.push(single("scheduler_up", "Whether our scheduler renews its Lease", is_up.into()));
        all.extend(of_queue(cache));
        all.extend(of_quotas(cache));
    }
    all.extend(of_gpus(cluster, now));
    let assessments = cluster.reservations().map(|entry| assess(cluster, entry, None, now));
    let not_ready =
        assessments.filter(|assessment| !assessment.ready.is_true && assessment.phase != Phase::Completed);
    all.push(single(
        "reservations_not_ready",
        "Reservations that are Pending or not all there",
        not_ready.count(),
    ));
    all.extend(of_budgets(cluster, cache.usage()));
    all.extend(of_namespaces(cluster, cache.usage()));
    let unusable = cache
        .usage()
        .with_limits(cluster)
        .filter(|limited| cache.usage().trouble(&limited.policy.name).is_some());
    all.push(single("ledgers_unusable", "Policies whose ledger cannot be read or written", unusable.count()));
    all
}

/// The pods that wait for our scheduler. One that we have not refused waits for room, or for something that
/// only the scheduler knows.
fn of_queue(cache: &Cache) -> [GaugeFamily; 2] {
    let waiting = || {
        cache
            .queue()
            .pods()
            .filter(|waiting| waiting.pod.constraints().ours && !waiting.pod.constraints().gated)
    };
    let mut by_reason = BTreeMap::from([("Resources", 0)]);
    for waiting in waiting() {
        *by_reason.entry(waiting.reason.unwrap_or("Resources")).or_default() += 1;
    }
    let values =
        by_reason.into_iter().map(|(reason, pods)| (vec![("reason", reason.into())], f64::from(pods)));
    let oldest = waiting().map(|waiting| cache.now() - waiting.pod.created).fold(0, i64::max);
    [
        GaugeFamily {
            name: "queue_pods",
            help: "Pods that wait for our scheduler",
            values: values.collect(),
        },
        single(
            "queue_oldest_seconds",
            "The age of the oldest pod that waits for our scheduler",
            oldest as usize,
        ),
    ]
}

/// A parent's figures include its children's, so only those with an empty `parent` add up to the cluster's.
fn of_quotas(cache: &Cache) -> [GaugeFamily; 5] {
    let tree = &cache.cluster().teams.tree;
    let by_team = cache.team_figures();
    let mut rows = Vec::new();
    for (quota, &team) in &tree.by_quota {
        let parent = tree.teams[team].parent().and_then(|parent| tree.teams[parent].name());
        let parent = parent.map(Name::to_string).unwrap_or_default();
        for (tres, figures) in &by_team[team] {
            let labels =
                vec![("quota", quota.to_string()), ("parent", parent.clone()), ("type", tres.to_string())];
            rows.push((labels, figures));
        }
    }
    let family = |name, help, pick: fn(&Figures) -> i64| {
        let values = rows.iter().map(|(labels, figures)| (labels.clone(), pick(figures) as f64));
        GaugeFamily { name, help, values: values.collect() }
    };
    [
        family("quota_guaranteed", "A team's guarantee that is in force", |figures| figures.guaranteed),
        family("quota_used", "What a team's pods and open GpuBookings hold", |figures| figures.used),
        family("quota_borrowed", "What a team uses beyond its guarantee", |figures| figures.borrowed),
        family("quota_lent", "The part of a team's guarantee that others use", |figures| figures.lent),
        family("quota_waiting", "What a team's waiting pods ask for", |figures| figures.waiting),
    ]
}

fn of_gpus(cluster: &Cluster, now: Time) -> [GaugeFamily; 4] {
    let mut by_type = BTreeMap::<String, Gpus>::new();
    for (gpu, counts) in cluster.node_infos().flat_map(|node_info| occupancy::gpus(cluster, node_info, now)) {
        by_type.entry(gpu.label().into()).or_default().add(counts);
    }
    let family = |name, help, pick: fn(&Gpus) -> i64| {
        let values = by_type.iter().map(|(kind, counts)| (vec![("type", kind.clone())], pick(counts) as f64));
        GaugeFamily { name, help, values: values.collect() }
    };
    [
        family("gpus", "GPUs in the cluster", |gpus| gpus.total),
        family("gpus_used", "GPUs that pods hold", |gpus| gpus.used),
        family("gpus_reserved", "GPUs in active reservations", |gpus| gpus.reserved),
        family("gpus_reserved_idle", "GPUs in active reservations that no pod holds", |gpus| gpus.idle),
    ]
}

fn of_budgets(cluster: &Cluster, usage: &Usage) -> [GaugeFamily; 3] {
    let family = |name, help| GaugeFamily { name, help, values: Vec::new() };
    let mut used =
        family("budget_used_minutes", "TRES-minutes that a policy's pods have used in this period");
    let mut promised = family(
        "budget_promised_minutes",
        "TRES-minutes that a policy's pods with a time limit may still use",
    );
    let mut left =
        family("budget_left_minutes", "TRES-minutes neither used nor promised in a policy's emptiest pool");
    for LimitedPolicy { policy, limits, policy_usage } in usage.with_limits(cluster) {
        let total = policy_usage.by_pool.get(&PoolId::All).cloned().unwrap_or_default();
        for (budgeted, base) in &limits.budgets {
            let pools = spending::budget_uses(cluster, limits, policy_usage)
                .filter(|budget_use| budget_use.tres == budgeted);
            let least = pools.map(|budget_use| budget_use.left()).min().unwrap_or(*base).max(0);
            for (family, seconds) in [
                (&mut used, total.used.get(cluster, budgeted)),
                (&mut promised, total.promised.get(cluster, budgeted)),
                (&mut left, least),
            ] {
                let labels = vec![("policy", policy.name.to_string()), ("tres", budgeted.to_string())];
                family.values.push((labels, minutes(budgeted, seconds)));
            }
        }
    }
    [used, promised, left]
}

/// What each namespace has used of each budget, and what is left to it. If there are too many, those that have
/// used the largest part of their budget are kept.
fn of_namespaces(cluster: &Cluster, usage: &Usage) -> [GaugeFamily; 2] {
    struct Row<'a> {
        policy: &'a Name,
        /// In TRES-seconds, by the namespace alone.
        used: i128,
        pool: BudgetUse<'a>,
    }
    let mut rows = Vec::new();
    for LimitedPolicy { policy, limits, policy_usage } in
        usage.with_limits(cluster).filter(|limited| limited.limits.per != Per::User)
    {
        for budget_use in spending::budget_uses(cluster, limits, policy_usage) {
            // In a pool that namespaces share, `budget_use` has the usage of them all.
            let used = policy_usage.by_pool[&Per::Namespace.pool(&budget_use.account)]
                .used
                .get(cluster, budget_use.tres);
            rows.push(Row { policy: &policy.name, used, pool: budget_use });
        }
    }
    let part_used = |row: &Row| row.used as f64 / row.pool.budget.max(1) as f64;
    rows.sort_by(|a, b| part_used(b).total_cmp(&part_used(a)));
    let family = |name, help| GaugeFamily { name, help, values: Vec::new() };
    let mut used =
        family("namespace_used_minutes", "TRES-minutes of a budget that a namespace has used in this period");
    let mut left =
        family("namespace_left_minutes", "TRES-minutes neither used nor promised in a namespace's pool");
    for row in rows.into_iter().take(MAX_NAMESPACE_SERIES) {
        let labels = vec![
            ("policy", row.policy.to_string()),
            ("namespace", row.pool.account.namespace.to_string()),
            ("tres", row.pool.tres.to_string()),
        ];
        used.values.push((labels.clone(), minutes(row.pool.tres, row.used)));
        left.values.push((labels, minutes(row.pool.tres, row.pool.left())));
    }
    [used, left]
}

fn minutes(tres: &Tres, seconds: i128) -> f64 {
    seconds as f64 / 60.0 / 10f64.powi(tres::decimals(&tres.name))
}
