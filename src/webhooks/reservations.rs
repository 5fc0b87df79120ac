//! Has a reservation or a GpuBooking judged: as it is applied, or because the plugin asks what would come of it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::grants;
use super::lookups::{await_watch, catch_up, check_definitions, is_allowed};
use super::review::Request;
use crate::admission::request::Missing;
use crate::api::{GpuBooking, GpuReservation, keys};
use crate::cache::denial::Denial;
use crate::model::pod::submitter::Submitter;
use crate::model::reservation::Reservation;
use crate::parse::{Invalid, Name};
use crate::reservation::allowance;
use crate::reservation::backup::BackupRecord;
use crate::runtime::clock::now;
use crate::runtime::context::Context;
use crate::validation::reservation::judgement::{Judgement, Victim};
use crate::validation::reservation::{Verdict, check_reservation_names};

/// Trial bookings and the checks of quotas run one at a time, so that many requests together cost only one core and
/// one copy of the cluster.
pub static TRIALS: Semaphore = Semaphore::const_new(1);

/// Only one question at a time waits for a trial, so that open calendars cannot hold up a booking.
static QUESTIONS: Semaphore = Semaphore::const_new(1);

/// A GpuBooking counts against an allowance once it is booked, and a new leader books none until it is settled. So
/// the leader approves no GpuBooking for this long afterwards, while it books what its predecessor approved.
const TIME_TO_BOOK: Duration = Duration::from_secs(5);

/// For so many namespaces, we ask whether the user may see the pods that would be evicted there.
const MAX_ACCESS_REVIEWS: usize = 8;

/// The warnings for an object that is being stored, or its refusal. A GpuBooking is read as a reservation.
pub async fn check(
    ctx: &Context,
    request: &Request<'_>,
    object: &GpuReservation,
) -> Result<Vec<String>, Denial> {
    let (Verdict { mut judgement, approved }, permit) = trial(ctx, object).await?;
    let stored_uid =
        ctx.lock().cluster().reservation(&object.key()).map(|stored| stored.reservation.uid.clone());
    let is_restored = BackupRecord::of(object).is_some() && stored_uid.is_none();
    let counts_for_allowance = object.metadata.namespace.is_some() && !is_restored;
    if counts_for_allowance && let Some(approved) = approved {
        let mut cache = ctx.lock();
        if !cache.leadership().is_settled_for(TIME_TO_BOOK) {
            return Err(Denial::Unavailable(
                "bookings wait under a minute after the operator's leader has failed; try again".into(),
            ));
        }
        // A new booking under a name that is taken will not be stored.
        let is_name_taken = stored_uid.is_some_and(|uid| uid != approved.reservation.uid);
        if !request.dry_run && !is_name_taken {
            cache.note_approved_booking(approved);
        }
    }
    drop(permit);
    hide_victims(ctx, &request.user_info, &mut judgement).await;
    Ok(if counts_for_allowance { judgement.for_booking() } else { judgement.for_reservation() }?)
}

/// What would come of storing this object. One that has a UID is an edit.
pub async fn ask(
    ctx: &Context,
    request: &Request<'_>,
    mut object: GpuReservation,
) -> Result<Judgement, Denial> {
    catch_up(ctx, request).await;
    object.annotations_mut().remove(keys::BOOKING);
    let judged = async {
        if object.metadata.namespace.is_some() {
            let new = GpuBooking::try_from(&object)?;
            let old = stored_booking(ctx, &new).await?;
            let grant = grants::grant_for(ctx, request, &new, old.as_ref()).await?;
            object.annotations_mut().insert(keys::GRANT.into(), grant);
        }
        let _turn = QUESTIONS.acquire().await.map_err(|_| Denial::no_leader())?;
        Ok(trial(ctx, &object).await?.0.judgement)
    };
    let mut judgement = match judged.await {
        Err(Denial::Invalid(invalid)) => invalid.into(),
        judged => judged?,
    };
    hide_victims(ctx, &request.user_info, &mut judgement).await;
    Ok(judgement)
}

/// The booking that this one is an edit of.
async fn stored_booking(ctx: &Context, new: &GpuBooking) -> Result<Option<GpuBooking>, Denial> {
    if new.uid().is_none() {
        return Ok(None);
    }
    let api = Api::<GpuBooking>::namespaced(ctx.client.clone(), &new.namespace().unwrap_or_default());
    let stored = api.get_opt(&new.name_any()).await?.filter(|stored| stored.uid() == new.uid());
    Ok(Some(stored.ok_or_else(|| Invalid::new("metadata.uid", "the booking has been deleted"))?))
}

/// Judges the object on a copy of the cluster. No other trial begins while the permit exists.
async fn trial(
    ctx: &Context,
    object: &GpuReservation,
) -> Result<(Verdict, SemaphorePermit<'static>), Denial> {
    let reservation = Arc::new(Reservation::parse(object, now())?);
    // A flood of bookings is refused before it has to wait its turn.
    if let Err(objection) = allowance::check_count(ctx.lock().cluster(), &reservation) {
        return Err(Invalid::new("metadata.namespace", objection.to_string()).into());
    }
    if let Some(names) = reservation.access.only_namespaces() {
        let unknown = names.iter().find(|name| !ctx.lock().cluster().namespaces.contains_key(*name));
        if let Some(name) = unknown {
            await_watch(ctx, &Missing::Namespace(name.clone())).await?;
        }
    }
    check_definitions(ctx, |cluster| check_reservation_names(cluster, &reservation)).await?;
    let permit = TRIALS.acquire().await.map_err(|_| Denial::no_leader())?;
    let case = ctx.lock().case_of(reservation, BackupRecord::of(object));
    tokio::task::spawn_blocking(move || (case.judge(), permit)).await.map_err(|_| Denial::no_leader())
}

/// Takes out the names of the victims that the user may not list.
async fn hide_victims(ctx: &Context, user: &Submitter, judgement: &mut Judgement) {
    let Judgement::Fits(fit) = judgement else { return };
    let may_list_in = async |namespace: &str| {
        let attributes = json!({"verb": "list", "resource": "pods", "namespace": namespace});
        is_allowed(ctx, user, attributes).await.unwrap_or(false)
    };
    if fit.victims.is_empty() || may_list_in("").await {
        return;
    }
    let namespaces: BTreeSet<Name> =
        fit.victims.iter().filter_map(|victim| victim.namespace.clone()).collect();
    let mut visible = BTreeSet::new();
    for namespace in namespaces.into_iter().take(MAX_ACCESS_REVIEWS) {
        if may_list_in(&namespace).await {
            visible.insert(namespace);
        }
    }
    for victim in &mut fit.victims {
        if !victim.namespace.as_ref().is_some_and(|namespace| visible.contains(namespace)) {
            *victim = Victim { at: victim.at, namespace: None, name: None };
        }
    }
    fit.victims.sort();
}
