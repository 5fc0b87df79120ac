//! The listeners for webhooks, the extender and probes, and the limits on the memory and time that a
//! caller can take up.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use axum_server::{Handle, Server};
use futures::StreamExt;
use hyper_util::rt::TokioTimer;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::dispatch::{self, Caller};
use super::probes;
use crate::runtime::callers::Callers;
use crate::runtime::context::Context;
use crate::runtime::endpoint::Endpoint;
use crate::runtime::peers;

/// The API server accepts objects of up to 3 MiB, and the review of an update carries two of them.
const MAX_BODY: usize = 8 << 20;
/// How long a caller may take over a TLS handshake, or over sending a body.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an unused connection is kept open. It outlasts the 90 s after which the API server drops its own.
const IDLE: Duration = Duration::from_secs(120);
/// Limits the total size of the requests that are being read or answered. One permit is one byte.
static BUFFERED: Semaphore = Semaphore::const_new(32 << 20);

pub struct Addresses {
    pub webhooks: SocketAddr,
    pub extender: SocketAddr,
}

pub async fn serve(
    ctx: Arc<Context>,
    addresses: Addresses,
    tls: RustlsConfig,
    handle: Handle<SocketAddr>,
) -> anyhow::Result<()> {
    let listen = |address| listen(address).handle(handle.clone());
    let tls = RustlsAcceptor::new(tls).handshake_timeout(READ_TIMEOUT).acceptor(NoDelayAcceptor::new());
    let Addresses { webhooks, extender } = addresses;
    let mut over_tls = Router::new();
    for endpoint in Endpoint::WEBHOOKS.into_iter().chain(Endpoint::EXTENDER) {
        let handler = post(move |State(ctx), request| from_the_network(ctx, endpoint, request));
        over_tls = over_tls
            .route(endpoint.path(), handler.clone())
            .route(&format!("{}/{{secret}}", endpoint.path()), handler);
    }
    let mut on_loopback = Router::new();
    for endpoint in Endpoint::EXTENDER {
        let handler = move |State(ctx): State<Arc<Context>>, body| async move {
            answer(&ctx, endpoint, Caller::Kubernetes, body).await
        };
        on_loopback = on_loopback.route(endpoint.path(), post(handler));
    }
    // In a burst, the API server opens spare connections and uses them later. A call fails if we close one
    // just as it is used, so a new connection may stay unused as long as an idle one.
    let webhook_server = listen(webhooks).first_request_timeout(IDLE);
    let over_tls = webhook_server.acceptor(tls).serve(over_tls.with_state(ctx.clone()).into_make_service());
    let on_loopback = listen(extender).serve(on_loopback.with_state(ctx).into_make_service());
    tokio::try_join!(
        async { over_tls.await.with_context(|| format!("cannot serve webhooks on {webhooks}")) },
        async { on_loopback.await.with_context(|| format!("cannot serve the extender on {extender}")) },
    )?;
    Ok(())
}

pub async fn serve_probes(ctx: Arc<Context>, address: SocketAddr) -> anyhow::Result<()> {
    let served = listen(address).serve(probes::router(ctx).into_make_service()).await;
    served.with_context(|| format!("cannot serve probes and metrics on {address}"))
}

fn listen(address: SocketAddr) -> Server<SocketAddr, NoDelayAcceptor> {
    let mut server = Server::bind(address).first_request_timeout(READ_TIMEOUT);
    server.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(64 << 10);
    server.acceptor(NoDelayAcceptor::new())
}

/// Answers only other replicas and the API server. Anyone else is turned away before the body is read, and so
/// can neither have GPUs assumed nor use up our memory.
async fn from_the_network(ctx: Arc<Context>, endpoint: Endpoint, request: Request) -> Response {
    let signature = request.headers().get(peers::HEADER);
    if signature.is_some_and(|value| ctx.peers.verify(peers::HEADER, value.as_bytes())) {
        return answer(&ctx, endpoint, Caller::Peer, request.into_body()).await;
    }
    if !ctx.callers.is_api_server(&ctx.peers, endpoint, request.uri().path()) {
        return (StatusCode::FORBIDDEN, "only the API server and other replicas may call this\n")
            .into_response();
    }
    let call = Unfinished(&ctx.callers);
    let mut response = answer(&ctx, endpoint, Caller::Kubernetes, request.into_body()).await;
    std::mem::forget(call);
    // A Service sends no new connections to a replica that is not ready, but the API server would keep using
    // the connection that it has. Closing it sends the next call to another replica.
    if !ctx.is_ready() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Lives for the length of one call, and is dropped only if the API server gives up before we answer. The API
/// server then shows the call's URL to the user, so the secret paths must change.
struct Unfinished<'a>(&'a Callers);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.suspect_leak();
    }
}

async fn answer(ctx: &Context, endpoint: Endpoint, caller: Caller, body: Body) -> Response {
    match tokio::time::timeout(READ_TIMEOUT, read(body)).await {
        Ok(Ok((body, _permits))) => dispatch::respond(ctx, endpoint, caller, body).await,
        Ok(Err(refusal)) => refusal.into_response(),
        Err(_) => (StatusCode::REQUEST_TIMEOUT, "the body must arrive within 5 s\n").into_response(),
    }
}

/// Reads a body, and returns it with its permits from [`BUFFERED`]. They are taken only as bytes arrive, so a
/// caller that sends nothing ties up none.
async fn read(body: Body) -> Result<(Bytes, Option<SemaphorePermit<'static>>), (StatusCode, &'static str)> {
    const TOO_LARGE: (StatusCode, &str) =
        (StatusCode::PAYLOAD_TOO_LARGE, "the body may have at most 8 MiB\n");
    if axum::body::HttpBody::size_hint(&body).lower() > MAX_BODY as u64 {
        return Err(TOO_LARGE);
    }
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut permits = None::<SemaphorePermit>;
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| (StatusCode::BAD_REQUEST, "the body was cut short\n"))?;
        if bytes.len() + chunk.len() > MAX_BODY {
            return Err(TOO_LARGE);
        }
        let more = BUFFERED
            .try_acquire_many(chunk.len() as u32)
            .map_err(|_| (StatusCode::SERVICE_UNAVAILABLE, "too many large requests at once\n"))?;
        match &mut permits {
            Some(held) => held.merge(more),
            None => permits = Some(more),
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok((bytes.into(), permits))
}
