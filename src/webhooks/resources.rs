//! Checks our own custom resources as they are applied.

use kube::core::PartialObjectMeta;
use tokio::sync::Semaphore;

use super::lookups::{await_definitions, catch_up};
use super::review::{Approval, Decision, Request};
use crate::api::{GpuReservation, GresPolicy, TieredResource};
use crate::cache::denial::Denial;
use crate::cache::pending_writes::PendingWrite;
use crate::model::cluster::Cluster;
use crate::model::policy::Policy;
use crate::model::reservation::Reservation;
use crate::model::tiered::Tiered;
use crate::parse::{Invalid, Name};
use crate::reservation::backup::BackupRecord;
use crate::runtime::clock::{self, now};
use crate::runtime::context::Context;
use crate::runtime::endpoint::Mode;
use crate::validation::policy::{policy_warnings, validate_policy};
use crate::validation::reservation::{check_reservation_names, validate_reservation};
use crate::validation::tiered::validate_tiered;

/// Trial bookings run one at a time, so that many requests together cost only one core and one
/// copy of the cluster.
static TRIALS: Semaphore = Semaphore::const_new(1);

pub async fn review(ctx: &Context, request: &Request<'_>, mode: Mode) -> Decision {
    if mode == Mode::WithLeader && !ctx.leads().await {
        return Err(Denial::NeedsLeader);
    }
    let meta = request.object::<PartialObjectMeta>()?.metadata;
    // An update that keeps the generation changes only labels, annotations or finalizers, and
    // is always allowed.
    if request
        .old_object::<PartialObjectMeta>()?
        .is_some_and(|old| old.metadata.generation == meta.generation)
    {
        return Ok(Approval::default());
    }
    catch_up(ctx, request).await;
    let warnings = match request.kind.kind.as_str() {
        "GpuReservation" => reservation(ctx, &request.object()?).await?,
        "GresPolicy" => policy(ctx, &request.object()?).await?,
        "TieredResource" => tiered(ctx, &request.object()?)?,
        _ => return Err(request.wrong_kind()),
    };
    if !request.dry_run {
        let text = |text: &Option<String>| Name::from(text.as_deref().unwrap_or_default());
        ctx.lock().pending_writes().add(PendingWrite {
            kind: request.kind.kind.as_str().into(),
            name: text(&meta.name),
            uid: text(&meta.uid),
            generation: meta.generation.unwrap_or(1),
            only_for: (request.kind.kind == "GpuReservation").then(|| request.user_info.username.clone()),
            approved: clock::monotonic(),
        });
    }
    Ok(Approval { warnings, ..Approval::default() })
}

async fn reservation(ctx: &Context, object: &GpuReservation) -> Result<Vec<String>, Denial> {
    let reservation = Reservation::parse(object, now())?;
    check_definitions(ctx, |cluster| check_reservation_names(cluster, &reservation)).await?;
    let (turn, record) = (TRIALS.acquire().await, BackupRecord::of(object));
    let cluster = ctx.lock().cluster().clone();
    let trial = move || {
        let _turn = turn;
        validate_reservation(&cluster, &reservation, record.as_ref(), now())
    };
    let warnings = tokio::task::spawn_blocking(trial).await.map_err(|_| Denial::no_leader())?;
    Ok(warnings?)
}

async fn policy(ctx: &Context, object: &GresPolicy) -> Result<Vec<String>, Denial> {
    let policy = Policy::parse(object, now())?;
    check_definitions(ctx, |cluster| validate_policy(cluster, &policy)).await?;
    let cache = ctx.lock();
    Ok(policy_warnings(cache.cluster(), cache.usage(), &policy, cache.now()))
}

fn tiered(ctx: &Context, object: &TieredResource) -> Result<Vec<String>, Denial> {
    let tiered = Tiered::parse(object)?;
    validate_tiered(ctx.lock().cluster(), &tiered)?;
    Ok(Vec::new())
}

/// Runs `check`. If it fails, lets the watches catch up and runs it again, because the policy or
/// TieredResource that it needs may have been applied only a moment ago.
async fn check_definitions(
    ctx: &Context,
    check: impl Fn(&Cluster) -> Result<(), Invalid>,
) -> Result<(), Denial> {
    if check(ctx.lock().cluster()).is_ok() {
        return Ok(());
    }
    await_definitions(ctx).await?;
    Ok(check(ctx.lock().cluster())?)
}
