//! Hands a request to its handler. If that needs the leader and this replica is a follower, passes it on.

use std::time::Instant;

use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::runtime::context::{Context, SHORT_WAIT};
use crate::runtime::endpoint::{Endpoint, Mode, Unanswered};
use crate::webhooks;
use crate::webhooks::extender;

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    /// The API server, or the scheduler beside this replica.
    Kubernetes,
    /// Another replica has passed the request on, so it is not passed on again.
    Peer,
}

pub async fn respond(ctx: &Context, endpoint: Endpoint, caller: Caller, body: Bytes) -> Response {
    if !ctx.wait_until(SHORT_WAIT, |cache| cache.leadership().is_synced()).await {
        return (StatusCode::SERVICE_UNAVAILABLE, "gres-operator is still reading the cluster\n")
            .into_response();
    }
    let began = Instant::now();
    let mut answer = handle(ctx, endpoint, &body, Mode::WithLeader).await;
    if matches!(answer, Err(Unanswered::NeedsLeader)) && caller == Caller::Kubernetes {
        answer = match ask_leader(ctx, endpoint, &body).await {
            Some(answer) => Ok(answer),
            None => handle(ctx, endpoint, &body, Mode::Alone).await,
        };
    }
    ctx.metrics.answered(&endpoint.path()[1..], began.elapsed().as_secs_f64());
    match answer {
        Ok(json) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
        Err(Unanswered::Malformed(invalid)) => {
            (StatusCode::BAD_REQUEST, format!("{invalid}\n")).into_response()
        }
        Err(Unanswered::NeedsLeader) => (StatusCode::SERVICE_UNAVAILABLE, "not the leader\n").into_response(),
    }
}

async fn handle(ctx: &Context, endpoint: Endpoint, body: &[u8], mode: Mode) -> Result<Bytes, Unanswered> {
    let answer = match endpoint {
        Endpoint::Filter => extender::answer(ctx, body, mode).await,
        _ => webhooks::answer(ctx, endpoint, body, mode).await,
    };
    answer.map(Bytes::from)
}

async fn ask_leader(ctx: &Context, endpoint: Endpoint, body: &Bytes) -> Option<Bytes> {
    let address = ctx.lock().leadership().lease().leader.clone()?;
    ctx.peers
        .forward(&address, endpoint.path(), body.clone(), webhooks::extra_wait(ctx, endpoint, body))
        .await
}
