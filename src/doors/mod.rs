//! Where requests come in: the pod webhook, the scheduler extender and the binding guard, and the
//! webhooks for workloads and for our own resources.
//!
//! A door reads a request, asks the rules under the state's lock, and records what it granted.
//! One that needs the leader and is not on it passes the request on. If no leader answers, it is
//! asked again as [`Mode::Alone`], and then grants nothing that could be contested.

mod extender;
mod guard;
mod pods;
mod resources;
mod review;
mod workloads;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use serde::Deserialize;

use crate::grammar::Invalid;
use crate::operator::{Operator, peers};

/// The API server takes objects of 3 MiB, and a review of an update holds two.
const MAX_BODY: usize = 8 << 20;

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
enum Door {
    Pods,
    Guard,
    Workloads,
    Resources,
    Filter,
    Preempt,
}

impl Door {
    const WEBHOOKS: [Self; 4] = [Self::Pods, Self::Guard, Self::Workloads, Self::Resources];
    const EXTENDER: [Self; 2] = [Self::Filter, Self::Preempt];

    fn path(self) -> &'static str {
        match self {
            Self::Pods => "/pods",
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
            Self::Workloads => workloads::review(operator, &request),
            _ => resources::review(operator, &request, mode).await,
        };
        review::answer(&request, decision)
    }

    async fn open(self, operator: &Operator, from_peer: bool, body: Bytes) -> Response {
        if !operator.wait_until(Duration::from_secs(2), |state| state.authority.is_synced()).await {
            return (StatusCode::SERVICE_UNAVAILABLE, "gres-operator is still reading the cluster\n")
                .into_response();
        }
        let mut answer = self.answer(operator, &body, Mode::WithLeader).await.map(Bytes::from);
        if matches!(answer, Err(Unanswered::NeedsLeader)) && !from_peer {
            answer = match self.ask_leader(operator, &body).await {
                Some(answer) => Ok(answer),
                None => self.answer(operator, &body, Mode::Alone).await.map(Bytes::from),
            };
        }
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
        let address = operator.lock().authority.leader.clone()?;
        let answer = operator.peers.forward(&address, self.path(), body.clone()).await;
        answer.inspect_err(|error| tracing::debug!(address, %error, "the leader did not answer")).ok()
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

fn routes(operator: &Arc<Operator>, open: &[Door], for_peers: &[Door]) -> Router {
    let ready = async |State(operator): State<Arc<Operator>>| {
        let authority = &operator.lock().authority;
        if authority.is_synced() && !authority.stopping {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        }
    };
    let mut router = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
    for &door in open.iter().chain(for_peers) {
        let is_open = open.contains(&door);
        let handler = move |State(operator): State<Arc<Operator>>, headers: HeaderMap, body: Bytes| async move {
            let from_peer = headers
                .get(peers::HEADER)
                .is_some_and(|value| operator.peers.verify(peers::HEADER, value.as_bytes()));
            if !is_open && !from_peer {
                return (StatusCode::FORBIDDEN, "only other replicas may call this here\n").into_response();
            }
            door.open(&operator, from_peer, body).await
        };
        router = router.route(door.path(), post(handler));
    }
    router.layer(DefaultBodyLimit::max(MAX_BODY)).with_state(operator.clone())
}

pub async fn serve(
    operator: Arc<Operator>,
    (webhooks, extender): (SocketAddr, SocketAddr),
    tls: RustlsConfig,
    handle: Handle<SocketAddr>,
) -> anyhow::Result<()> {
    let over_tls = axum_server::bind(webhooks)
        .acceptor(RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor::new()))
        .handle(handle.clone())
        .serve(routes(&operator, &Door::WEBHOOKS, &Door::EXTENDER).into_make_service());
    let on_loopback = axum_server::bind(extender)
        .acceptor(NoDelayAcceptor::new())
        .handle(handle)
        .serve(routes(&operator, &Door::EXTENDER, &[]).into_make_service());
    tokio::try_join!(
        async { over_tls.await.with_context(|| format!("cannot serve webhooks on {webhooks}")) },
        async { on_loopback.await.with_context(|| format!("cannot serve the extender on {extender}")) },
    )?;
    Ok(())
}
