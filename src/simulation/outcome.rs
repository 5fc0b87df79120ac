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
    /// How many moves of reservations were stored.
    pub moves: usize,
    /// How many seconds were not skipped.
    pub seconds_played: u64,
}

/// What happened to one pod.
#[derive(Debug, Default, PartialEq)]
pub struct Life {
    pub created: Seconds,
    /// What admission warned of.
    pub warnings: Vec<String>,
    /// Each reason that the pod was given for waiting, by us or by the scheduler.
    pub told: Vec<Message>,
    /// Each change of the pod's planned start while it waited.
    pub plans: Vec<PlanChange>,
    pub started: Option<Place>,
    /// When we evicted the pod, and why.
    pub evicted: Option<Message>,
    pub ended: Option<Seconds>,
}

/// A message, and when it was given.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub at: Seconds,
    pub text: String,
}

/// When and where a pod starts.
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
        self.pods.get(pod).and_then(|life| life.told.last()).map_or("", |message| &message.text)
    }

    /// The pod's plan now, or the plan that it had when it started.
    pub fn planned(&self, pod: &str) -> Option<&Place> {
        self.pods.get(pod)?.plans.last()?.plan.as_ref()
    }

    /// The names of the pods that we have evicted, in alphabetical order.
    pub fn evicted(&self) -> Vec<&str> {
        let evicted = self.pods.iter().filter(|(_, life)| life.evicted.is_some());
        evicted.map(|(name, _)| name.as_str()).collect()
    }
}
