//! `create`, `update`, `delete` and `when`.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use jiff::tz::TimeZone;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use super::connection::{Target, list_all, snapshot};
use super::output::{self, Format};
use super::scontrol::{Words, object_name};
use super::tell;
use crate::api::GpuReservation;
use crate::model::reservation::Reservation;
use crate::parse::time;
use crate::reservation::{booking, unmet};
use crate::runtime::clock::now;
use crate::validation::reservation;

/// How long to wait for the operator's verdict. It is longer than a change of leader takes.
const BOOKING_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum DryRun {
    Client,
    Server,
}

#[derive(clap::Args)]
pub struct Change {
    #[arg(required = true, value_name = "reservation KEY=VALUE")]
    words: Vec<String>,
    /// Change nothing. With =server, the operator judges it too
    #[arg(long, value_enum, num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    dry_run: Option<DryRun>,
}

pub async fn create(target: &Target, change: Change, format: Format) -> anyhow::Result<String> {
    let words = Words::parse(&change.words)?;
    let mut object = GpuReservation::new(words.name.as_deref().unwrap_or_default(), Default::default());
    words.apply(&mut object, &TimeZone::system(), now())?;
    Reservation::parse(&object, now())?;
    let name_among = |object: &GpuReservation, taken: &[GpuReservation]| {
        words.name.clone().or_else(|| free_name(object, taken))
    };
    object.metadata.name = name_among(&object, &[]);
    let unsent = answer(&object, "created (dry run)", format)?;
    if change.dry_run == Some(DryRun::Client) {
        return Ok(unsent);
    }
    let client = target.connect().await?;
    if words.name.is_none() {
        object.metadata.name = name_among(&object, &list_all(&client).await?);
    }
    let (_, warnings) = write(&client, &object, true).await?;
    for warning in &warnings {
        ensure!(warning != reservation::HAS_PASSED, "its time has passed, so nothing was created");
        if let Some(cause) = warning.strip_prefix(reservation::STAYS_PENDING) {
            bail!("it cannot be booked: {cause}");
        }
        tell(&format!("Warning: {warning}"));
    }
    if change.dry_run.is_some() {
        return answer(&object, "created (dry run)", format);
    }
    let (created, _) = write(&client, &object, false).await?;
    match await_booked(&client, &created).await {
        Ok(booked) => answer(&booked, "created", format),
        Err(error) => {
            let preconditions = Some(Preconditions { uid: created.uid(), resource_version: None });
            let (api, name) = (Api::<GpuReservation>::all(client), created.name_any());
            let removed = api.delete(&name, &DeleteParams { preconditions, ..DeleteParams::default() }).await;
            removed.with_context(|| format!("{error}; and reservation {name} is left behind"))?;
            Err(error)
        }
    }
}

/// Picks an unused name as Slurm does, after the first namespace, user or group that has access: `physics-1`,
/// `physics-2` and so on.
fn free_name(object: &GpuReservation, taken: &[GpuReservation]) -> Option<String> {
    let lists =
        object.spec.access.iter().flat_map(|access| [&access.namespaces, &access.users, &access.groups]);
    let stem = lists
        .flatten()
        .flatten()
        .next()
        .and_then(|first| object_name(first).ok())
        .filter(|stem| stem.len() < 56);
    let mut names = (1..).map(|number| format!("{}-{number}", stem.as_deref().unwrap_or("resv")));
    names.find(|name| taken.iter().all(|other| other.name_any() != *name))
}

pub async fn update(target: &Target, change: Change, format: Format) -> anyhow::Result<String> {
    let words = Words::parse(&change.words)?;
    let name =
        words.name.as_deref().context("name the reservation, as in: update reservation lab Duration+=30")?;
    ensure!(!words.is_only_a_name(), "give at least one KEY=VALUE to change");
    let client = target.connect().await?;
    loop {
        let mut object = Api::<GpuReservation>::all(client.clone()).get(name).await?;
        words.apply(&mut object, &TimeZone::system(), now())?;
        Reservation::parse(&object, now())?;
        let unsent = answer(&object, "updated (dry run)", format)?;
        if change.dry_run == Some(DryRun::Client) {
            return Ok(unsent);
        }
        let (stored, warnings) = match write(&client, &object, change.dry_run.is_some()).await {
            Err(error) if error.is::<Conflict>() => continue,
            written => written?,
        };
        for warning in &warnings {
            tell(&format!("Warning: {warning}"));
        }
        return match change.dry_run {
            Some(_) => Ok(unsent),
            None => answer(
                &await_booked(&client, &stored).await.context("the change is stored")?,
                "updated",
                format,
            ),
        };
    }
}

pub async fn delete(target: &Target, words: &[String]) -> anyhow::Result<String> {
    let words = Words::parse(words)?;
    let (Some(name), true) = (&words.name, words.is_only_a_name()) else {
        bail!("give only a name, as in: delete reservation lab")
    };
    Api::<GpuReservation>::all(target.connect().await?).delete(name, &DeleteParams::default()).await?;
    Ok(format!("Reservation deleted: {name}\n"))
}

fn answer(object: &GpuReservation, what: &str, format: Format) -> anyhow::Result<String> {
    let mut object = object.clone();
    object.metadata.managed_fields = None;
    output::document(&object, format, || format!("Reservation {what}: {}\n", object.name_any()))
}

/// Someone else has written the object since we read it.
#[derive(Debug)]
struct Conflict;

impl std::fmt::Display for Conflict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the reservation has changed")
    }
}

/// Creates or replaces the reservation, and returns it with the operator's warnings. It makes the request by
/// hand, because kube's `Api` drops warnings.
async fn write(
    client: &Client,
    object: &GpuReservation,
    dry_run: bool,
) -> anyhow::Result<(GpuReservation, Vec<String>)> {
    let (request, params) =
        (Request::new(GpuReservation::url_path(&(), None)), PostParams { dry_run, field_manager: None });
    let (body, exists) = (serde_json::to_vec(object)?, object.uid().is_some());
    let request = if exists {
        request.replace(&object.name_any(), &params, body)
    } else {
        request.create(&params, body)
    }?;
    let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
    let body = body.collect_bytes().await?;
    ensure!(!exists || head.status != http::StatusCode::CONFLICT, Conflict);
    if !head.status.is_success() {
        bail!(
            serde_json::from_slice::<Status>(&body)
                .ok()
                .and_then(|status| status.message)
                .unwrap_or(head.status.to_string())
        );
    }
    // Each Warning header has the form `299 - "text"`.
    let warnings = head.headers.get_all(http::header::WARNING).into_iter();
    let warnings =
        warnings.filter_map(|header| serde_json::from_slice(header.as_bytes().strip_prefix(b"299 - ")?).ok());
    Ok((serde_json::from_slice(&body)?, warnings.collect()))
}

/// Waits until the operator has judged the reservation as it was written. It polls, so that the user needs no right
/// to watch.
async fn await_booked(client: &Client, written: &GpuReservation) -> anyhow::Result<GpuReservation> {
    let began = Instant::now();
    while began.elapsed() < BOOKING_TIMEOUT {
        let object = Api::<GpuReservation>::all(client.clone()).get(&written.name_any()).await?;
        let mut conditions = object.status.iter().flat_map(|status| &status.conditions);
        match conditions
            .find(|found| found.type_ == "Booked" && found.observed_generation >= written.metadata.generation)
        {
            Some(booked) if booked.status == "True" => return Ok(object),
            Some(booked) => bail!("it is not booked: {}", booked.message),
            None => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
    bail!("the operator gave no verdict in {} s; try kubectl gres doctor", BOOKING_TIMEOUT.as_secs())
}

pub async fn when(target: &Target, words: &[String], format: Format) -> anyhow::Result<String> {
    let words = Words::parse(words)?;
    ensure!(
        words.has("Duration") && !words.has("EndTime"),
        "give a Duration and no EndTime, as in: when TRES=gpu=4 Duration=2h"
    );
    // The name is empty so that no existing reservation's booking is mistaken for this one's.
    let mut object = GpuReservation::new("", Default::default());
    words.apply(&mut object, &TimeZone::system(), now())?;
    object.spec.access = Some(serde_json::from_value(json!({"users": ["anyone"]}))?);
    let reservation = Reservation::parse(&object, now())?;
    let snapshot = snapshot(&target.connect().await?).await?;
    let (cluster, now) = (&snapshot.cluster, snapshot.now);
    ensure!(reservation.timing.schedule(now).current(now).is_some(), "its time has passed");
    reservation
        .demand
        .tres()
        .iter()
        .try_for_each(|(tres, _)| cluster.catalog.check_consumable(tres))
        .map_err(anyhow::Error::msg)?;
    let start = match booking::book(cluster, &reservation, None, now) {
        Ok(booking) => booking.schedule.start.max(now),
        Err(unmet) if unmet.is_about_time() => unmet::earliest_start(cluster, &reservation, now, usize::MAX)
            .with_context(|| {
                format!("no start can be promised, as what is in the way has no end: {}", unmet.message)
            })?,
        Err(unmet) => bail!(unmet.message),
    };
    let text = || format!("StartTime={}\n", if start == now { "now".into() } else { output::local(start) });
    output::document(&json!({"startTime": time::show(start)}), format, text)
}
