//! Where requests come in: the pod webhook, the scheduler extender and the binding guard, and the
//! webhooks for workloads and for our own resources.
//!
//! A door reads a request, asks the rules under the state's lock, and records what it granted.
//! One that needs the leader and is not on it passes the request on. If no leader answers, it is
//! asked again as [`Mode::Alone`], and then grants nothing that could be contested.

mod deletions;
pub mod extender;
mod guard;
mod lookups;
mod pods;
mod probes;
mod resources;
mod review;
mod server;
mod workloads;

use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;

pub use self::server::{Addresses, serve, serve_probes};
use crate::grammar::Invalid;
use crate::operator::Operator;

/// How long a scheduler may have known of free room before our own watch shows it.
const WATCH_LEAD: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    WithLeader,
    Alone,
}

/// Why a door has no answer.
#[derive(Debug)]
pub enum Unanswered {
    Malformed(Invalid),
    NeedsLeader,
}

pub type Answer = Result<Vec<u8>, Unanswered>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Door {
    Pods,
    Updates,
    Deletions,
    Guard,
    Workloads,
    Resources,
    Filter,
    Preempt,
}

impl Door {
    const WEBHOOKS: [Self; 6] =
        [Self::Pods, Self::Updates, Self::Deletions, Self::Guard, Self::Workloads, Self::Resources];
    const EXTENDER: [Self; 2] = [Self::Filter, Self::Preempt];

    /// The door for one of the chart's webhooks.
    pub fn of_webhook(name: &str) -> Option<Self> {
        Some(match name.strip_suffix(".gres.dev")? {
            "pods" | "marked-pods" => Self::Pods,
            "updates" => Self::Updates,
            "deletions" | "evictions" => Self::Deletions,
            "guard" | "other-schedulers" | "gpu-pods" | "placed-pods" | "gpu-resizes" | "resizes" => {
                Self::Guard
            }
            "workloads" | "gpu-workloads" => Self::Workloads,
            "resources" => Self::Resources,
            _ => return None,
        })
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::Pods => "/pods",
            Self::Updates => "/updates",
            Self::Deletions => "/deletions",
            Self::Guard => "/guard",
            Self::Workloads => "/workloads",
            Self::Resources => "/resources",
            Self::Filter => "/filter",
            Self::Preempt => "/preempt",
        }
    }

    async fn answer(self, operator: &Operator, body: &[u8], mode: Mode) -> Answer {
        let request = match self {
            Self::Filter => return extender::filter(operator, body, mode).await,
            Self::Preempt => return extender::preempt(operator, body, mode).await,
            _ => review::Request::parse(body)?,
        };
        let decision = match self {
            Self::Pods => pods::review(operator, &request, mode).await,
            Self::Guard => guard::review(operator, &request, mode).await,
            Self::Updates => pods::review_update(operator, &request),
            Self::Deletions => deletions::review(operator, &request).await,
            Self::Workloads => workloads::review(operator, &request).await,
            _ => resources::review(operator, &request, mode).await,
        };
        match &decision {
            Err(review::Denial::Refused(_)) => operator.metrics.refused("Invalid"),
            Err(review::Denial::Unfit(refusal)) => operator.metrics.refused(refusal.reason()),
            _ => {}
        }
        review::answer(&request, decision)
    }

    async fn open(self, operator: &Operator, from_peer: bool, body: Bytes) -> Response {
        if !operator.wait_until(Duration::from_secs(2), |state| state.authority.is_synced()).await {
            return (StatusCode::SERVICE_UNAVAILABLE, "gres-operator is still reading the cluster\n")
                .into_response();
        }
        let began = Instant::now();
        let mut answer = self.answer(operator, &body, Mode::WithLeader).await.map(Bytes::from);
        if matches!(answer, Err(Unanswered::NeedsLeader)) && !from_peer {
            answer = match self.ask_leader(operator, &body).await {
                Some(answer) => Ok(answer),
                None => self.answer(operator, &body, Mode::Alone).await.map(Bytes::from),
            };
        }
        operator.metrics.answered(&self.path()[1..], began.elapsed().as_secs_f64());
        match answer {
            Ok(json) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
            Err(Unanswered::Malformed(invalid)) => {
                (StatusCode::BAD_REQUEST, format!("{invalid}\n")).into_response()
            }
            Err(Unanswered::NeedsLeader) => {
                (StatusCode::SERVICE_UNAVAILABLE, "not the leader\n").into_response()
            }
        }
    }

    async fn ask_leader(self, operator: &Operator, body: &Bytes) -> Option<Bytes> {
        let address = operator.lock().authority.lease.leader.clone()?;
        operator.peers.forward(&address, self.path(), body.clone()).await
    }
}

/// Parses JSON, and names the field that is wrong.
fn parse<'a, T: Deserialize<'a>>(json: &'a [u8], root: &str) -> Result<T, Invalid> {
    // Tracking the path is slow, so it waits for a failure.
    serde_json::from_slice(json).map_err(|error| {
        let traced =
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json));
        let path =
            traced.err().map(|error| error.path().to_string()).filter(|path| path != "." && path != "?");
        let cause: String = error.to_string().chars().take(300).collect();
        Invalid::new(path.map_or(root.into(), |path| format!("{root}.{path}")), cause)
    })
}
