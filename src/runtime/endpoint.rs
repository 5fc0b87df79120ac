//! The paths that a replica answers on, and what their handlers share.

use std::time::Duration;

use serde::Deserialize;

use crate::parse::Invalid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Pods,
    Updates,
    Deletions,
    Bindings,
    Workloads,
    Resources,
    Grants,
    Quotas,
    UsageReviews,
    Filter,
}

impl Endpoint {
    pub const WEBHOOKS: [Self; 9] = [
        Self::Pods,
        Self::Updates,
        Self::Deletions,
        Self::Bindings,
        Self::Workloads,
        Self::Resources,
        Self::Grants,
        Self::Quotas,
        Self::UsageReviews,
    ];

    pub const EXTENDER: [Self; 1] = [Self::Filter];

    /// The endpoint that serves the chart's webhook of this name, such as `guard.gres.dev`.
    pub fn of_webhook(name: &str) -> Option<Self> {
        Some(match name.strip_suffix(".gres.dev")? {
            "pods" | "marked-pods" => Self::Pods,
            "updates" => Self::Updates,
            "deletions" | "evictions" => Self::Deletions,
            "guard" | "other-schedulers" | "gpu-pods" | "placed-pods" | "gpu-resizes" | "resizes" => {
                Self::Bindings
            }
            "workloads" | "gpu-workloads" => Self::Workloads,
            "resources" => Self::Resources,
            "grants" => Self::Grants,
            "quotas" => Self::Quotas,
            "usage-reviews" => Self::UsageReviews,
            _ => return None,
        })
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::Pods => "/pods",
            Self::Updates => "/updates",
            Self::Deletions => "/deletions",
            Self::Bindings => "/guard",
            Self::Workloads => "/workloads",
            Self::Resources => "/resources",
            Self::Grants => "/grants",
            Self::Quotas => "/quotas",
            Self::UsageReviews => "/usage-reviews",
            Self::Filter => "/filter",
        }
    }
}

/// How far a scheduler's watches may be ahead of ours. If it picks a node that looks full to us, we wait this
/// long for our own watch to show the free room.
pub const WATCH_LEAD: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A request that needs the leader is passed on to it.
    WithLeader,
    /// No leader has answered. This replica decides alone, and approves nothing that could be contested.
    Alone,
}

/// Why an endpoint could not answer a request.
#[derive(Debug)]
pub enum Unanswered {
    Malformed(Invalid),
    NeedsLeader,
}

pub type Answer = Result<Vec<u8>, Unanswered>;

/// Parses JSON. An error names the field that is wrong, as a path that starts with `root`.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8], root: &str) -> Result<T, Invalid> {
    // Tracking the field's path is slow, so it is done in a second parse, only after a failure.
    serde_json::from_slice(json).map_err(|error| {
        let traced =
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json));
        let path =
            traced.err().map(|error| error.path().to_string()).filter(|path| path != "." && path != "?");
        let cause: String = error.to_string().chars().take(300).collect();
        Invalid::new(path.map_or(root.into(), |path| format!("{root}.{path}")), cause)
    })
}
