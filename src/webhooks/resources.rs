//! Checks our own custom resources as they are applied.

use std::sync::Arc;
use std::time::Duration;

use kube::core::{ObjectMeta, PartialObjectMeta};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::lookups::{await_definitions, await_quotas, await_watch, catch_up};
use super::review::{Approval, Decision, Request};
use crate::admission::request::Missing;
use crate::api::booking::key;
use crate::api::{GpuBooking, GpuQuota, GpuReservation, GresPolicy, TieredResource};
use crate::cache::approval::Run;
use crate::cache::denial::Denial;
use crate::cache::pending_writes::PendingWrite;
use crate::model::cluster::Cluster;
use crate::model::policy::Policy;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::ReservationInfo;
use crate::model::tiered::Tiered;
use crate::parse::Invalid;
use crate::reservation::allowance;
use crate::reservation::backup::BackupRecord;
use crate::runtime::clock::{self, now};
use crate::runtime::context::Context;
use crate::runtime::endpoint::Mode;
use crate::validation::booking::{check_count, into_assignment};
use crate::validation::policy::{policy_warnings, validate_policy};
use crate::validation::quota::{Proposal, validate_quota};
use crate::validation::reservation::{Verdict, check_reservation_names, validate_reservation};
use crate::validation::tiered::validate_tiered;

/// Trial bookings and the checks of quotas run one at a time, so that many requests together cost only one core and
/// one copy of the cluster.
static TRIALS: Semaphore = Semaphore::const_new(1);

/// A GpuBooking counts against an allowance once it is booked, and a new leader books none until it is settled. So
/// the leader approves no GpuBooking for this long afterwards, while it books what its predecessor approved.
const TIME_TO_BOOK: Duration = Duration::from_secs(5);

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
        "GpuReservation" => check_reservation(ctx, &request.object()?).await?,
        "GpuBooking" => {
            let booking: GpuBooking = request.object()?;
            check_booking(ctx, &GpuReservation::from(&booking), request.run()).await?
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

/// Like the other checks, this returns the warnings for an object that is allowed.
async fn check_reservation(ctx: &Context, object: &GpuReservation) -> Result<Vec<String>, Denial> {
    let reservation = Arc::new(Reservation::parse(object, now())?);
    if let Some(names) = reservation.access.only_namespaces() {
        let unknown = names.iter().find(|name| !ctx.lock().cluster().namespaces.contains_key(*name));
        if let Some(name) = unknown {
            await_watch(ctx, &Missing::Namespace(name.clone())).await?;
        }
    }
    Ok(trial(ctx, object, reservation).await?.verdict.into_warnings())
}

/// `object` is a GpuBooking, read as a reservation.
async fn check_booking(ctx: &Context, object: &GpuReservation, run: Run) -> Result<Vec<String>, Denial> {
    let reservation = Arc::new(Reservation::parse(object, now())?);
    check_count(ctx.lock().cluster(), &reservation)?;
    // A booking that is restored from a backup was allowed when it was made.
    if BackupRecord::of(object).is_some() && ctx.lock().cluster().reservation(&reservation.name).is_none() {
        return Ok(trial(ctx, object, reservation).await?.verdict.into_warnings());
    }
    allowance::check_times(ctx.lock().cluster(), &reservation, now())
        .map_err(|cause| Invalid::new("spec", cause))?;
    let Trial { verdict, cluster, _permit } = trial(ctx, object, reservation.clone()).await?;
    check_count(&cluster, &reservation)?;
    let (assignment, warnings) = into_assignment(verdict)?;
    let mut cache = ctx.lock();
    if !cache.leadership().is_settled_for(TIME_TO_BOOK) {
        return Err(Denial::Unavailable(
            "bookings wait under a minute after the operator's leader has failed; try again".into(),
        ));
    }
    cache.update_usage();
    let previous =
        cluster.reservation(&reservation.name).filter(|old| old.reservation.uid == reservation.uid);
    let entry = ReservationInfo { reservation, assignment: previous.and_then(|old| old.assignment.clone()) };
    let costs = allowance::check(&cluster, cache.usage(), &entry, &assignment, now())
        .map_err(|cause| Invalid::new("spec", cause))?;
    // A new booking under a name that is taken will not be stored.
    let is_name_taken = previous.is_none() && cluster.reservation(&entry.reservation.name).is_some();
    if run == Run::Real && !is_name_taken {
        cache.note_approved_booking(ReservationInfo { assignment: Some(Arc::new(assignment)), ..entry });
    }
    Ok([costs, warnings].concat())
}

/// A trial booking, and the copy of the cluster that it was made on. No other trial begins while this exists.
struct Trial {
    verdict: Verdict,
    cluster: Cluster,
    _permit: SemaphorePermit<'static>,
}

/// Books the reservation on a copy of the cluster, which also has the GpuBookings that are approved but not booked yet.
async fn trial(
    ctx: &Context,
    object: &GpuReservation,
    reservation: Arc<Reservation>,
) -> Result<Trial, Denial> {
    check_definitions(ctx, |cluster| check_reservation_names(cluster, &reservation)).await?;
    let permit = TRIALS.acquire().await.map_err(|_| Denial::no_leader())?;
    let record = BackupRecord::of(object);
    let (approved, mut cluster) = {
        let mut cache = ctx.lock();
        (cache.approved_bookings(), cache.cluster().clone())
    };
    let trial = move || {
        for entry in approved.into_iter().filter(|entry| entry.reservation.name != reservation.name) {
            cluster.set_reservation(&entry.reservation.name.clone(), Some(entry), now());
        }
        if reservation.grant.is_some() {
            cluster.count_teams(now());
        }
        let verdict = validate_reservation(&cluster, &reservation, record.as_ref(), now())?;
        Ok(Trial { verdict, cluster, _permit: permit })
    };
    tokio::task::spawn_blocking(trial).await.map_err(|_| Denial::no_leader())?
}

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
