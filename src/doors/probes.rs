//! The kubelet's probes and the metrics. The probes never wait for the state's lock.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::sync::Semaphore;

use crate::operator::Operator;

/// However many scrape at once, one at a time has the state.
static SCRAPES: Semaphore = Semaphore::const_new(1);

pub fn router(operator: Arc<Operator>) -> Router {
    let ready = async |State(operator): State<Arc<Operator>>| {
        if operator.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
    };
    let metrics = async |State(operator): State<Arc<Operator>>| {
        let turn = SCRAPES.acquire().await;
        let render = move || {
            let _turn = turn;
            operator.metrics.render(&operator.lock())
        };
        let text = tokio::task::spawn_blocking(render).await.unwrap_or_default();
        ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(operator)
}
