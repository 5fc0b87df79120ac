//! Answers a [`UsageReview`] with the figures of the user who sends it, or with what would come of a booking.

use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::reservations;
use super::review::{Approval, Decision, Request};
use crate::api::review::UsageReview;
use crate::cache::denial::Denial;
use crate::model::pod::account::Account;
use crate::parse::tres::MAX_ENTRIES;
use crate::parse::{Invalid, Name, is_object_name};
use crate::report::stored::Store;
use crate::report::{self, Query, Question, budget};
use crate::runtime::clock::now;
use crate::runtime::context::Context;
use crate::runtime::endpoint::Mode;

/// Reports are made one at a time, which bounds the memory that viewers can make us use.
static REPORTING: Semaphore = Semaphore::const_new(1);

pub async fn review(ctx: &Context, request: &Request<'_>, mode: Mode) -> Decision {
    if !request.dry_run {
        return Err(Denial::Refused(
            "a UsageReview is only for dry runs; use kubectl gres budget or report".into(),
        ));
    }
    let original: Value = request.object()?;
    let review: UsageReview = request.object()?;
    let question = serde_json::from_value(review.spec.question).map_err(|error| {
        Invalid::new("spec.question", format!("{error}; is kubectl gres of the operator's version?"))
    })?;
    let user = request.user_info.person().cloned().unwrap_or_default();
    let answer = match question {
        Question::Budget { namespace } => report_budget(ctx, &Account { namespace, user }, mode).await?,
        Question::Usage(query) => report_usage(ctx, query, user).await?,
        Question::Reservations => report_reservations(ctx).await?,
        Question::Booking(object) => {
            if mode == Mode::WithLeader && !ctx.leads().await {
                return Err(Denial::NeedsLeader);
            }
            json!(reservations::ask(ctx, request, *object).await?)
        }
    };
    let mut answered = original.clone();
    answered["spec"]["answer"] = answer;
    Ok(Approval::changing(&original, &answered))
}

async fn report_budget(ctx: &Context, account: &Account, mode: Mode) -> Result<Value, Denial> {
    if mode == Mode::WithLeader && !ctx.leads().await {
        return Err(Denial::NeedsLeader);
    }
    let cache = ctx.lock();
    if !cache.usage().is_loaded {
        return Err(Denial::Unavailable(
            "the operator's leader has not read the ledger yet; try again".into(),
        ));
    }
    let budgets = budget::of(cache.cluster(), cache.usage(), account).map_err(Denial::Refused)?;
    Ok(json!(budgets))
}

async fn report_usage(ctx: &Context, query: Query, reader: Name) -> Result<Value, Denial> {
    if !query.namespace.as_deref().is_some_and(is_object_name) || query.tres.len() > MAX_ENTRIES {
        let message = format!("needs a namespace, and at most {MAX_ENTRIES} TRES");
        return Err(Invalid::new("spec.question", message).into());
    }
    let _permit = REPORTING.acquire().await;
    let cluster = ctx.lock().cluster().clone();
    let query = Query { reader: Some(reader), ..query };
    let usage = report::usage(&ctx.client, &ctx.namespace, &cluster, &query, now()).await.map_err(refuse)?;
    Ok(json!(usage))
}

async fn report_reservations(ctx: &Context) -> Result<Value, Denial> {
    let _permit = REPORTING.acquire().await;
    let reservations = Store::new(&ctx.client, &ctx.namespace).reservations().await.map_err(refuse)?;
    Ok(json!(reservations))
}

fn refuse(error: anyhow::Error) -> Denial {
    Denial::Refused(format!("{error:#}"))
}
