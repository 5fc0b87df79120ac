//! Each of the judge's objections in plain words, and the control that can mend it.

use crate::model::policy::pools::Per;
use crate::plugin::ui::words::{self, Clock, amount, count, hours, length};
use crate::reservation::objection::{MAX_BOOKINGS, Objection, Shortage, Unfunded};

pub fn sentence(objection: &Objection, clock: &Clock) -> String {
    match objection {
        Objection::Invalid { cause, field } => match label_of(field) {
            Some((_, label)) => clock.localize(&format!("{label}: {cause}")),
            None => clock.localize(cause),
        },
        Objection::HasPassed => "That time has passed.".into(),
        Objection::Busy { shortage: Some(shortage), .. } => lacking(shortage, "free for all of that time"),
        Objection::TooLarge { shortage: Some(shortage), .. } => {
            lacking(shortage, "on the nodes that this may use")
        }
        Objection::Busy { .. } | Objection::TooLarge { .. } => "There is no room at that time.".into(),
        Objection::OwnersInTheWay { node } => {
            format!("The next booking of {node} needs the GPUs that your pods run on, and cannot move.")
        }
        Objection::NoSuchPartition { name } => format!("There is no partition {name}."),
        Objection::TooManyBookings => {
            format!("A namespace can have {MAX_BOOKINGS} bookings. Remove some finished ones.")
        }
        Objection::NoAllowance => {
            "This namespace may not book for itself. An administrator can allow that.".into()
        }
        Objection::TooLong { most, asked, .. } => {
            format!("A booking may last {}, and this one lasts {}.", length(*most), length(*asked))
        }
        Objection::TooFarAhead { most, start, .. } => {
            format!(
                "A booking may start up to {} ahead, and {} is further.",
                length(*most),
                clock.time(*start)
            )
        }
        Objection::OverAllowance { per, tres, most, total, at, .. } => {
            let who = if *per == Per::User { "One person" } else { "The namespace" };
            let [most, total] = [most, total].map(|it| amount(tres, *it));
            format!(
                "{who} may book {most} at once. With this booking it would be {total} on {}.",
                clock.time(*at)
            )
        }
        Objection::Borrows { tres, needs, left, at, .. } => {
            let [needs, left] = [needs, left].map(|it| amount(tres, *it));
            format!(
                "Other teams own those GPUs. This needs {needs} on {}, and {left} are open to you.",
                clock.time(*at)
            )
        }
        Objection::Endless { .. } => "The budget can pay only for a series that has a last day.".into(),
        Objection::Unfunded(unfunded) => short_of_funds(unfunded, clock),
        Objection::UsageUnknown { .. } => words::sentence(&objection.to_string()),
    }
}

fn lacking(Shortage { tres, wanted, found }: &Shortage, state: &str) -> String {
    let wanted = match tres {
        Some(tres) => amount(tres, *wanted),
        None => count(*wanted, "suitable node"),
    };
    match (found, tres) {
        (0, _) => format!("This needs {wanted}, and none is {state}."),
        (1, _) => format!("This needs {wanted}, and only 1 is {state}."),
        (_, Some(tres)) if !tres.is_gpu() => {
            format!("This needs {wanted}, and only {} are {state}.", amount(tres, *found))
        }
        _ => format!("This needs {wanted}, and only {found} are {state}."),
    }
}

fn short_of_funds(unfunded: &Unfunded, clock: &Clock) -> String {
    let Unfunded { policy, tres, needs, left, .. } = unfunded;
    let period =
        unfunded.period_start.map(|start| format!(" from {} on", clock.day(start))).unwrap_or_default();
    let top_up = if unfunded.has_expired_top_ups { " A top-up expires before the booking ends." } else { "" };
    format!(
        "This needs {}{period}, and the budget {policy} has {} left.{top_up}",
        hours(tres, *needs),
        hours(tres, *left)
    )
}

/// The name of the control that can mend it.
pub fn control(objection: &Objection) -> Option<&'static str> {
    match objection {
        Objection::Invalid { field, .. } => label_of(field).map(|(control, _)| control),
        Objection::HasPassed | Objection::TooFarAhead { .. } => Some("start"),
        Objection::TooLong { .. } | Objection::OwnersInTheWay { .. } | Objection::Unfunded(_) => Some("end"),
        Objection::TooLarge { .. } | Objection::OverAllowance { .. } | Objection::Borrows { .. } => {
            Some("gpus")
        }
        Objection::Endless { .. } => Some("repeatUntil"),
        Objection::NoSuchPartition { .. } => Some("partition"),
        _ => None,
    }
}

/// A field of an object, its control and that control's label. A field comes before any that it is a part of.
const CONTROLS: [[&str; 3]; 26] = [
    ["metadata.name", "name", "Name"],
    ["spec.startTime", "start", "Start"],
    ["spec.endTime", "end", "End"],
    ["spec.duration", "end", "End"],
    ["spec.tres", "gpus", "Amounts"],
    ["spec.tresPerNode", "gpus", "Amounts"],
    ["spec.nodeCount", "nodeCount", "Nodes"],
    ["spec.nodes", "nodes", "Named nodes"],
    ["spec.nodeSelector", "nodeLabels", "Node labels"],
    ["spec.topology", "topology", "Within one"],
    ["spec.segment", "segment", "Segment"],
    ["spec.features", "features", "Features"],
    ["spec.partition", "partition", "Partition"],
    ["spec.access.users", "users", "Users"],
    ["spec.access.groups", "groups", "Groups"],
    ["spec.access.podSelector", "podLabels", "Pod labels"],
    ["spec.access", "namespaces", "For namespaces"],
    ["spec.repeat", "repeat", "Repeat"],
    ["spec.days", "days", "On"],
    ["spec.repeatUntil", "repeatUntil", "Last day"],
    ["spec.skip", "skip", "Skip"],
    ["spec.timeZone", "timeZone", "Time zone"],
    ["spec.holdBefore", "holdBefore", "Hold before"],
    ["spec.overrun", "overrun", "Overrun"],
    ["spec.maxStartDelay", "maxStartDelay", "Lend within"],
    ["spec.purgeAfterIdle", "purgeAfterIdle", "End if idle for"],
];

fn label_of(field: &str) -> Option<(&'static str, &'static str)> {
    let is_within =
        |path: &str| field.strip_prefix(path).is_some_and(|rest| !rest.starts_with(char::is_alphabetic));
    CONTROLS.iter().find(|[path, ..]| is_within(path)).map(|&[_, control, label]| (control, label))
}
