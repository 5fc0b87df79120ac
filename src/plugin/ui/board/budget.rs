//! What the namespace has left to spend, and what it may book.

use maud::{Markup, html};

use crate::model::tres_list::TresList;
use crate::parse::time::NEVER;
use crate::plugin::connection::snapshot::Snapshot;
use crate::plugin::ui::app::{App, plainly};
use crate::plugin::ui::words::{Clock, amount, length, minutes_as_hours};
use crate::report::budget::Budget;
use crate::reservation::allowance::allowances;

pub fn left(figures: anyhow::Result<Budget>, clock: &Clock) -> Markup {
    let rows = match figures {
        Ok(figures) => figures.limits,
        Err(error) => return html! { p.fault { (plainly(&error)) } },
    };
    let budgets = rows.iter().filter(|row| row.field == "grpTresMins");
    let budgets: Vec<_> = budgets.filter_map(|row| Some((row, row.tres.as_ref()?))).collect();
    html! {
        @if budgets.is_empty() { p.muted { "No budget applies." } }
        @for (row, tres) in budgets {
            @let hours = |minutes: Option<&String>| minutes_as_hours(tres, minutes.map_or("0", String::as_str));
            p {
                b { (hours(row.left.as_ref())) } " left of " (hours(Some(&row.limit)))
                @if let Some(reset) = row.next_reset { ", until " (clock.time(reset)) }
                br;
                span.muted {
                    (hours(row.used.as_ref())) " used, " (hours(row.promised.as_ref())) " set aside · " (row.policy)
                    @if let Some(pods) = &row.only_for { ", for " (pods) }
                }
            }
        }
    }
}

pub fn allowance(app: &App, snapshot: &Snapshot) -> Markup {
    let amounts =
        |list: &TresList| Vec::from_iter(list.iter().map(|(tres, most)| amount(tres, *most))).join(" and ");
    let allowances: Vec<_> = allowances(&snapshot.cluster, app.namespace()).collect();
    html! {
        @if allowances.is_empty() { p.muted { (app.namespace()) " may not book for itself. An administrator can allow that." } }
        @for (_, terms) in allowances {
            p.muted {
                @if !terms.per_user.is_empty() { "You may book " (amounts(&terms.per_user)) " at once. " }
                @if !terms.per_namespace.is_empty() { (app.namespace()) " may book " (amounts(&terms.per_namespace)) " at once. " }
                @if terms.max_duration != NEVER { "A booking may last " (length(terms.max_duration)) ". " }
                @if terms.max_ahead != NEVER { "It may start up to " (length(terms.max_ahead)) " ahead." }
            }
        }
    }
}
