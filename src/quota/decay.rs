//! Usage that fades with time, by which fair share orders the queue.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::rate::Rate;
use crate::model::policy::Policy;
use crate::parse::Name;
use crate::parse::time::Seconds;
use crate::parse::tres::{self, Tres};

/// Usage of fewer TRES-seconds than this is forgotten, so that a namespace that is long gone leaves the ledger.
const NEGLIGIBLE: f64 = 0.001;

/// What fair share counts, and how fast that fades.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Decay {
    /// `billing` or `gpu`.
    pub tres: Tres,
    /// `None` if usage never fades.
    pub half_life: Option<Seconds>,
}

impl Decay {
    pub fn of(policy: &Policy) -> Option<Self> {
        let name = if policy.limits()?.has_weights() { tres::BILLING } else { "gpu" };
        Some(Self { tres: Tres::new(name, None), half_life: policy.fair_share()?.half_life })
    }

    /// What the last `seconds` of steady use count for now, since each of those seconds has faded for its own time.
    fn faded_seconds(&self, seconds: Seconds) -> f64 {
        let Some(half_life) = self.half_life else { return seconds as f64 };
        let mean_life = half_life as f64 / std::f64::consts::LN_2;
        -mean_life * (-seconds as f64 / mean_life).exp_m1()
    }
}

/// The decayed usage in one shard of the ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decayed {
    pub decay: Decay,
    /// TRES-seconds as of the shard's `asOf`, by namespace and then by user. The empty user stands for all
    /// whose name we do not know.
    pub used: BTreeMap<Name, BTreeMap<Name, f64>>,
}

impl Decayed {
    /// Lets time pass with no use.
    pub fn fade(&mut self, seconds: Seconds) {
        let Some(half_life) = self.decay.half_life else { return };
        let factor = 0.5f64.powf(seconds as f64 / half_life as f64);
        for by_user in self.used.values_mut() {
            for used in by_user.values_mut() {
                *used *= factor;
            }
            by_user.retain(|_, used| *used >= NEGLIGIBLE);
        }
        self.used.retain(|_, by_user| !by_user.is_empty());
    }

    /// Adds what a number of `pods` have used in the last `seconds`. A negative number takes their usage off again.
    pub fn add(&mut self, namespace: &Name, user: &Name, rate: &Rate, pods: i128, seconds: Seconds) {
        if seconds <= 0 {
            return;
        }
        let tres = &self.decay.tres;
        let Some(&amount) = rate.get(tres) else { return };
        let whole_units = pods as f64 * amount as f64 / 10f64.powi(tres::decimals(&tres.name));
        let added = whole_units * self.decay.faded_seconds(seconds);
        let used = self.used.entry(namespace.clone()).or_default().entry(user.clone()).or_default();
        *used = (*used + added).max(0.0);
    }

    pub fn is_plausible(&self) -> bool {
        let mut amounts = self.used.values().flat_map(BTreeMap::values);
        self.decay.half_life.is_none_or(|half_life| half_life > 0)
            && amounts.all(|used| (0.0..1e30).contains(used))
    }
}
