//! The form's fields, and how they map to a spec.
//!
//! An edit changes only the parts of the spec whose fields were changed, so what the form cannot show stays as it is.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::api::GpuReservation;
use crate::api::objects::second;
use crate::api::reservation::GpuReservationSpec;
use crate::api::scalar::{Scalar, TresMap};
use crate::api::selector::Selector;
use crate::model::reservation::flags::{self, FLAGS};
use crate::parse::time::{self, NEVER, Seconds, Time};
use crate::parse::tres::Tres;
use crate::parse::{Invalid, duration, quoted};
use crate::plugin::reserve::store;
use crate::plugin::scontrol::COMMENT;
use crate::runtime::clock::now;

/// By the names of the form's controls. A list is text with commas. Users and groups have a line each, as names
/// from LDAP have commas in them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Fields {
    /// The booking that is changed, as it was when the form was opened. All three are empty for a new one.
    pub key: String,
    pub uid: String,
    pub generation: i64,
    /// An occurrence is under way, so the start cannot change.
    pub is_active: bool,
    pub kind: Kind,
    pub name: String,
    comment: String,
    #[serde(flatten)]
    times: Times,
    #[serde(flatten)]
    amounts: Amounts,
    node_count: String,
    topology: String,
    segment: String,
    features: String,
    partition: String,
    nodes: String,
    node_labels: String,
    namespaces: String,
    users: String,
    groups: String,
    pod_labels: String,
    repeat: String,
    days: String,
    repeat_until: String,
    skip: String,
    time_zone: String,
    flags: String,
    hold_before: String,
    overrun: String,
    max_start_delay: String,
    purge_after_idle: String,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    #[default]
    Booking,
    Reservation,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Times {
    /// `None` stands for now.
    start: Option<Time>,
    /// `None` stands for no end.
    length: Option<Seconds>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Amounts {
    shape: Shape,
    r#type: String,
    gpus: String,
    cpu: String,
    memory: String,
    /// Any other amounts, as in `tmpx=100Gi`.
    others: String,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Shape {
    #[default]
    Total,
    PerNode,
    WholeNodes,
}

impl Fields {
    pub fn of(object: &GpuReservation) -> Self {
        let spec = &object.spec;
        let access = spec.access.clone().unwrap_or_default();
        let text = |text: &Option<String>| text.clone().unwrap_or_default();
        let number = |number: Option<i32>| number.map(|number| number.to_string()).unwrap_or_default();
        let length = |length: &Option<Scalar>| length.as_ref().map(|it| it.text().into()).unwrap_or_default();
        let booked_at = object.status.as_ref().and_then(|status| second(&status.booked_at));
        let schedule = store::parse(object)
            .ok()
            .map(|it| (it.timing.start, it.timing.schedule(booked_at.unwrap_or(now()))));
        Self {
            key: object.key().into(),
            uid: object.uid().unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            is_active: booked_at.is_some() && schedule.as_ref().is_some_and(|(_, it)| it.is_open(now())),
            kind: if object.namespace().is_some() { Kind::Booking } else { Kind::Reservation },
            name: object.name_any(),
            comment: object.annotations().get(COMMENT).cloned().unwrap_or_default(),
            times: schedule.map_or(Times::default(), |(start, schedule)| Times {
                start: start.or(booked_at),
                length: Some(schedule.length).filter(|&length| length != NEVER),
            }),
            amounts: Amounts::of(spec),
            node_count: number(spec.node_count),
            topology: text(&spec.topology),
            segment: number(spec.segment),
            features: spec.features.join(", "),
            partition: text(&spec.partition),
            nodes: text(&spec.nodes),
            node_labels: show_labels(spec.node_selector.as_ref()),
            namespaces: access.namespaces.unwrap_or_default().join(", "),
            users: access.users.unwrap_or_default().join("\n"),
            groups: access.groups.unwrap_or_default().join("\n"),
            pod_labels: show_labels(access.pod_selector.as_ref()),
            repeat: text(&spec.repeat),
            days: spec.days.join(", "),
            repeat_until: text(&spec.repeat_until),
            skip: spec.skip.join(", "),
            time_zone: text(&spec.time_zone),
            flags: show_flags(&spec.flags),
            hold_before: length(&spec.hold_before),
            overrun: length(&spec.overrun),
            max_start_delay: length(&spec.max_start_delay),
            purge_after_idle: length(&spec.purge_after_idle),
        }
    }

    pub fn apply(&self, object: &mut GpuReservation) -> Result<(), Invalid> {
        let old = if object.uid().is_some() { Some(Self::of(object)) } else { None };
        match optional(&self.comment) {
            Some(comment) => object.annotations_mut().insert(COMMENT.into(), comment),
            None => object.annotations_mut().remove(COMMENT),
        };
        let spec = &mut object.spec;
        self.times.apply(old.as_ref().map(|old| old.times), spec)?;
        if old.as_ref().is_none_or(|old| old.amounts != self.amounts) {
            self.amounts.apply(spec)?;
        }
        self.apply_nodes(spec)?;
        self.apply_access(spec)?;
        spec.repeat = optional(&self.repeat);
        spec.days = list(&self.days);
        spec.repeat_until = optional(&self.repeat_until);
        spec.skip = list(&self.skip);
        spec.time_zone = optional(&self.time_zone);
        if show_flags(&spec.flags) != self.flags {
            spec.flags = list(&self.flags);
        }
        set_length(&mut spec.hold_before, &self.hold_before);
        set_length(&mut spec.overrun, &self.overrun);
        set_length(&mut spec.max_start_delay, &self.max_start_delay);
        set_length(&mut spec.purge_after_idle, &self.purge_after_idle);
        Ok(())
    }

    fn apply_nodes(&self, spec: &mut GpuReservationSpec) -> Result<(), Invalid> {
        spec.node_count = count(&self.node_count, "spec.nodeCount")?;
        spec.topology = optional(&self.topology);
        spec.segment = count(&self.segment, "spec.segment")?;
        spec.features = list(&self.features);
        spec.partition = optional(&self.partition);
        spec.nodes = optional(&self.nodes);
        // Whole nodes have no amount that could name their type.
        if self.amounts.shape == Shape::WholeNodes
            && let Some(kind) = self.amounts.gpu_type()
        {
            spec.features.push(kind.into());
        }
        set_labels(&mut spec.node_selector, &self.node_labels, "spec.nodeSelector")
    }

    fn apply_access(&self, spec: &mut GpuReservationSpec) -> Result<(), Invalid> {
        let mut access = spec.access.take().unwrap_or_default();
        access.namespaces = names(&self.namespaces, &[',', ' ']);
        access.users = names(&self.users, &['\n']);
        access.groups = names(&self.groups, &['\n']);
        set_labels(&mut access.pod_selector, &self.pod_labels, "spec.access.podSelector")?;
        spec.access = Some(access).filter(|access| *access != Default::default());
        Ok(())
    }
}

impl Times {
    fn apply(self, old: Option<Self>, spec: &mut GpuReservationSpec) -> Result<(), Invalid> {
        if old == Some(self) {
            return Ok(());
        }
        if self.length.is_some_and(|length| length <= 0) {
            return Err(Invalid::new("spec.duration", "the end must be after the start"));
        }
        if old.is_none_or(|old| old.start != self.start) {
            spec.start_time = self.start.map(time::show);
        }
        spec.duration = Some(Scalar::Text(duration::show(self.length.unwrap_or(NEVER))));
        spec.end_time = None;
        Ok(())
    }
}

impl Amounts {
    fn of(spec: &GpuReservationSpec) -> Self {
        let (shape, given) = match (&spec.tres, &spec.tres_per_node) {
            (Some(total), _) => (Shape::Total, total),
            (None, Some(each)) => (Shape::PerNode, each),
            (None, None) => return Self { shape: Shape::WholeNodes, ..Self::default() },
        };
        let mut amounts = Self { shape, ..Self::default() };
        let mut others = Vec::new();
        for (name, amount) in given {
            let amount = amount.text().into_owned();
            match Tres::parse(name) {
                Ok(tres) if tres.is_gpu() && amounts.gpus.is_empty() => {
                    amounts.r#type = tres.kind.unwrap_or_default().into();
                    amounts.gpus = amount;
                }
                Ok(tres) if tres.name == "cpu" => amounts.cpu = amount,
                Ok(tres) if tres.name == "memory" => amounts.memory = amount,
                _ => others.push(format!("{name}={amount}")),
            }
        }
        Self { others: others.join(", "), ..amounts }
    }

    /// GPUs that have no type are shown under the name of their resource.
    fn gpu_type(&self) -> Option<&str> {
        Some(self.r#type.as_str()).filter(|kind| !kind.is_empty() && !kind.contains('/'))
    }

    fn apply(&self, spec: &mut GpuReservationSpec) -> Result<(), Invalid> {
        let mut tres = TresMap::new();
        let gpu = self.gpu_type().map_or("gpu".into(), |kind| format!("gpu:{kind}"));
        for (name, amount) in [(gpu.as_str(), &self.gpus), ("cpu", &self.cpu), ("memory", &self.memory)] {
            tres.extend(optional(amount).map(|amount| (name.into(), Scalar::Text(amount))));
        }
        tres.extend(
            pairs(&self.others, "spec.tres")?.into_iter().map(|(name, amount)| (name, Scalar::Text(amount))),
        );
        if tres.is_empty() && self.shape != Shape::WholeNodes {
            return Err(Invalid::new("spec.tres", "say how many GPUs"));
        }
        spec.tres = (self.shape == Shape::Total).then(|| tres.clone());
        spec.tres_per_node = (self.shape == Shape::PerNode).then_some(tres);
        Ok(())
    }
}

fn optional(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn list(text: &str) -> Vec<String> {
    text.split(',').filter_map(optional).collect()
}

fn names(text: &str, separators: &[char]) -> Option<Vec<String>> {
    Some(Vec::from_iter(text.split(separators).filter_map(optional))).filter(|names| !names.is_empty())
}

/// As the form's boxes name them, however the spec spells them.
fn show_flags(texts: &[String]) -> String {
    let given = flags::parse(texts).unwrap_or_default();
    Vec::from_iter(FLAGS.iter().filter(|(_, flag)| given.contains(flag)).map(|(name, _)| *name)).join(", ")
}

fn count(text: &str, field: &str) -> Result<Option<i32>, Invalid> {
    let Some(text) = optional(text) else { return Ok(None) };
    let count = text.parse().ok().filter(|&count| count > 0);
    count
        .map(Some)
        .ok_or_else(|| Invalid::new(field, format!("{} is not a whole number above 0", quoted(&text))))
}

fn pairs(text: &str, field: &str) -> Result<BTreeMap<String, String>, Invalid> {
    let pair = |item: String| match item.split_once('=') {
        Some((name, value)) => Ok((name.trim().into(), value.trim().into())),
        None => Err(Invalid::new(field, format!("{} is not of the form name=value", quoted(&item)))),
    };
    list(text).into_iter().map(pair).collect()
}

/// A number of minutes stays a number, unless it is changed.
fn set_length(length: &mut Option<Scalar>, text: &str) {
    if length.as_ref().map(|length| length.text().into_owned()) != optional(text) {
        *length = optional(text).map(Scalar::Text);
    }
}

fn show_labels(selector: Option<&Selector>) -> String {
    let labels = selector.iter().flat_map(|selector| &selector.match_labels);
    Vec::from_iter(labels.map(|(key, value)| format!("{key}={value}"))).join(", ")
}

/// The selector keeps its `matchExpressions`.
fn set_labels(selector: &mut Option<Selector>, text: &str, field: &str) -> Result<(), Invalid> {
    if show_labels(selector.as_ref()) != text {
        let new = Selector { match_labels: pairs(text, field)?, ..selector.take().unwrap_or_default() };
        *selector = Some(new).filter(|new| *new != Selector::default());
    }
    Ok(())
}
