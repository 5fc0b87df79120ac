//! Draws the parts of the page that follow the cluster.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use jiff::ToSpan;
use jiff::civil::Date;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use maud::{Markup, html};
use serde::Deserialize;

use super::app::{App, zone_of};
use super::page::annotation;
use crate::api::booking::split;
use crate::api::objects::PodObject;
use crate::model::reservation::Reservation;
use crate::model::reservation::assignment::ReservationInfo;
use crate::model::tres_list::show_tres;
use crate::parse::duration;
use crate::parse::time::{self, NEVER};
use crate::plugin::connection::review::ask;
use crate::plugin::connection::snapshot::{Snapshot, load_claims, load_namespace};
use crate::plugin::output::console::describe;
use crate::plugin::pod_display;
use crate::plugin::scontrol::COMMENT;
use crate::plugin::timeline::{Axis, By, Timeline, page::lanes};
use crate::report::Question;
use crate::report::budget::Budget;
use crate::reservation::allowance::allowances;

const MOST_BOOKINGS: usize = 100;
const MOST_PODS: usize = 20;
/// How many waiting pods are read to find those.
const PODS_READ: u32 = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Shown {
    view: View,
    /// The first day. The default is today.
    date: Option<Date>,
    zone: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
enum View {
    Day,
    #[default]
    Week,
    Month,
}

/// The HTML of each part, by its element's ID.
type Parts = BTreeMap<&'static str, String>;

pub async fn show(
    State(app): State<Arc<App>>,
    Query(shown): Query<Shown>,
) -> Result<Json<Parts>, (StatusCode, String)> {
    parts(&app, &shown).await.map(Json).map_err(|error| (StatusCode::BAD_GATEWAY, describe(&error)))
}

async fn parts(app: &App, shown: &Shown) -> anyhow::Result<Parts> {
    let waiting = ListParams::default().fields("spec.nodeName=,status.phase=Pending").limit(PODS_READ);
    let (api, question) = (
        Api::<PodObject>::default_namespaced(app.client.clone()),
        Question::Budget { namespace: app.namespace().into() },
    );
    let (snapshot, waiting, figures) =
        tokio::join!(app.live.snapshot(&app.client), api.list(&waiting), ask(&app.client, question));
    let (mut snapshot, waiting) = (snapshot?, waiting.map(|list| list.items).map_err(anyhow::Error::from));
    load_namespace(&app.client, &mut snapshot.cluster, app.namespace()).await?;
    load_claims(&app.client, &mut snapshot.cluster, waiting.as_deref().unwrap_or_default()).await?;

    let zone = zone_of(&shown.zone);
    let today = zone.to_datetime(time::timestamp(snapshot.now).unwrap_or_default()).date();
    let first = shown.date.unwrap_or(today).max(today);
    let length = match shown.view {
        View::Day => 1.day(),
        View::Week => 1.week(),
        View::Month => 1.month(),
    };
    let (before, after) = (first.checked_sub(length)?, first.checked_add(length)?);
    let start_of = |day: Date| day.to_zoned(zone.clone()).map(|start| start.timestamp().as_second());
    let (from, until) = (start_of(first)?, start_of(after)?);
    let axis = || Axis { from, until, zone: zone.clone() };
    let timeline = Timeline::of(&snapshot, axis());
    let own = snapshot
        .cluster
        .reservations()
        .map(|entry| &entry.reservation)
        .filter(|reservation| is_own(app, reservation));
    let own: HashSet<_> = own.map(|reservation| reservation.name.clone()).collect();

    let link = |id: &str, view: View, date: Date, is_current: bool| {
        html! {
            a id=(id) href={ "#view=" (format!("{view:?}")) @if date > today { "&date=" (date) } } aria-current=[is_current.then_some("true")] { (id) }
        }
    };
    let views = html! {
        span { @for view in [View::Day, View::Week, View::Month] { (link(&format!("{view:?}"), view, first, view == shown.view)) } }
        span { (link("Earlier", shown.view, before, false)) (link("Today", shown.view, today, false)) (link("Later", shown.view, after, false)) }
        span.muted { (first.strftime("%-d %b %Y")) @if shown.view != View::Day { " to " (after.yesterday()?.strftime("%-d %b %Y")) } ", " (zone.iana_name().unwrap_or("local time")) }
    };
    let or_cause = |title: &str, part: anyhow::Result<Markup>| html! { h2 { (title) } (part.unwrap_or_else(|error| html! { p.fault { (describe(&error)) } })) };
    let parts = [
        ("views", views),
        (
            "calendar",
            html! { (lanes(&timeline, By::Type, "GPU type", &own)) @if timeline.gpu_types().next().is_none() { p.muted { "The cluster has no GPU nodes." } } },
        ),
        ("type", html! { @for name in timeline.gpu_types() { option { (name) } } }),
        ("bookings", bookings(app, &snapshot, &axis())),
        ("pods", or_cause("Waiting pods", waiting.map(|objects| pods(app, &snapshot, &axis(), &objects)))),
        (
            "budget",
            html! { (or_cause("Budget", figures.map(|figures| budget(&figures, &axis())))) (allowance(app, &snapshot)) },
        ),
    ];
    Ok(parts.into_iter().map(|(id, part)| (id, part.into())).collect())
}

fn is_for_namespace(app: &App, reservation: &Reservation) -> bool {
    reservation.access.only_namespaces().is_some_and(|names| names.iter().any(|name| name == app.namespace()))
}

/// A booking that the user made, or a reservation for their namespace.
fn is_own(app: &App, reservation: &Reservation) -> bool {
    reservation.grant.as_ref().map_or(is_for_namespace(app, reservation), |grant| grant.creator == app.user)
}

/// Those of the namespace, and those in the time shown that the user may change.
fn bookings(app: &App, snapshot: &Snapshot, axis: &Axis) -> Markup {
    let is_listed = |entry: &&ReservationInfo| {
        let is_shown =
            || entry.next_window(axis.from.max(snapshot.now)).is_some_and(|window| window.start < axis.until);
        is_own(app, &entry.reservation)
            || is_for_namespace(app, &entry.reservation)
            || (app.may_change(&entry.reservation.name) && is_shown())
    };
    let listed = snapshot.cluster.reservations().filter(is_listed);
    let mut rows: Vec<_> =
        listed.filter_map(|entry| Some((&entry.reservation, entry.next_window(snapshot.now)?))).collect();
    rows.sort_by_key(|(reservation, window)| (!is_own(app, reservation), window.start));
    let shown = rows
        .iter()
        .take(MOST_BOOKINGS)
        .filter_map(|(reservation, window)| Some((reservation, window, app.live.object(&reservation.name)?)));
    html! {
        h2 { "Bookings" }
        @if rows.is_empty() { p.muted { "None is ahead." } }
        ul.rows {
            @for (reservation, window, object) in shown {
                @let (key, status) = (&reservation.name, object.status.clone().unwrap_or_default());
                @let length = if window.end == NEVER { NEVER } else { window.end - window.start };
                li.yours[is_own(app, reservation)] {
                    p {
                        b { @if split(key).0 == Some(app.namespace()) { (split(key).1) } @else { (key) } }
                        span.muted { " " (format!("{:?}", status.phase.unwrap_or_default())) @if reservation.grant.is_none() { " reservation" } @if let Some(repeat) = &object.spec.repeat { ", " (repeat) } }
                    }
                    p { (axis.show(window.start)) @if length != NEVER { " to " (axis.show(window.end)) } span.muted { " " (status.total_tres.unwrap_or_default()) } }
                    @for trouble in status.conditions.iter().filter(|condition| condition.type_ == "Ready" && condition.status != "True") { p.muted { (trouble.message) } }
                    @if let Some(comment) = object.annotations().get(COMMENT) { p { (comment) } }
                    p {
                        @if is_for_namespace(app, reservation) { (annotation(split(key).1, &format!("copy-{key}"))) }
                        @if app.may_change(key) {
                            " " button id={ "change-" (key) } data-change=(key) data-duration=(duration::show(length)) aria-label={ "Extend or shorten " (key) } { "Extend or shorten" }
                            " " button id={ "cancel-" (key) } data-cancel=(key) data-uid=(reservation.uid) aria-label={ "Cancel " (key) } { "Cancel" }
                        }
                    }
                }
            }
        }
        @if rows.len() > MOST_BOOKINGS { p.muted { "And " (rows.len() - MOST_BOOKINGS) " more. Show a shorter time, or run kubectl gres show." } }
    }
}

/// The user's own come first.
fn pods(app: &App, snapshot: &Snapshot, axis: &Axis, objects: &[PodObject]) -> Markup {
    let mut pods: Vec<_> =
        objects.iter().map(|object| (Arc::new(snapshot.cluster.parse_pod(object)), object)).collect();
    pods.sort_by_key(|(pod, _)| (pod.user != app.user, pod.created));
    html! {
        @if pods.is_empty() { p.muted { "No pod of this namespace waits." } }
        ul.rows {
            @for (pod, object) in pods.iter().take(MOST_PODS) {
                @let waiting = pod_display::waiting(&snapshot.cluster, pod, object);
                @let advice = waiting.reason.iter().flat_map(|reason| reason.advice(&snapshot.cluster, pod, snapshot.now));
                li.yours[pod.user == app.user] {
                    p {
                        b { (pod.name) } " " (waiting.word)
                        @if let Some(plan) = snapshot.plan_of(&pod.uid) { ", planned for " (axis.show(plan.start)) }
                        span.muted { " " (pod_display::tres(&snapshot.cluster, pod, object)) }
                    }
                    p.muted { (super::form::in_local_time(&waiting.text, &axis.zone)) }
                    @for help in advice { p.muted { "What would help: " (super::form::in_local_time(&help, &axis.zone)) } }
                }
            }
        }
        @if pods.len() > MOST_PODS { p.muted { "More wait. Run kubectl gres queue for all of them." } }
    }
}

fn budget(Budget { limits, .. }: &Budget, axis: &Axis) -> Markup {
    let rows: Vec<_> = limits
        .iter()
        .filter(|row| row.field == "grpTresMins")
        .filter_map(|row| Some((row, row.tres.as_ref()?, row.left.as_ref()?)))
        .collect();
    html! {
        @if rows.is_empty() { p.muted { "No budget applies." } }
        @for (row, tres, left) in rows {
            p {
                b { (left) } " of " (row.limit) " " (tres) "-minutes are left "
                span.muted {
                    "in " (row.policy) @if let Some(pods) = &row.only_for { " for " (pods) } ": "
                    (row.used.as_deref().unwrap_or("0")) " used and " (row.promised.as_deref().unwrap_or("0")) " promised"
                    @if let Some(reset) = row.next_reset { ", until " (axis.show(reset)) }
                }
            }
        }
    }
}

fn allowance(app: &App, snapshot: &Snapshot) -> Markup {
    let mut terms = Vec::new();
    for (_, allowance) in allowances(&snapshot.cluster, app.namespace()) {
        for (list, whose) in [(&allowance.per_namespace, "the namespace"), (&allowance.per_user, "each user")]
        {
            terms.extend((!list.is_empty()).then(|| {
                format!(
                    "{} at once for {whose}",
                    show_tres(list.iter().map(|(tres, amount)| (tres, *amount)))
                )
            }));
        }
        for (length, what) in [(allowance.max_duration, "long"), (allowance.max_ahead, "ahead")] {
            terms.extend((length != NEVER).then(|| format!("{} {what}", duration::show(length))));
        }
    }
    html! {
        @if allowances(&snapshot.cluster, app.namespace()).next().is_none() {
            p.muted { "No GresPolicy lets this namespace book for itself." }
        } @else if !terms.is_empty() {
            p.muted { "Bookings may be up to " (terms.join("; ")) "." }
        }
    }
}
