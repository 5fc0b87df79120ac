//! Checks our own custom resources as they are applied.

use std::sync::Arc;
use std::time::Duration;

use kube::core::PartialObjectMeta;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::lookups::{await_definitions, await_watch, catch_up};
use super::review::{Approval, Decision, Request};
use crate::admission::request::Missing;
use crate::api::booking::key;
use crate::api::{GpuBooking, GpuReservation, GresPolicy, TieredResource};
use crate::cache::denial::Denial;
use crate::cache::pending_writes::PendingWrite;
use crate::model::cluster::Cluster;
use crate::model::policy::Policy;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::ReservationInfo;
use crate::model::tiered::Tiered;
use crate::parse::{Invalid, Name};
use crate::reservation::allowance;
use crate::reservation::backup::BackupRecord;
use crate::runtime::clock::{self, now};
use crate::runtime::context::Context;
use crate::runtime::endpoint::Mode;
use crate::validation::booking::{check_count, into_booking};
use crate::validation::policy::{policy_warnings, validate_policy};
use crate::validation::reservation::{Verdict, check_reservation_names, validate_reservation};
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
        "GpuBooking" => assignment(ctx, &(&request.object::<GpuBooking>()?).into(), request.dry_run).await?,
        "GresPolicy" => policy(ctx, &request.object()?).await?,
        "TieredResource" => tiered(ctx, &request.object()?)?,
        _ => return Err(request.wrong_kind()),
    };
    if !request.dry_run {
        let text = |text: &Option<String>| Name::from(text.as_deref().unwrap_or_default());
        ctx.lock().pending_writes().add(PendingWrite {
            kind: request.kind.kind.as_str().into(),
            name: meta
                .namespace
                .as_ref()
                .map_or(text(&meta.name), |namespace| key(namespace, &text(&meta.name))),
            uid: text(&meta.uid),
            generation: meta.generation.unwrap_or(1),
            only_for: request.kind.kind.starts_with("Gpu").then(|| request.user_info.username.clone()),
            approved: clock::monotonic(),
        });
    }
    Ok(Approval { warnings, ..Approval::default() })
}

async fn reservation(ctx: &Context, object: &GpuReservation) -> Result<Vec<String>, Denial> {
    let reservation = Arc::new(Reservation::parse(object, now())?);
    if let Some(names) = reservation.access.only_namespaces() {
        let unknown = names.iter().find(|name| !ctx.lock().cluster().namespaces.contains_key(*name));
        if let Some(name) = unknown {
            await_watch(ctx, &Missing::Namespace(name.clone())).await?;
        }
    }
    Ok(trial(ctx, object, reservation).await?.verdict.into_warnings())
}

/// A GpuBooking counts against an allowance once it is booked, and a new leader books none until it is settled.
const TIME_TO_BOOK: Duration = Duration::from_secs(5);

async fn assignment(ctx: &Context, object: &GpuReservation, dry_run: bool) -> Result<Vec<String>, Denial> {
    let reservation = Arc::new(Reservation::parse(object, now())?);
    check_count(ctx.lock().cluster(), &reservation)?;
    // One that is restored from a backup was allowed when it was made.
    if BackupRecord::of(object).is_some() && ctx.lock().cluster().reservation(&reservation.name).is_none() {
        return Ok(trial(ctx, object, reservation).await?.verdict.into_warnings());
    }
    allowance::check_times(ctx.lock().cluster(), &reservation, now())
        .map_err(|cause| Invalid::new("spec", cause))?;
    let Trial { verdict, cluster, _turn } = trial(ctx, object, reservation.clone()).await?;
    check_count(&cluster, &reservation)?;
    let (assignment, warnings) = into_booking(verdict)?;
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
    let is_doomed = previous.is_none() && cluster.reservation(&entry.reservation.name).is_some();
    if !dry_run && !is_doomed {
        cache.note_approved_booking(ReservationInfo { assignment: Some(Arc::new(assignment)), ..entry });
    }
    Ok([costs, warnings].concat())
}

/// A trial booking, and the copy of the cluster that it was made on. No other begins while this exists.
struct Trial {
    verdict: Verdict,
    cluster: Cluster,
    _turn: SemaphorePermit<'static>,
}

async fn trial(
    ctx: &Context,
    object: &GpuReservation,
    reservation: Arc<Reservation>,
) -> Result<Trial, Denial> {
    check_definitions(ctx, |cluster| check_reservation_names(cluster, &reservation)).await?;
    let (turn, record) = (TRIALS.acquire().await.map_err(|_| Denial::no_leader())?, BackupRecord::of(object));
    let (approved, mut cluster) = {
        let mut cache = ctx.lock();
        (cache.approved_bookings(), cache.cluster().clone())
    };
    let trial = move || {
        for entry in approved.into_iter().filter(|entry| entry.reservation.name != reservation.name) {
            cluster.set_reservation(&entry.reservation.name.clone(), Some(entry), now());
        }
        let verdict = validate_reservation(&cluster, &reservation, record.as_ref(), now())?;
        Ok(Trial { verdict, cluster, _turn: turn })
    };
    tokio::task::spawn_blocking(trial).await.map_err(|_| Denial::no_leader())?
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
