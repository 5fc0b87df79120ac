//! Writes on a GpuBooking who made it and what its policies give it, and keeps users from changing that.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::lookups::{administers_nodes, await_watch, catch_up};
use super::review::{Approval, Decision, Request};
use crate::admission::request::Missing;
use crate::api::{GpuBooking, GpuReservation, keys};
use crate::model::reservation::demand::Demand;
use crate::model::reservation::grant::Grant;
use crate::parse::is_object_name;
use crate::reservation::allowance;
use crate::reservation::backup::BackupRecord;
use crate::runtime::clock::now;
use crate::runtime::context::Context;

pub async fn review(ctx: &Context, request: &Request<'_>) -> Decision {
    let (original, new, old): (Value, GpuBooking, Option<GpuBooking>) =
        (request.object()?, request.object()?, request.old_object()?);
    let noted = |object: &GpuBooking, key: &str| object.annotations().get(key).cloned();
    // Only an administrator may restore a booking with the nodes and the terms that it had.
    let is_restored = old.is_none()
        && BackupRecord::of(&(&new).into()).is_some()
        && administers_nodes(ctx, request).await?;
    let trusted = if is_restored { Some(&new) } else { old.as_ref() };
    let mut granted = trusted.and_then(|object| noted(object, keys::GRANT));
    catch_up(ctx, request).await;
    let is_kept = |old| allowance::keeps_grant(ctx.lock().cluster(), old, &new, now());
    if granted.is_none() || !trusted.is_some_and(is_kept) {
        // The validating webhook says what is wrong with a spec.
        let partition = Demand::parse(&GpuReservation::from(&new).spec)
            .ok()
            .and_then(|demand| demand.partition)
            .filter(|name| is_object_name(name));
        let grant = || {
            allowance::grant(ctx.lock().cluster(), &request.namespace, partition.as_ref(), &request.user_info)
        };
        if grant().is_err() {
            await_watch(ctx, &Missing::Namespace(request.namespace.as_str().into())).await?;
            await_watch(ctx, &Missing::Definition).await?;
        }
        let mut grant = grant()?;
        // Whoever enlarges a booking takes it over, so that nobody spends another's allowance. An administrator acts for its maker.
        if let Some(Grant { creator, user, .. }) = granted.and_then(|text| serde_json::from_str(&text).ok())
            && creator != grant.creator
            && administers_nodes(ctx, request).await?
        {
            (grant.creator, grant.user) = (creator, user);
        }
        granted = Some(json!(grant).to_string());
    }
    let annotations =
        json!({keys::GRANT: granted, keys::BOOKING: trusted.and_then(|object| noted(object, keys::BOOKING))});
    let mut object = original.clone();
    json_patch::merge(&mut object, &json!({"metadata": {"annotations": annotations}}));
    Ok(Approval::changing(&original, &object))
}
