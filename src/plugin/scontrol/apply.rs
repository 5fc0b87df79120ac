//! Applies scontrol's keys to a GpuReservation.
//!
//! `Duration` and `EndTime` are alternatives, and so are `TRES` and `TRESPerNode`.
//! Setting one of the two clears the other, unless the command gives both.

use std::collections::BTreeSet;

use jiff::tz::TimeZone;
use kube::ResourceExt;

use super::abbreviation::normalized;
use super::{COMMENT, Operation, Pair, Words, flags, items};
use crate::api::GpuReservation;
use crate::api::reservation::GpuReservationSpec;
use crate::api::scalar::{Scalar, TresMap};
use crate::model::topology::locality::Within;
use crate::parse::time::{self, NEVER, Time};
use crate::parse::{At, Invalid, Parsed, duration, hostlist, quoted, slurm_time, tres};

impl Words {
    /// Times are read in the object's own time zone, or in `local_zone` if it has none.
    pub fn apply(
        &self,
        object: &mut GpuReservation,
        local_zone: &TimeZone,
        now: Time,
    ) -> Result<(), Invalid> {
        let repeated_before = object.spec.repeat.is_some();
        for pair in &self.pairs {
            let zone = match &object.spec.time_zone {
                Some(name) => time::parse_zone(name).at("TimeZone")?,
                None => local_zone.clone(),
            };
            self.apply_pair(object, pair, &zone, now).at(pair.key)?;
        }
        if !repeated_before && object.spec.repeat.is_some() && object.spec.time_zone.is_none() {
            object.spec.time_zone = local_zone.iana_name().map(Into::into);
        }
        Ok(())
    }

    fn apply_pair(&self, object: &mut GpuReservation, pair: &Pair, zone: &TimeZone, now: Time) -> Parsed<()> {
        let &Pair { key, operation, ref value } = pair;
        let spec = &mut object.spec;
        match (key, operation) {
            ("Accounts", _) => {
                let namespaces = &mut spec.access.get_or_insert_default().namespaces;
                edit_list(namespaces, operation, items(&value.to_lowercase()))
            }
            ("Users", _) => {
                edit_list(&mut spec.access.get_or_insert_default().users, operation, items(value))
            }
            ("Groups", _) => {
                edit_list(&mut spec.access.get_or_insert_default().groups, operation, items(value))
            }
            ("Flags", _) => flags::edit(spec, operation, value),
            (_, Operation::Set) => self.set(object, pair, zone, now),
            ("Nodes", _) => add_or_remove_nodes(spec, operation, value),
            ("Duration", _) => lengthen_or_shorten(spec, operation, value, zone),
            _ => Err("takes only =".into()),
        }
    }

    /// Applies `Key=value`. For most keys, an empty value clears the field.
    fn set(&self, object: &mut GpuReservation, pair: &Pair, zone: &TimeZone, now: Time) -> Parsed<()> {
        let spec = &mut object.spec;
        let value = pair.value.as_str();
        let text = if value.is_empty() { None } else { Some(value.to_owned()) };
        let parse_time = || slurm_time::parse(value, zone, now).map(time::show);
        match pair.key {
            "Nodes" => spec.nodes = text,
            "Duration" => {
                spec.duration = optional_duration(value)?;
                if !self.has("EndTime") {
                    spec.end_time = None;
                }
            }
            "StartTime" if value.eq_ignore_ascii_case("now") => spec.start_time = None,
            "StartTime" => spec.start_time = Some(parse_time()?),
            "EndTime" => {
                spec.end_time = Some(parse_time()?);
                if !self.has("Duration") {
                    spec.duration = None;
                }
            }
            "TRES" => self.set_tres(spec, value)?,
            "TRESPerNode" => self.set_tres_per_node(spec, value)?,
            "CoreCnt" => self.set_core_count(spec, value)?,
            "NodeCnt" => spec.node_count = text.as_deref().map(parse_count).transpose()?,
            "Topology" => spec.topology = text.as_deref().map(parse_topology).transpose()?,
            "Segment" => spec.segment = text.as_deref().map(parse_count).transpose()?,
            "Features" => spec.features = items(&value.replace('&', ",")),
            "PartitionName" => spec.partition = text.map(|name| name.to_lowercase()),
            "MaxStartDelay" => spec.max_start_delay = optional_duration(value)?,
            "HoldBefore" => spec.hold_before = optional_duration(value)?,
            "Overrun" => spec.overrun = optional_duration(value)?,
            "TimeZone" => spec.time_zone = text,
            "Days" => spec.days = items(value),
            "RepeatUntil" => spec.repeat_until = text,
            "Skip" if value.is_empty() => skip_next_occurrence(object, zone)?,
            "Skip" => spec.skip.extend(items(value)),
            // The only other key is Comment.
            _ => set_comment(object, text),
        }
        Ok(())
    }

    fn set_tres(&self, spec: &mut GpuReservationSpec, value: &str) -> Parsed<()> {
        let mut amounts = parse_amounts(value)?;
        if let Some(nodes) = amounts.remove("node") {
            if self.has("NodeCnt") {
                return Err("has node, and NodeCnt is given too".into());
            }
            spec.node_count = Some(parse_count(&nodes.text())?);
        }
        spec.tres = Some(amounts).filter(|amounts| !amounts.is_empty());
        if !self.has("TRESPerNode") {
            spec.tres_per_node = None;
        }
        Ok(())
    }

    fn set_tres_per_node(&self, spec: &mut GpuReservationSpec, value: &str) -> Parsed<()> {
        spec.tres_per_node = Some(parse_amounts(value)?).filter(|amounts| !amounts.is_empty());
        if !self.has("TRES") {
            spec.tres = None;
        }
        Ok(())
    }

    fn set_core_count(&self, spec: &mut GpuReservationSpec, value: &str) -> Parsed<()> {
        let amounts = spec.tres.get_or_insert_default();
        let earlier = amounts.insert("cpu".into(), Scalar::Number(parse_count(value)?.into()));
        if earlier.is_some() && self.has("TRES") {
            return Err("TRES has cpu too; give only one".into());
        }
        Ok(())
    }
}

fn set_comment(object: &mut GpuReservation, comment: Option<String>) {
    match comment {
        Some(comment) => object.annotations_mut().insert(COMMENT.into(), comment),
        None => object.annotations_mut().remove(COMMENT),
    };
}

fn skip_next_occurrence(object: &mut GpuReservation, zone: &TimeZone) -> Parsed<()> {
    let spec = &mut object.spec;
    if spec.repeat.as_ref().is_some_and(|repeat| normalized(repeat) == "hourly") {
        return Err("drops a whole day of an hourly series, so give the date".into());
    }
    let next_start = object.status.as_ref().and_then(|status| status.start_time.as_ref());
    let next_start = next_start.ok_or("there is no next occurrence")?;
    // The operator reads the dates of a reservation that has no time zone in UTC.
    let zone = if spec.time_zone.is_some() { zone } else { &TimeZone::UTC };
    spec.skip.push(zone.to_datetime(next_start.0).date().to_string());
    Ok(())
}

fn optional_duration(text: &str) -> Parsed<Option<Scalar>> {
    if text.is_empty() {
        return Ok(None);
    }
    let seconds = duration::parse(text)?;
    Ok(Some(Scalar::Text(duration::show(seconds))))
}

/// Checks a value such as `Rack@30m`, and puts it in lower case.
fn parse_topology(text: &str) -> Parsed<String> {
    Within::parse(text)?;
    Ok(text.to_ascii_lowercase())
}

/// As in Slurm, the suffix `k` multiplies by 1024.
fn parse_count(text: &str) -> Parsed<i32> {
    let (digits, unit) = text.strip_suffix(['k', 'K']).map_or((text, 1), |digits| (digits, 1024));
    let count = digits.parse().ok().and_then(|count: i32| count.checked_mul(unit));
    count.filter(|&count| count > 0).ok_or_else(|| format!("{} is not a count above 0", quoted(text)))
}

fn parse_amounts(text: &str) -> Parsed<TresMap> {
    let list = tres::parse_list(text)?;
    // Refuse a list that comes to nothing, because a reservation with no amounts books whole nodes.
    if list.is_empty() && !text.is_empty() {
        return Err(format!("{} asks for nothing", quoted(text)));
    }
    let mut amounts = TresMap::new();
    for (tres, amount) in list {
        let shown = tres::show(&tres.name, amount);
        amounts.insert(tres.to_string(), shown.parse().map_or(Scalar::Text(shown), Scalar::Number));
    }
    Ok(amounts)
}

/// Applies `=`, `+=` or `-=` to a list. A list that `-=` empties is kept as an empty list, which validation
/// then refuses. Removing the list would give more people access.
fn edit_list(list: &mut Option<Vec<String>>, operation: Operation, items: Vec<String>) -> Parsed<()> {
    if operation == Operation::Set {
        *list = Some(items).filter(|items| !items.is_empty());
        return Ok(());
    }
    let mut all = BTreeSet::from_iter(list.take().unwrap_or_default());
    for item in items {
        if operation == Operation::Add {
            all.insert(item);
        } else if !all.remove(&item) {
            return Err(format!("{} is not in the list", quoted(&item)));
        }
    }
    *list = Some(all.into_iter().collect());
    Ok(())
}

fn add_or_remove_nodes(spec: &mut GpuReservationSpec, operation: Operation, value: &str) -> Parsed<()> {
    let current = spec.nodes.as_deref().filter(|nodes| !nodes.eq_ignore_ascii_case("all"));
    let current = current.ok_or("the reservation names no nodes; give the whole list with Nodes=")?;
    let mut nodes = Some(node_names(current)?);
    edit_list(&mut nodes, operation, node_names(value)?)?;
    spec.nodes = Some(hostlist::compress(nodes.iter().flatten().map(String::as_str)));
    Ok(())
}

fn node_names(hostlist: &str) -> Parsed<Vec<String>> {
    Ok(hostlist::expand(hostlist)?.into_iter().map(String::from).collect())
}

/// Applies `Duration+=` or `Duration-=` to the end time or the duration, whichever the spec has.
fn lengthen_or_shorten(
    spec: &mut GpuReservationSpec,
    operation: Operation,
    value: &str,
    zone: &TimeZone,
) -> Parsed<()> {
    let seconds = duration::parse(value)?;
    if seconds == NEVER {
        return Err("cannot change by UNLIMITED".into());
    }
    let change = if operation == Operation::Add { seconds } else { -seconds };
    if let Some(end) = &mut spec.end_time {
        *end = time::show(time::parse(end, Some(zone))? + change);
    }
    if let Some(length) = &mut spec.duration {
        let old = duration::parse(&length.text())?;
        if old == NEVER {
            return Err("is UNLIMITED".into());
        }
        *length = Scalar::Text(duration::show(old + change));
    }
    Ok(())
}
