//! Answers the form. The operator judges each entry in a dry run, so the page says what `kubectl` would.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::tz::TimeZone;
use kube::ResourceExt;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::app::{App, zone_of};
use super::page::annotation;
use crate::api::GpuReservation;
use crate::parse::time::{self, NEVER, Time};
use crate::parse::{Invalid, quoted, slurm_time};
use crate::plugin::output::console::describe;
use crate::plugin::output::times::in_zone;
use crate::plugin::reserve::store::{self, WriteMode};
use crate::plugin::scontrol::Words;
const COULD_START: &str = "; it could start at ";
use crate::runtime::clock::now;

/// What was typed, by the names of the form's controls.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Form {
    /// The reservation or booking to change. It is empty for a new one.
    key: String,
    /// For a cancellation, the UID that the page showed.
    uid: String,
    kind: String,
    namespaces: String,
    r#type: String,
    gpus: String,
    start: String,
    duration: String,
    name: String,
    comment: String,
    zone: String,
}

#[derive(Default, Serialize)]
pub struct Answer {
    fits: bool,
    html: String,
    /// The control that is at fault, and what to say beside it.
    fault: Option<(&'static str, String)>,
    /// A start that would fit: as the form takes it, and as people read it.
    offer: Option<(String, String)>,
    /// The time to mark in the calendar.
    span: Option<(Time, Time)>,
}

/// Which control a message is about, by words that it has.
const CONTROLS: [(&str, &[&str]); 5] = [
    ("duration", &["Duration: ", "spec.duration", "(maxDuration)"]),
    ("start", &["StartTime: ", "spec.startTime", "(maxAhead)", "its time has passed"]),
    ("gpus", &["TRES: ", "GPUs: ", "spec.tres", "(maxTres", "the nodes that it may use"]),
    ("name", &["ReservationName: ", "metadata.name:", "already exists"]),
    ("namespaces", &["Accounts: ", "spec.access"]),
];

pub async fn check(State(app): State<Arc<App>>, Json(form): Json<Form>) -> Json<Answer> {
    Json(answer(&app, &form, false).await)
}

pub async fn submit(State(app): State<Arc<App>>, Json(form): Json<Form>) -> Json<Answer> {
    // A task of its own goes on if the page is closed, so that what cannot be booked is not left behind.
    Json(tokio::spawn(async move { answer(&app, &form, true).await }).await.unwrap_or_default())
}

pub async fn cancel(State(app): State<Arc<App>>, Json(form): Json<Form>) -> Json<Answer> {
    let deletion = async {
        let mut object = store::get(&app.client, &form.key).await?;
        object.metadata.uid = Some(form.uid.clone());
        store::delete(&app.client, &object).await
    };
    Json(match deletion.await {
        Ok(()) => Answer {
            fits: true,
            html: html! { p.fits { (form.key) " is cancelled." } }.into(),
            ..Answer::default()
        },
        Err(error) => {
            Answer { html: html! { p.fault { (sentence(&describe(&error))) } }.into(), ..Answer::default() }
        }
    })
}

async fn answer(app: &App, form: &Form, is_meant: bool) -> Answer {
    let (zone, mut span) = (zone_of(&form.zone), None);
    let attempt = async {
        let object = object(app, form, &zone).await?;
        let began = object
            .status
            .as_ref()
            .and_then(|status| status.booked_at.as_ref())
            .map_or(now(), |at| at.0.as_second());
        span = store::parse(&object)?
            .timing
            .schedule(began)
            .current(now())
            .map(|window| (window.start, window.end));
        let notes = match form.key.is_empty() {
            true => store::judge(&app.client, &object).await?,
            false => store::write(&app.client, &object, WriteMode::DryRun).await?.1,
        };
        let (lead, name) =
            (if is_meant { keep(app, &object).await? } else { "It fits".into() }, object.name_any());
        let [from, until] = <[Time; 2]>::from(span.unwrap_or((now(), now()))).map(|at| readable(at, &zone));
        anyhow::Ok(html! {
            p.fits { (lead) @match span { Some((_, NEVER)) => { ": from " (from) " on." }, Some(_) => { ": " (from) " to " (until) "." }, None => ", and it is over at once." } }
            @for note in notes { p { (sentence(&in_local_time(&note, &zone))) } }
            @if is_meant && form.key.is_empty() { p { "Annotate your pods with " (annotation(&name, "copy-new")) } }
        })
    };
    let outcome: anyhow::Result<Markup> = attempt.await;
    match outcome {
        Ok(said) => Answer { fits: true, html: said.into(), span, ..Answer::default() },
        Err(error) => Answer { span, ..refusal(&describe(&error), form, &zone) },
    }
}

/// Stores the object, and says so once it is booked.
async fn keep(app: &App, object: &GpuReservation) -> anyhow::Result<String> {
    if object.uid().is_none() {
        return Ok(format!("{} is booked", store::create(&app.client, object).await?.name_any()));
    }
    let (stored, _) = store::write(&app.client, object, WriteMode::Persist).await?;
    Ok(format!("{} is changed", store::await_booked(&app.client, &stored).await?.name_any()))
}

async fn object(app: &App, form: &Form, zone: &TimeZone) -> anyhow::Result<GpuReservation> {
    if form.duration.trim().is_empty() {
        return Err(Invalid::new("Duration", "give a length, such as 90m or 2h").into());
    }
    let mut pairs = vec![("Duration", form.duration.clone())];
    let mut object = GpuReservation::new("", Default::default());
    if !form.key.is_empty() {
        object = store::get(&app.client, &form.key).await?;
    } else {
        let count = form.gpus.trim().parse().ok().filter(|&count: &u32| count > 0);
        let count = count.ok_or_else(|| {
            Invalid::new("GPUs", format!("{} is not a whole number above 0", quoted(&form.gpus)))
        })?;
        // GPUs that have no type are shown under the name of their resource.
        let tres = if form.r#type.contains('/') || form.r#type.is_empty() {
            "gpu".into()
        } else {
            format!("gpu:{}", form.r#type)
        };
        pairs.push(("TRES", format!("{tres}={count}")));
        let given = [("StartTime", &form.start), ("ReservationName", &form.name), ("Comment", &form.comment)];
        pairs.extend(
            given
                .into_iter()
                .filter(|(_, text)| !text.trim().is_empty())
                .map(|(key, text)| (key, text.clone())),
        );
        if form.kind == "reservation" {
            pairs.push(("Accounts", form.namespaces.replace(' ', ",")));
        } else {
            object.metadata.namespace = Some(app.namespace().into());
        }
    }
    let words = Words::parse(&Vec::from_iter(pairs.iter().map(|(key, value)| format!("{key}={value}"))))?;
    if words.namespace.is_some() {
        return Err(Invalid::new("ReservationName", "a name has no slash").into());
    }
    words.apply(&mut object, zone, now())?;
    if form.key.is_empty() {
        object.metadata.name =
            words.name.or_else(|| store::free_name(&object, |key| app.live.object(key).is_some()));
    }
    Ok(object)
}

fn refusal(message: &str, form: &Form, zone: &TimeZone) -> Answer {
    let (message, offer) = match message.rsplit_once(COULD_START) {
        Some((message, start)) => (message, time::parse(start, None).ok()),
        None => (message, None),
    };
    // Words in quotes are the user's own.
    let ours: String = message.split('"').step_by(2).collect();
    let mut controls = CONTROLS.iter().filter(|(control, _)| form.key.is_empty() || *control == "duration");
    let control =
        controls.find(|(_, signs)| signs.iter().any(|sign| ours.contains(sign))).map(|&(control, _)| control);
    let cause = message
        .split_once(": ")
        .filter(|(field, _)| !field.contains(' '))
        .map_or(message, |(_, cause)| cause);
    let cause = sentence(&in_local_time(cause, zone));
    Answer {
        html:
            html! { p.fault { @if control.is_some() { "See the field that is marked." } @else { (cause) } } }
                .into(),
        fault: control.map(|control| (control, cause)),
        offer: offer.map(|start| (typed(start, zone), readable(start, zone))),
        ..Answer::default()
    }
}

/// A time as the form takes it. It has an offset only in an hour that the clock shows twice.
fn typed(at: Time, zone: &TimeZone) -> String {
    let texts = ["%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S"].map(|pattern| in_zone(at, zone, pattern));
    texts.into_iter().find(|text| slurm_time::parse(text, zone, now()) == Ok(at)).unwrap_or(time::show(at))
}

fn readable(at: Time, zone: &TimeZone) -> String {
    in_zone(at, zone, "%a %-d %b %H:%M")
}

/// The operator's messages give times in UTC.
pub fn in_local_time(message: &str, zone: &TimeZone) -> String {
    let word = |word: &str| {
        let bare = word.trim_end_matches([',', ';', '.', ':', ')']);
        let at = bare.parse::<jiff::Timestamp>();
        at.map_or(word.into(), |at| readable(at.as_second(), zone) + &word[bare.len()..])
    };
    Vec::from_iter(message.split(' ').map(word)).join(" ")
}

fn sentence(message: &str) -> String {
    let mut letters = message.chars();
    let first = letters.next().map(|first| first.to_ascii_uppercase());
    first.into_iter().chain(letters).chain(['.']).collect()
}
