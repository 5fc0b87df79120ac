//! Checks our own custom resources as they are applied.

use kube::core::{ObjectMeta, PartialObjectMeta};

use super::lookups::{await_definitions, await_quotas, catch_up, check_definitions};
use super::reservations::{self, TRIALS};
use super::review::{Approval, Decision, Request};
use crate::api::booking::key;
use crate::api::{GpuBooking, GpuQuota, GpuReservation, GresPolicy, TieredResource};
use crate::cache::denial::Denial;
use crate::cache::pending_writes::PendingWrite;
use crate::model::policy::Policy;
use crate::model::tiered::Tiered;
use crate::runtime::clock::{self, now};
use crate::runtime::context::Context;
use crate::runtime::endpoint::Mode;
use crate::validation::policy::{policy_warnings, validate_policy};
use crate::validation::quota::{Proposal, validate_quota};
use crate::validation::tiered::validate_tiered;

pub async fn review(ctx: &Context, request: &Request<'_>, mode: Mode) -> Decision {
    if mode == Mode::WithLeader && !ctx.leads().await {
        return Err(Denial::NeedsLeader);
    }
    let meta = request.object::<PartialObjectMeta>()?.metadata;
    // An update that keeps the generation changes only labels, annotations or finalizers, and
    // is always allowed.
    let old = request.old_object::<PartialObjectMeta>()?;
    if old.is_some_and(|old| old.metadata.generation == meta.generation) {
        return Ok(Approval::default());
    }
    catch_up(ctx, request).await;
    let warnings = match request.kind.kind.as_str() {
        "GpuReservation" => reservations::check(ctx, request, &request.object()?).await?,
        "GpuBooking" => {
            let booking: GpuBooking = request.object()?;
            reservations::check(ctx, request, &GpuReservation::from(&booking)).await?
        }
        "GresPolicy" => check_policy(ctx, &request.object()?).await?,
        "GpuQuota" => check_quota(ctx, &request.object()?).await?,
        "TieredResource" => check_tiered(ctx, &request.object()?)?,
        _ => return Err(request.wrong_kind()),
    };
    if !request.dry_run {
        // The write is stamped with the time under the lock, so the pending writes stay in the order of their times.
        ctx.lock().pending_writes().add(pending_write(request, &meta));
    }
    Ok(Approval { warnings, ..Approval::default() })
}

fn pending_write(request: &Request, meta: &ObjectMeta) -> PendingWrite {
    let kind = request.kind.kind.as_str();
    let name = meta.name.as_deref().unwrap_or_default();
    let is_reservation = matches!(kind, "GpuReservation" | "GpuBooking");
    PendingWrite {
        kind: kind.into(),
        name: match &meta.namespace {
            Some(namespace) => key(namespace, name),
            None => name.into(),
        },
        uid: meta.uid.as_deref().unwrap_or_default().into(),
        generation: meta.generation.unwrap_or(1),
        only_for: if is_reservation { Some(request.user_info.username.clone()) } else { None },
        approved: clock::monotonic(),
    }
}

/// Each check returns the warnings for an object that is allowed.
async fn check_policy(ctx: &Context, object: &GresPolicy) -> Result<Vec<String>, Denial> {
    let policy = Policy::parse(object, now())?;
    check_definitions(ctx, |cluster| validate_policy(cluster, &policy)).await?;
    let cache = ctx.lock();
    Ok(policy_warnings(cache.cluster(), cache.usage(), &policy, cache.now()))
}

async fn check_quota(ctx: &Context, object: &GpuQuota) -> Result<Vec<String>, Denial> {
    let proposal = Proposal::parse(object)?;
    if let Ok(warnings) = try_quota(ctx, proposal.clone()).await {
        return Ok(warnings);
    }
    // What the quota needs may have been applied only a moment ago, or what it conflicts with deleted.
    await_definitions(ctx).await?;
    await_quotas(ctx).await?;
    try_quota(ctx, proposal).await
}

/// Checks the quota on a copy of the cluster, so that no pod waits for it.
async fn try_quota(ctx: &Context, proposal: Proposal) -> Result<Vec<String>, Denial> {
    let _permit = TRIALS.acquire().await.map_err(|_| Denial::no_leader())?;
    let cluster = ctx.lock().cluster().clone();
    let check = move || validate_quota(&cluster, &proposal);
    Ok(tokio::task::spawn_blocking(check).await.map_err(|_| Denial::no_leader())??)
}

fn check_tiered(ctx: &Context, object: &TieredResource) -> Result<Vec<String>, Denial> {
    let tiered = Tiered::parse(object)?;
    validate_tiered(ctx.lock().cluster(), &tiered)?;
    Ok(Vec::new())
}
