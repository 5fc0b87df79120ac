//! Prometheus metrics. No label has the name of a pod or a reservation, and only a fixed number of series have
//! that of a namespace. So the number of series stays bounded.

mod gauges;

use std::sync::atomic::{AtomicBool, AtomicU64};

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use self::gauges::{GaugeFamily, Labels};
use crate::cache::Cache;
use crate::parse::time::Seconds;
use crate::parse::tres;
use crate::quota::exceeded;
use crate::scheduling::evictions::Cause;
use crate::scheduling::refusal;

pub struct Metrics {
    refusals: Family<Labels, Counter>,
    evictions: Family<Labels, Counter>,
    tier_picks: Family<Labels, Counter>,
    pub slipped_in: Counter,
    pub claims_freed: Counter,
    latency: Family<Labels, Histogram>,
    waits: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            refusals: Family::default(),
            evictions: Family::default(),
            tier_picks: Family::default(),
            slipped_in: Counter::default(),
            claims_freed: Counter::default(),
            // From a second to three days.
            waits: Histogram::new(exponential_buckets(1.0, 4.0, 10)),
            latency: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_25, 4.0, 8))),
        };
        // Create each series at 0, because Prometheus sees no increase in a series whose first
        // sample is above 0.
        for reason in refusal::REASONS.into_iter().chain(exceeded::reasons()).chain(["Invalid"]) {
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

    pub fn answered(&self, endpoint: &str, seconds: f64) {
        self.latency.get_or_create(&vec![("door", endpoint.into())]).observe(seconds);
    }

    pub fn waited(&self, seconds: Seconds) {
        self.waits.observe(seconds.max(0) as f64);
    }

    pub fn render(&self, cache: &Cache, is_scheduler_up: &AtomicBool) -> String {
        for tiered in cache.cluster().catalog.tiered.values() {
            for tier in &tiered.tiers {
                drop(self.tier_picks.get_or_create(&tier_labels(&tiered.name, &tier.name)));
            }
        }
        let mut registry = Registry::with_prefix("gres");
        registry.register(
            "refusals",
            "Pods that we refused or kept waiting, once for each reason",
            self.refusals.clone(),
        );
        registry.register("evictions", "Pods evicted", self.evictions.clone());
        registry.register(
            "tier_picks",
            "Tiers given to pods as they got their nodes",
            self.tier_picks.clone(),
        );
        registry.register(
            "slipped_in",
            "Pods found on capacity that the binding webhook would have refused",
            self.slipped_in.clone(),
        );
        registry.register(
            "claims_freed",
            "ResourceClaims whose GPUs were freed, as no pod ran with them",
            self.claims_freed.clone(),
        );
        registry.register(
            "request_duration_seconds",
            "Time to answer a webhook or extender call",
            self.latency.clone(),
        );
        registry.register(
            "queue_wait_seconds",
            "Time from the creation of a pod for our scheduler to its binding",
            self.waits.clone(),
        );
        for GaugeFamily { name, help, values } in gauges::read(cache, is_scheduler_up) {
            let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
            for (labels, value) in &values {
                family.get_or_create(labels).set(*value);
            }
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
