//! `show reservation`, in scontrol's layout.

use kube::ResourceExt;
use serde_json::json;

use super::store;
use crate::api::GpuReservation;
use crate::api::reservation::{GpuReservationSpec, ReservationStatus};
use crate::api::scalar::Scalar;
use crate::model::reservation::Reservation;
use crate::model::reservation::grant::Terms;
use crate::model::resource_list::{CPU, ResourceList};
use crate::parse::time::{NEVER, Seconds, Time};
use crate::parse::{duration, printable, quantity};
use crate::plugin::connection::{Target, list_reservations};
use crate::plugin::output::{self, Format, times};
use crate::plugin::scontrol::{COMMENT, Kind, Words};
use crate::runtime::clock::now;

/// How much text each reservation gets.
#[derive(Clone, Copy)]
pub enum Layout {
    OneLine,
    Paragraph,
}

pub async fn run(
    target: &Target,
    words: &[String],
    layout: Layout,
    format: Format,
) -> anyhow::Result<String> {
    let words = Words::parse(words)?;
    anyhow::ensure!(words.is_only_a_name(), "give at most a name, as in: show reservation lab");
    let client = target.connect().await?;
    let mut objects = match &words.name {
        Some(name) => vec![store::find(&client, &words, name).await?],
        None => list_reservations(&client).await?,
    };
    let only_bookings = words.kind == Some(Kind::Booking) && words.name.is_none();
    if only_bookings {
        let is_shown = |namespace: String| target.all_namespaces || namespace == client.default_namespace();
        objects.retain(|object| object.namespace().is_some_and(is_shown));
    }
    let if_none = if only_bookings { "No bookings found\n" } else { "No reservations in the system\n" };
    let text = || if objects.is_empty() { if_none.into() } else { text_of(&objects, layout) };
    let manifests: Vec<_> = objects.iter().map(store::manifest).collect::<Result<_, _>>()?;
    if words.name.is_some()
        && let [manifest] = &manifests[..]
    {
        return output::document(manifest, format, text);
    }
    output::document(&json!({"apiVersion": "v1", "kind": "List", "items": manifests}), format, text)
}

fn text_of(objects: &[GpuReservation], layout: Layout) -> String {
    match layout {
        Layout::OneLine => objects.iter().map(|object| lines(object).join(" ") + "\n").collect(),
        Layout::Paragraph => {
            let paragraphs: Vec<_> =
                objects.iter().map(|object| lines(object).join("\n   ") + "\n").collect();
            paragraphs.join("\n")
        }
    }
}

fn lines(object: &GpuReservation) -> Vec<String> {
    let spec = &object.spec;
    let status = object.status.clone().unwrap_or_default();
    let parsed = store::parse(object).ok();
    let grant = parsed.as_ref().and_then(|reservation| reservation.grant.as_ref());
    let terms = grant.map(|grant| grant.terms.clone()).unwrap_or_default();
    let mut lines = vec![
        name_and_times_line(object, Period::of(&status, parsed.as_ref())),
        nodes_line(spec, &status, &terms),
        line([("TRES", status.total_tres.clone())]),
        access_line(object, &status),
        line([
            ("MaxStartDelay", own_or_granted(&spec.max_start_delay, terms.max_start_delay)),
            ("HoldBefore", own_or_granted(&spec.hold_before, terms.hold_before)),
        ]),
    ];
    if spec.topology.is_some() || spec.segment.is_some() {
        let segment = spec.segment.map(|nodes| nodes.to_string());
        lines.push(line([("Topology", spec.topology.clone()), ("Segment", segment)]));
    }
    if spec.repeat.is_some() {
        lines.push(line([
            ("TimeZone", spec.time_zone.clone().or(Some("UTC".into()))),
            ("Days", Some(spec.days.join(","))),
            ("RepeatUntil", spec.repeat_until.clone()),
            ("Skip", Some(spec.skip.join(","))),
        ]));
    }
    let not_ready =
        status.conditions.iter().find(|condition| condition.type_ == "Ready" && condition.status != "True");
    if let Some(condition) = not_ready {
        lines.push(line([("Reason", Some(condition.message.clone()))]));
    }
    if let Some(comment) = object.annotations().get(COMMENT) {
        lines.push(line([("Comment", Some(comment.clone()))]));
    }
    lines
}

/// Joins fields as `Key=value Key=value`. A value that is missing or empty is shown as `(null)`.
fn line<const N: usize>(fields: [(&str, Option<String>); N]) -> String {
    let pairs = fields.map(|(key, value)| {
        let value = value.as_deref().filter(|value| !value.is_empty()).unwrap_or("(null)");
        format!("{key}={}", printable(value))
    });
    pairs.join(" ")
}

#[derive(Clone, Copy)]
struct Period {
    start: Time,
    end: Time,
}

impl Period {
    /// The times in the status, or else the times that the reservation asks for.
    fn of(status: &ReservationStatus, parsed: Option<&Reservation>) -> Option<Self> {
        if let Some(start) = &status.start_time {
            let end = status.end_time.as_ref().map_or(NEVER, |end| end.0.as_second());
            return Some(Self { start: start.0.as_second(), end });
        }
        let requested = parsed?.timing.schedule(now());
        Some(Self { start: requested.start, end: requested.start.saturating_add(requested.length) })
    }

    fn length(self) -> Seconds {
        if self.end == NEVER { NEVER } else { self.end - self.start }
    }
}

fn name_and_times_line(object: &GpuReservation, period: Option<Period>) -> String {
    line([
        ("ReservationName", Some(object.key().into())),
        ("StartTime", period.map(|period| times::local(period.start))),
        ("EndTime", period.map(|period| times::local(period.end))),
        ("Duration", period.map(|period| times::duration(period.length()))),
    ])
}

fn nodes_line(spec: &GpuReservationSpec, status: &ReservationStatus, terms: &Terms) -> String {
    let cpus_by_node = status.nodes.iter().map(|node| ResourceList::parse(&node.resources).get(CPU));
    let millicores = cpus_by_node.fold(0, i64::saturating_add);
    let named_flags = spec.flags.iter().chain(&terms.flags).chain(&spec.repeat);
    let mut flags: Vec<_> = named_flags.map(|flag| slurm_spelling(flag)).collect();
    if let Some(after) = own_or_granted(&spec.purge_after_idle, terms.purge_after_idle) {
        flags.push(format!("PURGE_COMP={after}"));
    }
    line([
        ("Nodes", status.node_list.clone()),
        ("NodeCnt", Some(status.nodes.len().to_string())),
        ("CoreCnt", Some(quantity::cores(millicores))),
        ("Features", Some(spec.features.join("&"))),
        ("PartitionName", spec.partition.clone()),
        ("Flags", Some(flags.join(","))),
    ])
}

fn access_line(object: &GpuReservation, status: &ReservationStatus) -> String {
    let access = object.spec.access.clone().unwrap_or_default();
    let joined = |list: Option<Vec<String>>| list.map(|list| list.join(","));
    line([
        ("Users", joined(access.users)),
        ("Groups", joined(access.groups)),
        ("Accounts", object.namespace().or(joined(access.namespaces))),
        ("State", Some(format!("{:?}", status.phase.unwrap_or_default()).to_uppercase())),
    ])
}

/// A duration from the spec, or else the duration that the policies granted to a GpuBooking.
fn own_or_granted(own: &Option<Scalar>, granted: Option<Seconds>) -> Option<String> {
    match own {
        Some(own) => Some(own.text().into_owned()),
        None => granted.map(duration::show),
    }
}

/// Spells a flag as Slurm does: `IgnoreJobs` becomes `IGNORE_JOBS`.
fn slurm_spelling(flag: &str) -> String {
    let mut text = String::new();
    let mut follows_lower_case = false;
    for letter in flag.chars() {
        if follows_lower_case && letter.is_uppercase() {
            text.push('_');
        }
        text.extend(letter.to_uppercase());
        follows_lower_case = letter.is_lowercase();
    }
    text
}
