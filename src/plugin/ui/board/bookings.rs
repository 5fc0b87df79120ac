//! The lists of bookings beside the calendar. Each row opens the booking's details.

use maud::{Markup, html};

use crate::api::booking::split;
use crate::model::reservation::assignment::ReservationInfo;
use crate::plugin::connection::snapshot::Snapshot;
use crate::plugin::timeline::Axis;
use crate::plugin::ui::app::App;
use crate::plugin::ui::details::state_of;
use crate::plugin::ui::words::{Clock, count, holding};

const MOST_ROWS: usize = 50;

/// Those of the namespace, then those in the time that is shown. A search finds any.
pub fn ahead(app: &App, snapshot: &Snapshot, axis: &Axis, find: &str, clock: &Clock) -> Markup {
    let is_listed = |entry: &&ReservationInfo| {
        let in_view =
            entry.next_window(axis.from.max(snapshot.now)).filter(|window| window.start < axis.until);
        entry.next_window(snapshot.now).is_some()
            && matches(entry, find)
            && (is_of_user(app, entry) || in_view.is_some() || !find.is_empty())
    };
    let mut entries: Vec<_> = snapshot.cluster.reservations().filter(is_listed).collect();
    entries.sort_by_cached_key(|entry| {
        let start = entry.next_window(snapshot.now).map(|window| window.start);
        (!app.is_own(&entry.reservation), !is_of_user(app, entry), start)
    });
    rows(app, snapshot, &entries, clock)
}

/// Those that are over, and that the user may remove. They keep their names until then.
pub fn finished(app: &App, snapshot: &Snapshot, find: &str, clock: &Clock) -> Markup {
    let is_listed = |entry: &&ReservationInfo| {
        entry.next_window(snapshot.now).is_none()
            && matches(entry, find)
            && app.may_change(&entry.reservation.name)
    };
    let mut entries: Vec<_> = snapshot.cluster.reservations().filter(is_listed).collect();
    entries.sort_by_key(|entry| (!is_of_user(app, entry), std::cmp::Reverse(entry.reservation.created)));
    rows(app, snapshot, &entries, clock)
}

fn is_of_user(app: &App, entry: &ReservationInfo) -> bool {
    app.is_own(&entry.reservation) || app.is_for_namespace(&entry.reservation)
}

/// Whether its name, its namespace or its maker has the text.
fn matches(ReservationInfo { reservation, .. }: &ReservationInfo, find: &str) -> bool {
    let find = find.trim().to_lowercase();
    let is_maker =
        reservation.grant.as_ref().is_some_and(|grant| grant.creator.to_lowercase().contains(&find));
    reservation.name.contains(&find) || is_maker
}

fn rows(app: &App, snapshot: &Snapshot, entries: &[&ReservationInfo], clock: &Clock) -> Markup {
    html! {
        @if entries.is_empty() { p.muted { "There are none." } }
        ul.rows {
            @for entry in entries.iter().take(MOST_ROWS) {
                @let key = &entry.reservation.name;
                @let (namespace, name) = split(key);
                li.yours[app.is_own(&entry.reservation)] {
                    button type="button" id={ "row-" (key) } data-open=(key) {
                        b { @if namespace == Some(app.namespace()) { (name) } @else { (key) } }
                        " " (state_of(snapshot, entry))
                        span.muted {
                            @if let Some(window) = entry.next_window(snapshot.now) { (clock.stretch(window.start, window.end)) }
                            @if let Some(assignment) = &entry.assignment {
                                @if assignment.schedule.repeats() { ", repeats" }
                                " · " (holding(assignment))
                            }
                            @if let Some(grant) = &entry.reservation.grant { " · " (grant.creator) }
                        }
                    }
                }
            }
        }
        @if entries.len() > MOST_ROWS {
            p.muted { "A search can find the other " (count(entries.len() - MOST_ROWS, "booking")) "." }
        }
    }
}
