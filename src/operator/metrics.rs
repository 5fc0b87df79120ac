//! Prometheus metrics. No label takes a pod's, a namespace's or a reservation's name, so their
//! number stays bounded.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::grammar::tres;
use crate::rules::budget::{breach, spending};
use crate::rules::evictions::Cause;
use crate::rules::{occupancy, refusal, standing};
use crate::state::State;

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    refusals: Family<Labels, Counter>,
    evictions: Family<Labels, Counter>,
    tier_picks: Family<Labels, Counter>,
    pub slipped_in: Counter,
    latency: Family<Labels, Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        let (refusals, evictions, tier_picks, slipped_in) = Default::default();
        let metrics = Self {
            refusals,
            evictions,
            tier_picks,
            slipped_in,
            latency: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_25, 4.0, 8))),
        };
        // Prometheus sees no increase in a series that is born above 0.
        for reason in refusal::REASONS.into_iter().chain(breach::reasons()).chain(["Invalid"]) {
            drop(metrics.refusals.get_or_create(&vec![("reason", reason.into())]));
        }
        for cause in Cause::NAMES {
            drop(metrics.evictions.get_or_create(&vec![("cause", cause.into())]));
        }
        metrics
    }
}

impl Metrics {
    pub fn refused(&self, reason: &str) {
        self.refusals.get_or_create(&vec![("reason", reason.into())]).inc();
    }

    pub fn evicted(&self, cause: &str) {
        self.evictions.get_or_create(&vec![("cause", cause.into())]).inc();
    }

    pub fn picked(&self, tier: &tres::Tres) {
        self.tier_picks
            .get_or_create(&tier_labels(&tier.name, tier.kind.as_deref().unwrap_or_default()))
            .inc();
    }

    pub fn answered(&self, door: &str, seconds: f64) {
        self.latency.get_or_create(&vec![("door", door.into())]).observe(seconds);
    }

    pub fn render(&self, state: &State) -> String {
        for tiered in state.cluster.catalog.tiered.values() {
            for tier in &tiered.tiers {
                drop(self.tier_picks.get_or_create(&tier_labels(&tiered.name, &tier.name)));
            }
        }
        let mut registry = Registry::with_prefix("gres");
        registry.register("refusals", "Pods that were refused or left with no node", self.refusals.clone());
        registry.register("evictions", "Pods evicted", self.evictions.clone());
        registry.register(
            "tier_picks",
            "Tiers given to pods as they got their nodes",
            self.tier_picks.clone(),
        );
        registry.register(
            "slipped_in",
            "Pods found on capacity that the guard would have refused",
            self.slipped_in.clone(),
        );
        registry.register(
            "request_duration_seconds",
            "Time to answer a webhook or extender call",
            self.latency.clone(),
        );
        for (name, help, values) in gauges(state) {
            let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
            values.iter().for_each(|(labels, value)| _ = family.get_or_create(labels).set(*value));
            registry.register(name, help, family);
        }
        let mut text = String::new();
        let _ = encode(&mut text, &registry);
        text
    }
}

fn tier_labels(resource: &str, tier: &str) -> Labels {
    vec![("resource", resource.into()), ("tier", tier.into())]
}

type Values = Vec<(Labels, f64)>;

/// Only the leader reports on the cluster, so that a sum over replicas is right.
fn gauges(state: &State) -> Vec<(&'static str, &'static str, Values)> {
    let (cluster, leads) = (&state.cluster, state.authority.leads());
    let flag = |is_so: bool| vec![(Vec::new(), f64::from(u8::from(is_so)))];
    let mut gpus = BTreeMap::<String, occupancy::Gpus>::new();
    for site in cluster.sites().filter(|_| leads) {
        for (gpu, counts) in occupancy::gpus(cluster, site, state.now) {
            gpus.entry(gpu.label().into()).or_default().add(counts);
        }
    }
    let by_type = |pick: fn(&occupancy::Gpus) -> i64| {
        gpus.iter().map(|(kind, counts)| (vec![("type", kind.clone())], pick(counts) as f64)).collect()
    };
    let (mut used, mut promised, mut left, mut troubled) = (Values::new(), Values::new(), Values::new(), 0.0);
    for (policy, limits, book) in cluster
        .policies()
        .filter(|_| leads)
        .filter_map(|policy| Some((policy, policy.limits()?, cluster.books.by_policy.get(&policy.name)?)))
    {
        troubled += f64::from(u8::from(cluster.books.trouble(&policy.name).is_some()));
        for (budgeted, base) in &limits.budgets {
            let minutes = |seconds: i128| seconds as f64 / 60.0 / 10f64.powi(tres::decimals(&budgeted.name));
            let labels = vec![("policy", policy.name.to_string()), ("tres", budgeted.to_string())];
            let least = spending::gauges(cluster, limits, book)
                .filter(|gauge| gauge.tres == budgeted)
                .map(|gauge| gauge.left())
                .min();
            let all = book.tallies.get("");
            used.push((labels.clone(), minutes(all.map_or(0, |all| all.used.get(cluster, budgeted)))));
            promised
                .push((labels.clone(), minutes(all.map_or(0, |all| all.promised.get(cluster, budgeted)))));
            left.push((labels, minutes(least.unwrap_or(*base).max(0))));
        }
    }
    let standings = cluster
        .reservations()
        .filter(|_| leads)
        .map(|entry| standing::of_reservation(cluster, entry, None, state.now));
    let not_ready = standings
        .filter(|standing| {
            !standing.ready.holds && standing.phase != crate::api::reservation::Phase::Completed
        })
        .count();
    vec![
        ("leader", "Whether this replica leads", flag(leads)),
        ("synced", "Whether this replica has read the cluster", flag(state.authority.is_synced())),
        (
            "open_claims",
            "Approvals that the API server has not shown yet",
            vec![(Vec::new(), state.unconfirmed() as f64)],
        ),
        ("gpus", "GPUs in the cluster", by_type(|gpus| gpus.total)),
        ("gpus_used", "GPUs that pods hold", by_type(|gpus| gpus.used)),
        ("gpus_reserved", "GPUs in active reservations", by_type(|gpus| gpus.reserved)),
        ("gpus_reserved_idle", "GPUs in active reservations that no pod holds", by_type(|gpus| gpus.idle)),
        (
            "reservations_not_ready",
            "Reservations that are Pending or not all there",
            vec![(Vec::new(), not_ready as f64)],
        ),
        ("budget_used_minutes", "TRES-minutes that a policy's pods have used in this period", used),
        (
            "budget_promised_minutes",
            "TRES-minutes that a policy's pods with a time limit may still use",
            promised,
        ),
        ("budget_left_minutes", "TRES-minutes neither used nor promised in a policy's emptiest pool", left),
        ("ledgers_unusable", "Policies whose ledger cannot be read or written", vec![(Vec::new(), troubled)]),
    ]
}
