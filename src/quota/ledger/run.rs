//! What the ledger lists of a running pod. An occurrence of a GpuBooking is listed in the same way.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::parse::Name;
use crate::parse::time::Time;
use crate::quota::rate::Rate;

/// What a run counts for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Counts {
    /// Against `grpTres` and as usage, as an ordinary pod does.
    #[default]
    Both,
    /// Only against `grpTres`. It is a pod that a GpuBooking pays for.
    Held,
    /// Only as usage. It is an occurrence of a GpuBooking.
    Charged,
}

/// The record of one running pod, or of one occurrence of a GpuBooking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredRun", into = "StoredRun")]
pub struct Run {
    /// The end of the time limit that its budgets were checked for, if there was one.
    pub funded_until: Option<Time>,
    /// The time by which it will be gone at the latest, if it has a known end.
    pub gone_by: Option<Time>,
    pub counts: Counts,
}

/// A [`Run`] as it is stored: `[fundedUntil, goneBy, counts]`, with `counts` left out for an ordinary pod.
#[derive(Serialize, Deserialize)]
struct StoredRun(
    Option<Time>,
    Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<Counts>,
);

impl From<StoredRun> for Run {
    fn from(StoredRun(funded_until, gone_by, counts): StoredRun) -> Self {
        Self { funded_until, gone_by, counts: counts.unwrap_or_default() }
    }
}

impl From<Run> for StoredRun {
    fn from(run: Run) -> Self {
        let counts = if run.counts == Counts::Both { None } else { Some(run.counts) };
        Self(run.funded_until, run.gone_by, counts)
    }
}

impl Run {
    /// Whether the pod uses a budget with no time set aside for it, as a pod without a time limit does.
    pub fn is_unfunded(self) -> bool {
        self.counts == Counts::Both && self.funded_until.is_none()
    }
}

/// One user's running pods that are charged at the same rate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub user: Name,
    pub rate: Rate,
    /// By each pod's key in the ledger.
    pub pods: BTreeMap<Name, Run>,
}

impl Group {
    /// How many of the runs count as usage.
    pub(super) fn charged_count(&self) -> i128 {
        self.pods.values().filter(|run| run.counts != Counts::Held).count() as i128
    }

    /// The runs that count against `grpTres`.
    pub fn held(&self) -> impl Iterator<Item = Run> {
        self.pods.values().copied().filter(|run| run.counts != Counts::Charged)
    }
}

/// Each group of running pods, with its namespace.
pub fn groups(running: &BTreeMap<Name, Vec<Group>>) -> impl Iterator<Item = (&Name, &Group)> {
    running.iter().flat_map(|(namespace, groups)| groups.iter().map(move |group| (namespace, group)))
}
