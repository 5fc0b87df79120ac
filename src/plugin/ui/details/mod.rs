//! One booking's details, and its cancellation.

mod facts;

use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::Json;
use axum::extract::{Query, State};
use kube::ResourceExt;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use self::facts::Facts;
pub use self::facts::state_of;
use super::app::{App, READ_WITHIN, Reply, within};
use super::form::fields::Fields;
use super::words::{Clock, count, gpu_hours};
use crate::parse::time::Time;
use crate::plugin::reserve::store;

#[derive(Deserialize)]
pub struct Asked {
    key: String,
    /// The start of the occurrence whose bar was opened.
    at: Option<Time>,
    zone: String,
}

#[derive(Serialize)]
pub struct Details {
    html: String,
    /// What the page shows before it cancels the booking.
    cancellation: String,
    /// The form, filled in for an edit.
    fields: Fields,
}

pub async fn show(State(app): State<Arc<App>>, Query(asked): Query<Asked>) -> Reply<Details> {
    within(READ_WITHIN, details(&app, &asked)).await
}

async fn details(app: &App, asked: &Asked) -> anyhow::Result<Details> {
    let snapshot = app.live.snapshot(&app.client).await?;
    let gone = || format!("{} no longer exists", asked.key);
    let entry = snapshot.cluster.reservation(&asked.key).with_context(gone)?;
    let object = app.live.object(&asked.key).with_context(gone)?;
    let clock = Clock::of(&asked.zone);
    let window = entry.next_window(asked.at.unwrap_or(0).max(snapshot.now));
    let facts = Facts { app, snapshot: &snapshot, entry, object: &object, window, clock: &clock };
    let html = html! {
        .follows { (facts.list()) }
        @if app.may_change(&asked.key) {
            .actions {
                @if window.is_some() { button #change type="button" { "Change" } }
                button #cancel type="button" { @if window.is_some() { "Cancel booking" } @else { "Remove" } }
            }
        }
    };
    Ok(Details { html: html.into(), cancellation: cancellation(&facts).into(), fields: Fields::of(&object) })
}

/// Says all that a cancellation takes away.
fn cancellation(facts: &Facts) -> Markup {
    let Facts { app, entry, window, clock, .. } = *facts;
    let key = &entry.reservation.name;
    let grant = entry.reservation.grant.as_ref();
    let is_series = window.is_some() && facts.object.spec.repeat.is_some();
    let owners = facts.snapshot.cluster.owners_of(key).count();
    html! {
        @if window.is_none() {
            p { "Remove " b { (key) } "? It is over, and its name can then be used again." }
        } @else {
            p { "Cancel " b { (key) } "? Others can then have its GPUs." }
            @if let Some(grant) = grant.filter(|grant| grant.creator != app.user) { p.warning { "It is " (grant.creator) "’s booking." } }
            @if is_series { p.warning { "It is a series, and " (facts.occurrences_ahead()) " will go." } }
            @if owners > 0 { p.warning { (count(owners, "pod")) " in it will run on, outside any booking." } }
            @if !facts.charged_to().is_empty() && let Some(seconds) = facts.gpu_seconds_ahead() { p { "The budget gets back " (gpu_hours(seconds)) "." } }
        }
        .actions {
            button #really-cancel.danger type="button" {
                @if window.is_none() { "Remove" } @else if is_series { "Cancel the whole series" } @else { "Cancel booking" }
            }
            @if let Some(window) = window && is_series {
                button #skip-one type="button" value=(facts.date_in_series(window.start)) { "Skip only " (clock.day(window.start)) }
            }
            button #keep type="button" { "Keep it" }
        }
    }
}

#[derive(Deserialize)]
pub struct Cancelled {
    key: String,
    /// The UID and the generation of the booking that the page showed.
    uid: String,
    generation: i64,
}

/// A booking that is gone already counts as cancelled, so that a second try does no harm.
pub async fn cancel(State(app): State<Arc<App>>, Json(asked): Json<Cancelled>) -> Reply<String> {
    let deletion = async {
        let Cancelled { key, uid, generation } = asked;
        ensure!(app.may_change(&key), "you may not cancel {key}");
        if let Some(object) = store::get_opt(&app.client, &key).await? {
            let is_as_shown = object.uid() == Some(uid) && object.metadata.generation == Some(generation);
            ensure!(is_as_shown, "{key} has changed since you opened it, so it is not cancelled");
            store::delete(&app.client, &object).await?;
        }
        Ok(html! { p.fits { (key) " is cancelled." } }.into())
    };
    within(READ_WITHIN, deletion).await
}
