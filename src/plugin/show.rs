//! `show reservation`, in scontrol's layout.

use kube::{Api, ResourceExt};
use serde_json::json;

use super::connection::{Target, list_all};
use super::output::{self, Format};
use super::scontrol::{COMMENT, Words};
use crate::api::GpuReservation;
use crate::api::scalar::Scalar;
use crate::model::reservation::Reservation;
use crate::model::resource_list::{CPU, ResourceList};
use crate::parse::printable;
use crate::parse::time::NEVER;
use crate::runtime::clock::now;

pub async fn run(target: &Target, words: &[String], format: Format) -> anyhow::Result<String> {
    let words = Words::parse(words)?;
    anyhow::ensure!(words.is_only_a_name(), "give at most a name, as in: show reservation lab");
    let client = target.connect().await?;
    let mut objects = match &words.name {
        Some(name) => vec![Api::<GpuReservation>::all(client).get(name).await?],
        None => list_all(&client).await?,
    };
    for object in &mut objects {
        object.metadata.managed_fields = None;
    }
    let text = || match &objects[..] {
        [] => "No reservations in the system\n".into(),
        _ => Vec::from_iter(objects.iter().map(layout)).join("\n"),
    };
    match &objects[..] {
        [object] if words.name.is_some() => output::document(object, format, text),
        _ => output::document(&json!({"apiVersion": "v1", "kind": "List", "items": objects}), format, text),
    }
}

fn layout(object: &GpuReservation) -> String {
    let (spec, status) = (&object.spec, object.status.clone().unwrap_or_default());
    let access = spec.access.clone().unwrap_or_default();
    let asked = Reservation::parse(object, now()).ok().map(|reservation| reservation.timing.schedule(now()));
    let (start, end) = match &status.start_time {
        Some(start) => {
            (Some(start.0.as_second()), Some(status.end_time.as_ref().map_or(NEVER, |end| end.0.as_second())))
        }
        None => asked.map(|asked| (asked.start, asked.start.saturating_add(asked.length))).unzip(),
    };
    let length = start.zip(end).map(|(start, end)| if end == NEVER { NEVER } else { end - start });
    let cores = status
        .nodes
        .iter()
        .map(|node| ResourceList::parse(&node.resources).get(CPU))
        .fold(0, i64::saturating_add);
    let list = |list: &Option<Vec<String>>| list.as_ref().map(|list| list.join(","));
    let scalar = |value: &Option<Scalar>| value.as_ref().map(|value| value.text().into_owned());
    let purge = scalar(&spec.purge_after_idle).map(|after| format!("PURGE_COMP={after}"));
    let flags: Vec<_> =
        spec.flags.iter().chain(&spec.repeat).map(|flag| shouted(flag)).chain(purge).collect();
    let trouble =
        status.conditions.iter().find(|condition| condition.type_ == "Ready" && condition.status != "True");
    let mut lines = vec![
        vec![
            ("ReservationName", Some(object.name_any())),
            ("StartTime", start.map(output::local)),
            ("EndTime", end.map(output::local)),
            ("Duration", length.map(output::clock)),
        ],
        vec![
            ("Nodes", status.node_list.clone()),
            ("NodeCnt", Some(status.nodes.len().to_string())),
            ("CoreCnt", Some(crate::parse::quantity::cores(cores))),
            ("Features", Some(spec.features.join("&"))),
            ("PartitionName", spec.partition.clone()),
            ("Flags", Some(flags.join(","))),
        ],
        vec![("TRES", status.total_tres.clone())],
        vec![
            ("Users", list(&access.users)),
            ("Groups", list(&access.groups)),
            ("Accounts", list(&access.namespaces)),
            ("State", Some(format!("{:?}", status.phase.unwrap_or_default()).to_uppercase())),
        ],
        vec![("MaxStartDelay", scalar(&spec.max_start_delay)), ("HoldBefore", scalar(&spec.hold_before))],
    ];
    lines.extend(trouble.map(|condition| vec![("Reason", Some(condition.message.clone()))]));
    lines.extend(object.annotations().get(COMMENT).map(|comment| vec![("Comment", Some(comment.clone()))]));
    let pair = |(key, value): &(&str, Option<String>)| {
        format!("{key}={}", printable(value.as_deref().filter(|value| !value.is_empty()).unwrap_or("(null)")))
    };
    Vec::from_iter(lines.iter().map(|line| Vec::from_iter(line.iter().map(pair)).join(" "))).join("\n   ")
        + "\n"
}

/// Spells a flag as Slurm does: `IgnoreJobs` becomes `IGNORE_JOBS`.
fn shouted(flag: &str) -> String {
    let mut text = String::new();
    for (before, c) in std::iter::once('_').chain(flag.chars()).zip(flag.chars()) {
        text.extend(
            (before.is_lowercase() && c.is_uppercase()).then_some('_').into_iter().chain(c.to_uppercase()),
        );
    }
    text
}
