//! The admission webhooks. Each reads a request, asks the cache under its lock, and answers.

mod bindings;
mod deletions;
pub mod extender;
mod grants;
mod lookups;
mod pods;
mod quotas;
mod reservations;
mod resources;
mod review;
mod usage_reviews;
mod workloads;

use std::time::Duration;

use self::review::Request;
use crate::cache::denial::Denial;
use crate::runtime::context::Context;
use crate::runtime::endpoint::{Answer, Endpoint, Mode};

/// How much longer than usual the leader may take to answer a request.
pub fn extra_wait(ctx: &Context, endpoint: Endpoint, body: &[u8]) -> Duration {
    let may_be_held = endpoint == Endpoint::Bindings && !ctx.lock().cluster().gangs.is_empty();
    if !may_be_held {
        return Duration::ZERO;
    }
    let Ok(request) = Request::parse(body) else { return Duration::ZERO };
    bindings::extra_wait(ctx, &request)
}

pub async fn answer(ctx: &Context, endpoint: Endpoint, body: &[u8], mode: Mode) -> Answer {
    let request = Request::parse(body)?;
    let decision = match endpoint {
        Endpoint::Pods => pods::review(ctx, &request, mode).await,
        Endpoint::Updates => pods::review_update(ctx, &request),
        Endpoint::Bindings => bindings::review(ctx, &request, mode).await,
        Endpoint::Deletions => deletions::review(ctx, &request).await,
        Endpoint::Workloads => workloads::review(ctx, &request).await,
        Endpoint::Resources => resources::review(ctx, &request, mode).await,
        Endpoint::Grants => grants::review(ctx, &request).await,
        Endpoint::Quotas => quotas::review(ctx, &request, mode).await,
        Endpoint::UsageReviews => usage_reviews::review(ctx, &request, mode).await,
        Endpoint::Filter => Err(request.wrong_kind()),
    };
    // A refused binding is counted where we know its pod.
    if request.kind.kind == "Pod" && !request.dry_run {
        match &decision {
            Err(Denial::Refused(_) | Denial::Invalid(_)) => ctx.metrics.refused("Invalid"),
            Err(Denial::Unfit(refusal)) => ctx.metrics.refused(refusal.reason()),
            _ => {}
        }
    }
    review::answer(&request, decision)
}
