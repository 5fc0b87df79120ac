//! Reads and writes GpuReservations and GpuBookings, each as a [`GpuReservation`].

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;

use crate::api::booking;
use crate::api::{GpuBooking, GpuReservation, keys};
use crate::model::reservation::Reservation;
use crate::parse::Invalid;
use crate::plugin::connection::review::ask;
use crate::plugin::connection::write::send;
use crate::plugin::scontrol::{Kind, Words, object_name};
use crate::report::Question;
use crate::reservation::objection::HAS_PASSED;
use crate::runtime::clock::now;
use crate::validation::reservation::judgement::{Judgement, STAYS_PENDING};

/// How long to wait for the operator's verdict. It is longer than a change of leader takes.
const BOOKING_TIMEOUT: Duration = Duration::from_secs(90);

/// Reads the object that has this [key](GpuReservation::key).
pub async fn get(client: &Client, key: &str) -> kube::Result<GpuReservation> {
    match booking::split(key) {
        (Some(namespace), name) => {
            let booking = Api::<GpuBooking>::namespaced(client.clone(), namespace).get(name).await?;
            Ok(GpuReservation::from(&booking))
        }
        (None, name) => Api::all(client.clone()).get(name).await,
    }
}

pub async fn get_opt(client: &Client, key: &str) -> kube::Result<Option<GpuReservation>> {
    match get(client, key).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
        found => found.map(Some),
    }
}

/// The object that a command names. The word `reservation` also finds a GpuBooking of the namespace, since scontrol
/// has no other word.
pub async fn find(client: &Client, words: &Words, name: &str) -> anyhow::Result<GpuReservation> {
    let namespace = words.namespace.as_deref().unwrap_or(client.default_namespace());
    let key = booking::key(namespace, name);
    if words.kind == Some(Kind::Booking) {
        return Ok(get(client, &key).await?);
    }
    match tokio::join!(get(client, name), get(client, &key)) {
        (Ok(_), Ok(_)) if words.kind.is_none() => {
            bail!("there is both a reservation and a booking {name}; say which, as in: booking {name}")
        }
        (Err(kube::Error::Api(status)), Ok(booking)) if status.is_not_found() => Ok(booking),
        (reservation, _) => Ok(reservation?),
    }
}

/// An object as the API server has it: a GpuBooking if it has a namespace, or else a GpuReservation.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Manifest {
    Reservation(Box<GpuReservation>),
    Booking(Box<GpuBooking>),
}

pub fn manifest(object: &GpuReservation) -> Result<Manifest, Invalid> {
    let mut object = object.clone();
    object.metadata.managed_fields = None;
    Ok(match object.metadata.namespace {
        Some(_) => Manifest::Booking(Box::new((&object).try_into()?)),
        None => Manifest::Reservation(Box::new(object)),
    })
}

/// Reads the object by the operator's rules. A new GpuBooking has no grant yet, so it is given an empty one.
pub fn parse(object: &GpuReservation) -> Result<Reservation, Invalid> {
    // This refuses a GpuBooking that sets a field which only a GpuReservation has.
    manifest(object)?;
    let mut object = object.clone();
    object.annotations_mut().entry(keys::GRANT.into()).or_insert("{}".into());
    Reservation::parse(&object, now())
}

/// Picks an unused name as Slurm does, after the first namespace, user or group that has access: `physics-1`,
/// `physics-2` and so on. A GpuBooking avoids the names of GpuReservations too, since it would hide such a
/// reservation from the pods of its namespace. `is_taken` is asked about [keys](GpuReservation::key).
pub fn free_name(object: &GpuReservation, is_taken: impl Fn(&str) -> bool) -> Option<String> {
    let access_lists =
        object.spec.access.iter().flat_map(|access| [&access.namespaces, &access.users, &access.groups]);
    let first_with_access = access_lists.flatten().flatten().next();
    let owner = object.metadata.namespace.as_ref().or(first_with_access);
    let stem = owner.and_then(|owner| object_name(owner).ok()).filter(|stem| stem.len() < 56);
    let stem = stem.as_deref().unwrap_or("resv");
    let is_taken_by_booking =
        |name: &str| object.namespace().is_some_and(|namespace| is_taken(&booking::key(&namespace, name)));
    let mut names = (1..).map(|number| format!("{stem}-{number}"));
    names.find(|name| !is_taken(name) && !is_taken_by_booking(name))
}

/// What would come of storing the object. Asking needs only our view role.
pub async fn ask_judge(client: &Client, object: &GpuReservation) -> anyhow::Result<Judgement> {
    ask(client, Question::Booking(Box::new(object.clone()))).await
}

/// Has the operator judge the object in a dry run, and returns its warnings. It is an error if the object
/// would hold nothing.
pub async fn judge(client: &Client, object: &GpuReservation) -> anyhow::Result<Vec<String>> {
    let (_, warnings) = write(client, object, WriteMode::DryRun).await?;
    for warning in &warnings {
        ensure!(warning != HAS_PASSED, "its time has passed, so nothing was created");
        if let Some(cause) = warning.strip_prefix(STAYS_PENDING) {
            bail!("it cannot be booked: {cause}");
        }
    }
    Ok(warnings)
}

/// Creates the object and waits until it is booked. If it cannot be, it is deleted again.
pub async fn create(client: &Client, object: &GpuReservation) -> anyhow::Result<GpuReservation> {
    let (created, _) = write(client, object, WriteMode::Persist).await?;
    let outcome = await_booked(client, &created).await;
    if let Err(error) = &outcome {
        delete(client, &created)
            .await
            .with_context(|| format!("{error}; and {} is left behind", created.key()))?;
    }
    outcome
}

/// Deletes this very object, and not one that has since been made under its name.
pub async fn delete(client: &Client, object: &GpuReservation) -> anyhow::Result<()> {
    let preconditions = Some(Preconditions { uid: object.uid(), resource_version: None });
    let params = DeleteParams { preconditions, ..DeleteParams::default() };
    let request = collection(object).delete(&object.name_any(), &params)?;
    client.request_text(request).await?;
    Ok(())
}

fn collection(object: &GpuReservation) -> Request {
    Request::new(match &object.metadata.namespace {
        Some(namespace) => GpuBooking::url_path(&(), Some(namespace)),
        None => GpuReservation::url_path(&(), None),
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum WriteMode {
    /// The API server and the operator judge the object, but nothing is stored.
    DryRun,
    Persist,
}

/// Creates or replaces the object, and returns it with the operator's warnings.
pub async fn write(
    client: &Client,
    object: &GpuReservation,
    mode: WriteMode,
) -> anyhow::Result<(GpuReservation, Vec<String>)> {
    let params = PostParams { dry_run: mode == WriteMode::DryRun, field_manager: None };
    let body = serde_json::to_vec(&manifest(object)?)?;
    let exists = object.uid().is_some();
    let request = if exists {
        collection(object).replace(&object.name_any(), &params, body)?
    } else {
        collection(object).create(&params, body)?
    };
    let (body, warnings) = send(client, request).await?;
    let stored = match object.metadata.namespace {
        Some(_) => GpuReservation::from(&serde_json::from_slice::<GpuBooking>(&body)?),
        None => serde_json::from_slice(&body)?,
    };
    Ok((stored, warnings))
}

/// The operator has judged what was stored, and gives this reason.
#[derive(Debug)]
pub struct NotBooked(String);

impl std::fmt::Display for NotBooked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "it is not booked: {}", self.0)
    }
}

/// Waits until the operator has judged the object as it was written. It polls, so that the user needs no right
/// to watch.
pub async fn await_booked(client: &Client, written: &GpuReservation) -> anyhow::Result<GpuReservation> {
    let began = Instant::now();
    while began.elapsed() < BOOKING_TIMEOUT {
        let object = get(client, &written.key()).await?;
        let mut conditions = object.status.iter().flat_map(|status| &status.conditions);
        let verdict = conditions.find(|condition| {
            condition.type_ == "Booked" && condition.observed_generation >= written.metadata.generation
        });
        match verdict {
            Some(verdict) if verdict.status == "True" => return Ok(object),
            Some(verdict) => bail!(NotBooked(verdict.message.clone())),
            None => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
    bail!("the operator gave no verdict in {} s; try kubectl gres doctor", BOOKING_TIMEOUT.as_secs())
}
