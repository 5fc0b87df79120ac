//! Writes on a GpuBooking who made it and what its policies give it, and keeps users from changing that.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::lookups::{administers_nodes, await_watch, catch_up};
use super::review::{Approval, Decision, Request};
use crate::admission::request::Missing;
use crate::api::{GpuBooking, GpuReservation, keys};
use crate::cache::denial::Denial;
use crate::model::reservation::demand::Demand;
use crate::model::reservation::grant::Grant;
use crate::parse::is_object_name;
use crate::reservation::allowance;
use crate::reservation::backup::BackupRecord;
use crate::runtime::clock::now;
use crate::runtime::context::Context;

pub async fn review(ctx: &Context, request: &Request<'_>) -> Decision {
    let original: Value = request.object()?;
    let new: GpuBooking = request.object()?;
    let old: Option<GpuBooking> = request.old_object()?;
    // Only an administrator may restore a booking with the nodes and the terms that it had.
    let is_restored = old.is_none()
        && BackupRecord::of(&GpuReservation::from(&new)).is_some()
        && administers_nodes(ctx, request).await?;
    // The version of the booking whose annotations no ordinary user can have written.
    let trusted = if is_restored { Some(&new) } else { old.as_ref() };
    catch_up(ctx, request).await;
    let grant = grant_for(ctx, request, &new, trusted).await?;
    let record = trusted.and_then(|booking| booking.annotations().get(keys::BOOKING));
    let annotations = json!({keys::GRANT: grant, keys::BOOKING: record});
    let mut object = original.clone();
    json_patch::merge(&mut object, &json!({"metadata": {"annotations": annotations}}));
    Ok(Approval::changing(&original, &object))
}

/// The annotation with the `new` booking's grant. An edit keeps the grant of the `old` one unless it enlarges it.
pub async fn grant_for(
    ctx: &Context,
    request: &Request<'_>,
    new: &GpuBooking,
    old: Option<&GpuBooking>,
) -> Result<String, Denial> {
    let old_grant = old.and_then(|old| old.annotations().get(keys::GRANT));
    if let Some((old, grant)) = old.zip(old_grant)
        && allowance::keeps_grant(ctx.lock().cluster(), old, new, now())
    {
        return Ok(grant.clone());
    }
    let old_grant = old_grant.and_then(|text| serde_json::from_str(text).ok());
    Ok(json!(grant_afresh(ctx, request, new, old_grant).await?).to_string())
}

/// What the policies give a booking that is new, or that an edit enlarges.
async fn grant_afresh(
    ctx: &Context,
    request: &Request<'_>,
    booking: &GpuBooking,
    old_grant: Option<Grant>,
) -> Result<Grant, Denial> {
    // The validating webhook says what is wrong with a spec.
    let demand = Demand::parse(&GpuReservation::from(booking).spec).ok();
    let partition = demand.and_then(|demand| demand.partition).filter(|name| is_object_name(name));
    let namespace = booking.metadata.namespace.as_ref().unwrap_or(&request.namespace);
    let try_grant =
        || allowance::grant(ctx.lock().cluster(), namespace, partition.as_ref(), &request.user_info);
    if try_grant().is_err() {
        // The namespace or its policy may have been applied only a moment ago.
        await_watch(ctx, &Missing::Namespace(namespace.into())).await?;
        await_watch(ctx, &Missing::Definition).await?;
    }
    let mut grant = try_grant()?;
    // Whoever enlarges a booking takes it over, so that nobody spends another's allowance. But an administrator acts
    // for the booking's creator.
    if let Some(Grant { creator, user, .. }) = old_grant
        && creator != grant.creator
        && administers_nodes(ctx, request).await?
    {
        grant.creator = creator;
        grant.user = user;
    }
    Ok(grant)
}
