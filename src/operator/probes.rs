//! The kubelet's probes and the metrics. The probes never wait for the cache's lock.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::sync::Semaphore;

use crate::runtime::context::Context;

/// Scrapes take turns, so that at most one of them has or waits for the cache's lock.
static SCRAPES: Semaphore = Semaphore::const_new(1);

pub fn router(ctx: Arc<Context>) -> Router {
    let ready = async |State(ctx): State<Arc<Context>>| {
        if ctx.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
    };
    let metrics = async |State(ctx): State<Arc<Context>>| {
        let turn = SCRAPES.acquire().await;
        let render = move || {
            let _turn = turn;
            ctx.metrics.render(&ctx.lock(), &ctx.is_scheduler_up)
        };
        let text = tokio::task::spawn_blocking(render).await.unwrap_or_default();
        ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(ctx)
}
