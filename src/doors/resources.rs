//! Checks our own custom resources as they are applied.

use std::time::Instant;

use kube::core::PartialObjectMeta;
use tokio::sync::Semaphore;

use super::Mode;
use super::lookups::{await_definitions, catch_up};
use super::review::{Approval, Decision, Denial, Request};
use crate::api::{GpuReservation, GresPolicy, TieredResource};
use crate::grammar::{At, Invalid, Name, listed, quoted};
use crate::operator::{Operator, now};
use crate::rules::Cluster;
use crate::rules::budget::spending;
use crate::rules::edits;
use crate::rules::policy::Policy;
use crate::rules::record::Record;
use crate::rules::reservation::Reservation;
use crate::rules::tiered::Tiered;
use crate::state::expected::Write;

/// Trial bookings take turns, so that many at once cost one core and one copy of the cluster.
static TRIALS: Semaphore = Semaphore::const_new(1);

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
    catch_up(operator, request).await;
    let warnings = match request.kind.kind.as_str() {
        "GpuReservation" => reservation(operator, &request.object()?).await?,
        "GresPolicy" => policy(operator, &request.object()?).await?,
        "TieredResource" => tiered(operator, &request.object()?)?,
        _ => return Err(request.wrong_kind()),
    };
    if !request.dry_run {
        let text = |text: &Option<String>| Name::from(text.as_deref().unwrap_or_default());
        operator.lock().objects.expected.add(Write {
            kind: request.kind.kind.as_str().into(),
            name: text(&meta.name),
            uid: text(&meta.uid),
            generation: meta.generation.unwrap_or(1),
            only_for: (request.kind.kind == "GpuReservation").then(|| request.user_info.username.clone()),
            approved: Instant::now(),
        });
    }
    Ok(Approval { warnings, ..Approval::default() })
}

async fn reservation(operator: &Operator, object: &GpuReservation) -> Result<Vec<String>, Denial> {
    let reservation = Reservation::parse(object, now())?;
    let demand = &reservation.demand;
    check_definitions(operator, |cluster| {
        demand
            .tres()
            .iter()
            .try_for_each(|(tres, _)| cluster.catalog.check_consumable(tres))
            .at(demand.field())?;
        // A booking outlives its partition, and may still be edited.
        let is_new = cluster
            .reservation(&reservation.name)
            .is_none_or(|old| old.reservation.demand.partition != demand.partition);
        let missing = demand.partition.as_ref().filter(|name| is_new && cluster.policy(name).is_none());
        let known = || listed(cluster.policies().map(|policy| &policy.name));
        missing
            .map_or(Ok(()), |name| {
                Err(format!("there is no GresPolicy {}; there are: {}", quoted(name), known()))
            })
            .at("spec.partition")
    })
    .await?;
    let (turn, record) = (TRIALS.acquire().await, Record::of(object));
    let cluster = operator.lock().cluster.snapshot();
    let trial = move || {
        let _turn = turn;
        edits::review(&cluster, &reservation, record.as_ref(), now())
    };
    let warnings = tokio::task::spawn_blocking(trial).await.map_err(|_| Denial::no_leader())?;
    Ok(warnings?)
}

async fn policy(operator: &Operator, object: &GresPolicy) -> Result<Vec<String>, Denial> {
    let policy = Policy::parse(object, now())?;
    check_definitions(operator, |cluster| {
        policy.check_against(cluster).and_then(|()| policy.check_names(cluster))
    })
    .await?;
    let cluster = &operator.lock().cluster;
    let named = policy.pods.iter().flat_map(|rules| &rules.namespaces).flatten();
    let exempt = named
        .filter(|name| cluster.settings.exempts(name))
        .map(|name| format!("namespace {name} is exempt, so this policy does not apply to it"));
    Ok(exempt.chain(spending::warnings(cluster, &policy, now())).collect())
}

fn tiered(operator: &Operator, object: &TieredResource) -> Result<Vec<String>, Denial> {
    let name = Tiered::parse(object)?.name;
    match operator.lock().cluster.catalog.gres.get(&name) {
        Some(gres) => {
            Err(Invalid::new("metadata.name", format!("{name} is already a GRES, for {}", gres.resource))
                .into())
        }
        None => Ok(Vec::new()),
    }
}

/// What a check misses may only have been applied a moment ago.
async fn check_definitions(
    operator: &Operator,
    check: impl Fn(&Cluster) -> Result<(), Invalid>,
) -> Result<(), Denial> {
    if check(&operator.lock().cluster).is_ok() {
        return Ok(());
    }
    await_definitions(operator).await?;
    Ok(check(&operator.lock().cluster)?)
}
