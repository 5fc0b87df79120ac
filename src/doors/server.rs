//! The three listeners, and the limits on what a caller can make us hold.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use axum_server::{Handle, Server};
use futures::StreamExt;
use hyper_util::rt::TokioTimer;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Door;
use crate::operator::{Operator, peers};

/// The API server takes objects of 3 MiB, and a review of an update holds two.
const MAX_BODY: usize = 8 << 20;
/// For a handshake, for the headers, and for the body.
const PATIENCE: Duration = Duration::from_secs(5);
/// A connection that is kept alive and not used. The API server drops its own after 90 s.
const IDLE: Duration = Duration::from_secs(120);
/// The bytes of all requests that are being read or answered.
static BUFFERED: Semaphore = Semaphore::const_new(32 << 20);

pub struct Addresses {
    pub webhooks: SocketAddr,
    pub extender: SocketAddr,
    pub health: SocketAddr,
}

pub async fn serve(
    operator: Arc<Operator>,
    addresses: Addresses,
    tls: RustlsConfig,
    handle: Handle<SocketAddr>,
) -> anyhow::Result<()> {
    let listen = |address| {
        let mut server = Server::bind(address).handle(handle.clone()).first_request_timeout(PATIENCE);
        server
            .http_builder()
            .http1()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE)
            .max_buf_size(64 << 10);
        server.acceptor(NoDelayAcceptor::new())
    };
    let tls = RustlsAcceptor::new(tls).handshake_timeout(PATIENCE).acceptor(NoDelayAcceptor::new());
    let Addresses { webhooks, extender, health } = addresses;
    let over_tls = listen(webhooks)
        .acceptor(tls)
        .serve(doors(&operator, &Door::WEBHOOKS, &Door::EXTENDER).into_make_service());
    let on_loopback = listen(extender).serve(doors(&operator, &Door::EXTENDER, &[]).into_make_service());
    let for_probes = listen(health).serve(probes(&operator).into_make_service());
    tokio::try_join!(
        async { over_tls.await.with_context(|| format!("cannot serve webhooks on {webhooks}")) },
        async { on_loopback.await.with_context(|| format!("cannot serve the extender on {extender}")) },
        async { for_probes.await.with_context(|| format!("cannot serve probes and metrics on {health}")) },
    )?;
    Ok(())
}

fn probes(operator: &Arc<Operator>) -> Router {
    let ready = async |State(operator): State<Arc<Operator>>| {
        let authority = &operator.lock().authority;
        if authority.is_synced() && !authority.stopping {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        }
    };
    let metrics = async |State(operator): State<Arc<Operator>>| {
        (
            [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
            operator.metrics.render(&operator.lock()),
        )
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(operator.clone())
}

fn doors(operator: &Arc<Operator>, open: &[Door], for_peers: &[Door]) -> Router {
    let mut router = Router::new();
    for &door in open.iter().chain(for_peers) {
        let is_open = open.contains(&door);
        let handler = move |State(operator): State<Arc<Operator>>, headers: HeaderMap, body: Body| async move {
            let from_peer = headers
                .get(peers::HEADER)
                .is_some_and(|value| operator.peers.verify(peers::HEADER, value.as_bytes()));
            if !is_open && !from_peer {
                return (StatusCode::FORBIDDEN, "only other replicas may call this here\n").into_response();
            }
            match tokio::time::timeout(PATIENCE, read(body)).await {
                Ok(Ok((body, _room))) => door.open(&operator, from_peer, body).await,
                Ok(Err(refusal)) => refusal.into_response(),
                Err(_) => (StatusCode::REQUEST_TIMEOUT, "the body must arrive within 5 s\n").into_response(),
            }
        };
        router = router.route(door.path(), post(handler));
    }
    router.with_state(operator.clone())
}

/// Room is taken only as bytes arrive, so a caller that sends none holds none.
async fn read(body: Body) -> Result<(Bytes, Vec<SemaphorePermit<'static>>), (StatusCode, &'static str)> {
    const TOO_LARGE: (StatusCode, &str) =
        (StatusCode::PAYLOAD_TOO_LARGE, "the body may have at most 8 MiB\n");
    if axum::body::HttpBody::size_hint(&body).lower() > MAX_BODY as u64 {
        return Err(TOO_LARGE);
    }
    let (mut chunks, mut bytes, mut room) =
        (body.into_data_stream(), Vec::new(), Vec::<SemaphorePermit>::new());
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| (StatusCode::BAD_REQUEST, "the body was cut short\n"))?;
        if bytes.len() + chunk.len() > MAX_BODY {
            return Err(TOO_LARGE);
        }
        let more = BUFFERED
            .try_acquire_many(chunk.len() as u32)
            .map_err(|_| (StatusCode::SERVICE_UNAVAILABLE, "too many large requests at once\n"))?;
        match room.first_mut() {
            Some(held) => held.merge(more),
            None => room.push(more),
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok((bytes.into(), room))
}
