//! A policy's `limits` and `billingWeights`.

use jiff::tz::TimeZone;

use super::periods::Periods;
use super::pools::{Per, PoolId};
use super::top_ups::TopUps;
use crate::api::policy as api;
use crate::api::scalar::Scalar;
use crate::model::pod::Pod;
use crate::model::resource_list::CPU;
use crate::model::tres_list::{TresList, parse_map, tres_seconds};
use crate::parse::time::{self, NEVER, Seconds};
use crate::parse::tres::{self, BILLING, Tres};
use crate::parse::{At, Invalid, Parsed, duration, keyword, quantity};

const FIELD: &str = "spec.pods.limits";

#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub per: Per,
    /// The limits of `grpTres`.
    pub at_once: TresList,
    /// The budgets of `grpTresMins`, in TRES-seconds.
    pub budgets: Vec<(Tres, i128)>,
    /// The limits of `maxTresPerPod`.
    pub per_pod: TresList,
    /// The longest time limit that a pod may have, or [`NEVER`] if any is allowed.
    pub max_wall: Seconds,
    pub periods: Periods,
    pub top_ups: TopUps,
    pub evicts_when_spent: bool,
    /// The billing weights, in millionths for each core, GiB or device.
    weights: TresList,
}

impl Limits {
    /// Returns `None` for a policy that has no limits, billing weights or fair share, and so records no usage.
    pub fn parse(pods: &api::PodRules) -> Result<Option<Self>, Invalid> {
        if pods.limits.is_none() && pods.billing_weights.is_empty() && pods.fair_share.is_none() {
            return Ok(None);
        }
        let spec = pods.limits.clone().unwrap_or_default();
        let at = |name: &str| format!("{FIELD}.{name}");
        let zone =
            spec.time_zone.as_deref().map_or(Ok(TimeZone::UTC), time::parse_zone).at(at("timeZone"))?;
        let pers = [("Policy", Per::Policy), ("Namespace", Per::Namespace), ("User", Per::User)];
        let mut limits = Self {
            per: spec.per.as_deref().map_or(Ok(Per::Policy), |text| keyword(text, &pers)).at(at("per"))?,
            at_once: parse_map(&spec.grp_tres, &at("grpTres"), Tres::amount)?,
            budgets: parse_map(&spec.grp_tres_mins, &at("grpTresMins"), tres_seconds)?,
            per_pod: parse_map(&spec.max_tres_per_pod, &at("maxTresPerPod"), Tres::amount)?,
            max_wall: spec.max_wall.as_ref().map_or(Ok(NEVER), time_limit).at(at("maxWall"))?,
            periods: Periods::parse(&spec, &zone)?,
            top_ups: TopUps::default(),
            evicts_when_spent: spec
                .when_spent
                .as_deref()
                .map_or(Ok(false), means_evict)
                .at(at("whenSpent"))?,
            weights: parse_map(&pods.billing_weights, "spec.pods.billingWeights", weight)?,
        };
        if !limits.budgets.is_empty() && spec.when_spent.is_none() {
            let cause = "is required with grpTresMins: Evict or LetFinish decides about running pods that have no time limit";
            return Err(Invalid::new(at("whenSpent"), cause));
        }
        if let Some((tres, _)) = limits.per_pod.iter().find(|(tres, _)| tres.is_pods()) {
            return Err(Invalid::new(at("maxTresPerPod"), format!("cannot limit {tres}; use grpTres")));
        }
        limits.top_ups = TopUps::parse(&spec.extra, &limits.budgets, &zone)?;
        Ok(Some(limits))
    }

    pub fn pool_of(&self, pod: &Pod) -> PoolId {
        self.per.pool(&pod.account())
    }

    /// Whether one pod's start depends on what other pods are using or have used.
    pub fn is_pooled(&self) -> bool {
        !(self.at_once.is_empty() && self.budgets.is_empty())
    }

    /// Every TRES that has a limit.
    pub fn limited(&self) -> impl Iterator<Item = &Tres> {
        tres_in(&self.at_once).chain(tres_in(&self.per_pod)).chain(tres_in(&self.budgets))
    }

    /// Every TRES that the limits or the weights name, with the field that names it. `billing` and `pods` are left
    /// out, because no node has them.
    pub fn named(&self) -> impl Iterator<Item = (&Tres, &'static str)> {
        let at_once = tres_in(&self.at_once).map(|tres| (tres, "limits.grpTres"));
        let budgets = tres_in(&self.budgets).map(|tres| (tres, "limits.grpTresMins"));
        let per_pod = tres_in(&self.per_pod).map(|tres| (tres, "limits.maxTresPerPod"));
        let weights = tres_in(&self.weights).map(|tres| (tres, "billingWeights"));
        let all = at_once.chain(budgets).chain(per_pod).chain(weights);
        all.filter(|(tres, _)| tres.name != BILLING && !tres.is_pods())
    }

    /// Whether a limit or a weight names this TRES.
    pub fn names(&self, tres: &Tres) -> bool {
        self.limited().chain(self.weighted()).any(|named| named == tres)
    }

    pub fn weighted(&self) -> impl Iterator<Item = &Tres> {
        tres_in(&self.weights)
    }

    pub fn has_weights(&self) -> bool {
        !self.weights.is_empty()
    }

    /// A pod's `billing` in thousandths, rounded up. `held` gives the pod's amount of each TRES.
    pub fn billing(&self, held: impl Fn(&Tres) -> i64) -> i64 {
        let one_for_each_core = [(Tres::new(CPU, None), 1_000_000)];
        let weights = if self.weights.is_empty() { &one_for_each_core[..] } else { &self.weights };
        let mut millionths = 0u128;
        for (tres, weight) in weights {
            millionths += (held(tres) as u128 * *weight as u128).div_ceil(weighted_unit(tres));
        }
        millionths.div_ceil(1000).min(quantity::MAX as u128) as i64
    }
}

fn tres_in<T>(list: &[(Tres, T)]) -> impl Iterator<Item = &Tres> {
    list.iter().map(|(tres, _)| tres)
}

/// The amount of a TRES that its weight is for: a GiB in bytes, a core in millicores, or one device.
fn weighted_unit(tres: &Tres) -> u128 {
    if tres::is_in_bytes(&tres.name) { 1 << 30 } else { 10u128.pow(tres::decimals(&tres.name) as u32) }
}

/// Reads `whenSpent`.
fn means_evict(text: &str) -> Parsed<bool> {
    keyword(text, &[("Evict", true), ("LetFinish", false)])
}

/// Reads a billing weight, in millionths.
fn weight(tres: &Tres, text: &str) -> Parsed<i64> {
    // Slurm writes a weight for each GiB as 0.25G.
    let number = if tres::is_in_bytes(&tres.name) { text.trim().trim_end_matches(['G', 'g']) } else { text };
    let millionths = quantity::parse(number, 6).map_err(|fault| fault.describe(text))?.value;
    let has_suffix = number.trim().ends_with(|c: char| c.is_ascii_alphabetic());
    if tres.name == BILLING || has_suffix {
        return Err("is not a weight: give a plain number for each core, GiB or device".into());
    }
    if millionths > 1_000_000_000_000 {
        return Err("is more than 1000000".into());
    }
    Ok(millionths)
}

pub fn time_limit(given: &Scalar) -> Result<Seconds, String> {
    match duration::parse(&given.text())? {
        0 => Err("is 0; for no limit, write UNLIMITED".into()),
        NEVER => Ok(NEVER),
        // This is the largest value that `activeDeadlineSeconds` accepts.
        seconds => Ok(seconds.min(i32::MAX.into())),
    }
}
