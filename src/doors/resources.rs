//! Checks our own custom resources as they are applied.

use std::time::Duration;

use kube::api::ListParams;
use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};

use super::Mode;
use super::review::{Approval, Decision, Denial, Request};
use crate::api::{GpuReservation, GresPolicy, TieredResource};
use crate::grammar::At;
use crate::grammar::tres::Tres;
use crate::operator::{Operator, now};
use crate::rules::catalog::Tiered;
use crate::rules::edits;
use crate::rules::policy::Policy;
use crate::rules::reservation::Reservation;

pub async fn review(operator: &Operator, request: &Request<'_>, mode: Mode) -> Decision {
    if mode == Mode::WithLeader && !operator.leads().await {
        return Err(Denial::NeedsLeader);
    }
    let meta = request.object::<PartialObjectMeta>()?.metadata;
    // Labels, annotations and finalizers can always be changed.
    if request
        .old_object::<PartialObjectMeta>()?
        .is_some_and(|old| old.metadata.generation == meta.generation)
    {
        return Ok(Approval::default());
    }
    operator.catch_up().await;
    let warnings = match request.kind.kind.as_str() {
        "GpuReservation" => reservation(operator, &request.object()?).await?,
        "GresPolicy" => policy(operator, &request.object()?).await?,
        "TieredResource" => tiered(&request.object()?)?,
        _ => return Err(request.wrong_kind()),
    };
    if !request.dry_run {
        operator.lock().objects.expect(&meta);
    }
    Ok(Approval { warnings, ..Approval::default() })
}

async fn reservation(operator: &Operator, object: &GpuReservation) -> Result<Vec<String>, Denial> {
    let reservation = Reservation::parse(object, now())?;
    check_names(operator, reservation.demand.tres(), reservation.demand.field()).await?;
    Ok(edits::review(&operator.lock().cluster, &reservation, now())?)
}

async fn policy(operator: &Operator, object: &GresPolicy) -> Result<Vec<String>, Denial> {
    let policy = Policy::parse(object)?;
    check_names(operator, &policy.minimum, "spec.pods.minimum").await?;
    let state = operator.lock();
    let exempt = policy.namespaces.iter().flatten().filter(|name| state.cluster.settings.exempts(name));
    Ok(exempt
        .map(|name| format!("namespace {name} is exempt, so this policy does not apply to it"))
        .collect())
}

fn tiered(object: &TieredResource) -> Result<Vec<String>, Denial> {
    Tiered::parse(object)?;
    Ok(Vec::new())
}

async fn check_names(operator: &Operator, list: &[(Tres, i64)], field: &str) -> Result<(), Denial> {
    let check = || {
        let state = operator.lock();
        list.iter().try_for_each(|(tres, _)| state.cluster.catalog.check(tres)).at(field)
    };
    if check().is_err() {
        await_catalog(operator).await?;
    }
    Ok(check()?)
}

/// Waits until the watch shows every object that defines a GRES.
pub async fn await_catalog(operator: &Operator) -> kube::Result<()> {
    let tiered =
        Api::<TieredResource>::all(operator.client.clone()).list_metadata(&ListParams::default()).await?;
    let is_seen = |state: &crate::state::State| {
        tiered.iter().all(|object| {
            let stored = state.objects.tiered.get(object.name_any().as_str());
            stored.is_some_and(|stored| Some(stored.generation) >= object.metadata.generation)
        })
    };
    operator.wait_until(Duration::from_secs(2), is_seen).await;
    Ok(())
}
