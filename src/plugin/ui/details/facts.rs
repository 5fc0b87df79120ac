//! What there is to know about one booking: who, for whom, which GPUs, what it costs, and how much of it is used.

use kube::ResourceExt;
use maud::{Markup, html};

use crate::api::GpuReservation;
use crate::api::booking::split;
use crate::model::gpu::gpu_count;
use crate::model::reservation::Flag;
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::model::reservation::schedule::Window;
use crate::model::tres_list::add_tres;
use crate::parse::time::{self, Time};
use crate::parse::{Name, hostlist, listed};
use crate::plugin::connection::snapshot::Snapshot;
use crate::plugin::output::times::in_zone;
use crate::plugin::scontrol::COMMENT;
use crate::plugin::ui::app::App;
use crate::plugin::ui::words::{self, Clock, amount, annotation, count, gpu_hours, holding};
use crate::quota::booked::{AssignedBooking, MAX_OCCURRENCES, is_finite};

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub app: &'a App,
    pub snapshot: &'a Snapshot,
    pub entry: &'a ReservationInfo,
    pub object: &'a GpuReservation,
    /// The occurrence that is shown. `None` if the booking is over.
    pub window: Option<Window>,
    pub clock: &'a Clock,
}

impl Facts<'_> {
    pub fn list(&self) -> Markup {
        let Self { app, snapshot, entry, object, window, clock } = *self;
        let reservation = &entry.reservation;
        let (_, name) = split(&reservation.name);
        let last =
            entry.assignment.as_ref().and_then(|it| it.schedule.last_window(it.booked_at, snapshot.now));
        let conditions = object.status.iter().flat_map(|status| &status.conditions);
        let troubles = conditions.filter(|it| window.is_some() && it.type_ == "Ready" && it.status != "True");
        html! {
            p { (state_of(snapshot, entry)) }
            @for trouble in troubles { p.warning { (clock.localize(&trouble.message)) } }
            @if let Some(comment) = object.annotations().get(COMMENT) { p { (comment) } }
            dl {
                @if let Some(window) = window.or(last) { dt { "When" } dd { (clock.stretch(window.start, window.end)) } }
                @if let Some(repeat) = &object.spec.repeat {
                    dt { "Repeats" } dd { (repeat) @for day in &object.spec.days { " " (day) } ": " (self.occurrences_ahead()) " ahead" }
                }
                dt { "Booked by" } dd { (reservation.grant.as_ref().map_or("An administrator", |grant| &grant.creator)) }
                dt { "For" } dd { (self.for_whom()) }
                @if let Some(assignment) = &entry.assignment { (self.of_assignment(assignment)) }
            }
            @if window.is_some() && app.is_for_namespace(reservation) { p { "Annotate your pods with " (annotation(name)) } }
        }
    }

    fn of_assignment(&self, assignment: &Assignment) -> Markup {
        let now = self.snapshot.now;
        let reservation = &self.entry.reservation;
        let mut total = Vec::new();
        for allocation in &assignment.allocations {
            add_tres(&mut total, &allocation.tres);
        }
        let others: Vec<_> =
            total.iter().filter(|(tres, _)| !tres.is_gpu()).map(|(tres, it)| amount(tres, *it)).collect();
        let nodes =
            hostlist::compress(assignment.allocations.iter().map(|allocation| allocation.node.as_str()));
        let may_move = !reservation.is_pinned() && self.window.is_some_and(|window| now < window.start);
        let stranded =
            AssignedBooking::of(self.entry).map_or(0, |it| it.stranded_gpus(&self.snapshot.cluster));
        let so_far = self.snapshot.objects.use_of(self.entry, now).filter(|it| it.held_gpu_seconds > 0);
        let in_use: i64 =
            self.snapshot.cluster.owners_of(&reservation.name).map(|pod| gpu_count(&pod.amounts)).sum();
        html! {
            dt { "GPUs" } dd { (holding(assignment)) @if !others.is_empty() { ", with " (others.join(" and ")) } }
            dt { "Nodes" } dd { (nodes) @if may_move { span.muted { " (may change until it starts)" } } }
            @if stranded > 0 { dt { "Also taken" } dd { (count(stranded, "GPU")) ", which its CPUs or memory leave unusable." } }
            dt { "Cost" } dd { (self.cost()) }
            dt { "Used" } dd {
                @if assignment.schedule.is_open(now) { (in_use) " of " (count(assignment.gpus(), "GPU")) " now. " }
                @match so_far {
                    Some(it) => { (gpu_hours(it.used_gpu_seconds as f64)) " of " (gpu_hours(it.held_gpu_seconds as f64)) " so far." },
                    None => "Nothing yet.",
                }
            }
            @if reservation.has(Flag::Preempt) { dt { "At its start" } dd { "Pods in its way are evicted." } }
            @if reservation.evicts_latecomers() { dt { "At its start" } dd { "Pods that have taken its GPUs meanwhile are evicted." } }
            @if let Some(idle) = reservation.purge_after_idle { dt { "If unused" } dd { "It ends after " (words::length(idle)) "." } }
        }
    }

    fn for_whom(&self) -> String {
        let access = self.object.spec.access.clone().unwrap_or_default();
        let namespaces = self.object.metadata.namespace.clone().map(|own| vec![own]).or(access.namespaces);
        let lists = [("namespaces", namespaces), ("users", access.users), ("groups", access.groups)];
        let named = lists.into_iter().filter_map(|(what, names)| Some(format!("{what}: {}", listed(names?))));
        let mut parts: Vec<_> = named.collect();
        if access.pod_selector.is_some() {
            parts.push("only pods with certain labels".into());
        }
        if parts.is_empty() { "Maintenance".into() } else { words::sentence(&parts.join("; ")) }
    }

    fn cost(&self) -> String {
        if self.charged_to().is_empty() {
            return "No budget is charged for the booked time.".into();
        }
        let policies = listed(self.charged_to());
        match self.gpu_seconds_ahead() {
            Some(seconds) => {
                format!("{} from now on, used or not, charged to {policies}.", gpu_hours(seconds))
            }
            None => format!("All of its time is charged to {policies}, used or not."),
        }
    }

    /// The policies whose budgets pay for the booked time.
    pub fn charged_to(&self) -> &[Name] {
        self.entry.reservation.grant.as_ref().map_or(&[], |grant| &grant.charged_to)
    }

    /// What a GpuBooking has yet to be charged. `None` if it has no end.
    pub fn gpu_seconds_ahead(&self) -> Option<f64> {
        let Snapshot { cluster, now, .. } = self.snapshot;
        let booking =
            AssignedBooking::of(self.entry).filter(|it| is_finite(&it.assignment.schedule, *now))?;
        let seconds: i64 =
            booking.windows(*now).map(|window| (window.end - window.start.max(*now)).max(0)).sum();
        Some(seconds as f64 * (booking.assignment.gpus() + booking.stranded_gpus(cluster)) as f64)
    }

    pub fn occurrences_ahead(&self) -> String {
        let now = self.snapshot.now;
        let booked_at = self.entry.assignment.as_ref().map_or(now, |assignment| assignment.booked_at);
        let schedule = self.entry.reservation.timing.schedule(booked_at);
        words::occurrences(schedule.windows(now).take(MAX_OCCURRENCES).count())
    }

    /// The date of this time in the zone of the series, as its `skip` takes it.
    pub fn date_in_series(&self, at: Time) -> String {
        let zone = self.object.spec.time_zone.as_deref().and_then(|zone| time::parse_zone(zone).ok());
        in_zone(at, &zone.unwrap_or(jiff::tz::TimeZone::UTC), "%F")
    }
}

/// A word or two for how it stands.
pub fn state_of(snapshot: &Snapshot, entry: &ReservationInfo) -> Markup {
    let stored = snapshot.objects.reservations.get(&entry.reservation.name);
    let mut conditions = stored.iter().flat_map(|stored| &stored.status.conditions);
    let is_ready = !conditions.any(|condition| condition.type_ == "Ready" && condition.status != "True");
    let (class, text) = match (entry.next_window(snapshot.now), &entry.assignment) {
        (None, _) => ("state", "Finished"),
        (Some(_), None) => ("state short", "Waits for room"),
        (Some(_), Some(_)) if !is_ready => ("state short", "Not fully available"),
        (Some(_), Some(_)) if entry.reservation.has(Flag::Maint) => ("state", "Maintenance"),
        (Some(window), Some(_)) if window.is_open(snapshot.now) => ("state open", "Under way"),
        (Some(_), Some(_)) => ("state", "Booked"),
    };
    html! { span class=(class) { (text) } }
}
