//! What became of each pod. Times are seconds from the start of the simulation.

use std::collections::BTreeMap;

use crate::parse::Name;
use crate::parse::time::Seconds;

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// By name. A name that is used again stands for the later pod.
    pub pods: BTreeMap<Name, Life>,
    /// Why a pod or another object was not stored, by its name.
    pub refused: BTreeMap<Name, String>,
    /// How many seconds were not skipped.
    pub seconds_played: u64,
}

#[derive(Debug, Default, PartialEq)]
pub struct Life {
    pub created: Seconds,
    /// What admission warned of.
    pub warnings: Vec<String>,
    /// Each reason that it was given for waiting, by us or by the scheduler.
    pub told: Vec<Said>,
    /// Each change of its planned start while it waited.
    pub plans: Vec<PlanChange>,
    pub started: Option<Place>,
    /// With the cause.
    pub evicted: Option<Said>,
    pub ended: Option<Seconds>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Said {
    pub at: Seconds,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub at: Seconds,
    pub node: Name,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlanChange {
    pub at: Seconds,
    /// `None` if the plan was dropped.
    pub plan: Option<Place>,
}

impl Outcome {
    pub fn started(&self, pod: &str) -> Option<Seconds> {
        Some(self.pods.get(pod)?.started.as_ref()?.at)
    }

    pub fn node(&self, pod: &str) -> Option<&str> {
        Some(&self.pods.get(pod)?.started.as_ref()?.node)
    }

    /// The last reason that the pod was given, or the empty text.
    pub fn told(&self, pod: &str) -> &str {
        self.pods.get(pod).and_then(|life| life.told.last()).map_or("", |said| &said.text)
    }

    /// The pod's plan now, or the one that it had when it started.
    pub fn planned(&self, pod: &str) -> Option<&Place> {
        self.pods.get(pod)?.plans.last()?.plan.as_ref()
    }

    /// The names of the pods that we have evicted, in alphabetical order.
    pub fn evicted(&self) -> Vec<&str> {
        let evicted = self.pods.iter().filter(|(_, life)| life.evicted.is_some());
        evicted.map(|(name, _)| name.as_str()).collect()
    }
}
