//! Applies scontrol's keys to a GpuReservation.

use jiff::tz::TimeZone;
use kube::ResourceExt;

use super::{COMMENT, Operation, Words, resolve, squeezed};
use crate::api::GpuReservation;
use crate::api::reservation::GpuReservationSpec;
use crate::api::scalar::{Scalar, TresMap};
use crate::model::reservation::schedule::REPEATS;
use crate::model::reservation::{FLAGS, Flag};
use crate::parse::time::{self, NEVER, Time};
use crate::parse::{At, Invalid, Parsed, duration, hostlist, quoted, slurm_time, tres};

/// Slurm's flags for behaviour that is always on here.
const IMPLIED_FLAGS: &[&str] = &["REPLACE_DOWN", "FORCE_START"];
const LACKING_FLAGS: &[&str] =
    &["OVERLAP", "REPLACE", "TIME_FLOAT", "ANY_NODES", "LICENSE_ONLY", "PART_NODES", "USER_DELETE"];

impl Words {
    pub fn apply(&self, object: &mut GpuReservation, home: &TimeZone, now: Time) -> Result<(), Invalid> {
        let repeated = object.spec.repeat.is_some();
        for (key, operation, value) in &self.pairs {
            let zone =
                object.spec.time_zone.as_deref().map_or(Ok(home.clone()), time::parse_zone).at("TimeZone")?;
            self.set(object, key, *operation, value, &zone, now).at(key)?;
        }
        if !repeated && object.spec.repeat.is_some() && object.spec.time_zone.is_none() {
            object.spec.time_zone = home.iana_name().map(Into::into);
        }
        Ok(())
    }

    fn set(
        &self,
        object: &mut GpuReservation,
        key: &str,
        operation: Operation,
        value: &str,
        zone: &TimeZone,
        now: Time,
    ) -> Parsed<()> {
        let (spec, text) = (&mut object.spec, Some(value.to_owned()).filter(|value| !value.is_empty()));
        let length = || {
            text.as_deref()
                .map(|text| Ok::<_, String>(Scalar::Text(duration::show(duration::parse(text)?))))
                .transpose()
        };
        let instant = || slurm_time::parse(value, zone, now).map(time::show);
        match (key, operation) {
            ("Accounts", _) => edit_list(
                &mut spec.access.get_or_insert_default().namespaces,
                operation,
                items(&value.to_lowercase()),
            )?,
            ("Users", _) => {
                edit_list(&mut spec.access.get_or_insert_default().users, operation, items(value))?
            }
            ("Groups", _) => {
                edit_list(&mut spec.access.get_or_insert_default().groups, operation, items(value))?
            }
            ("Flags", _) => edit_flags(spec, operation, value)?,
            ("Nodes", Operation::Set) => spec.nodes = text,
            ("Nodes", _) => {
                let hosts = |text: &str| {
                    hostlist::expand(text).map(|names| names.into_iter().map(String::from).collect())
                };
                let named = spec.nodes.as_deref().filter(|nodes| !nodes.eq_ignore_ascii_case("all"));
                let mut nodes = Some(hosts(
                    named.ok_or("the reservation names no nodes; give the whole list with Nodes=")?,
                )?);
                edit_list(&mut nodes, operation, hosts(value)?)?;
                spec.nodes = Some(hostlist::compress(nodes.iter().flatten().map(String::as_str)));
            }
            ("Duration", Operation::Set) => {
                spec.duration = length()?;
                if !self.has("EndTime") {
                    spec.end_time = None;
                }
            }
            ("Duration", _) => stretch(spec, operation, value, zone)?,
            (_, Operation::Add | Operation::Remove) => return Err("takes only =".into()),
            ("StartTime", _) if value.eq_ignore_ascii_case("now") => spec.start_time = None,
            ("StartTime", _) => spec.start_time = Some(instant()?),
            ("EndTime", _) => {
                spec.end_time = Some(instant()?);
                if !self.has("Duration") {
                    spec.duration = None;
                }
            }
            ("TRES", _) => {
                let mut amounts = amounts(value)?;
                if let Some(nodes) = amounts.remove("node") {
                    if self.has("NodeCnt") {
                        return Err("has node, and NodeCnt is given too".into());
                    }
                    spec.node_count = Some(count(&nodes.text())?);
                }
                spec.tres = Some(amounts).filter(|amounts| !amounts.is_empty());
                if !self.has("TRESPerNode") {
                    spec.tres_per_node = None;
                }
            }
            ("TRESPerNode", _) => {
                spec.tres_per_node = Some(amounts(value)?).filter(|amounts| !amounts.is_empty());
                if !self.has("TRES") {
                    spec.tres = None;
                }
            }
            ("CoreCnt", _) => {
                let earlier = spec
                    .tres
                    .get_or_insert_default()
                    .insert("cpu".into(), Scalar::Number(count(value)?.into()));
                if earlier.is_some() && self.has("TRES") {
                    return Err("TRES has cpu too; give only one".into());
                }
            }
            ("NodeCnt", _) => spec.node_count = text.as_deref().map(count).transpose()?,
            ("Features", _) => spec.features = items(&value.replace('&', ",")),
            ("PartitionName", _) => spec.partition = text.map(|name| name.to_lowercase()),
            ("MaxStartDelay", _) => spec.max_start_delay = length()?,
            ("HoldBefore", _) => spec.hold_before = length()?,
            ("Overrun", _) => spec.overrun = length()?,
            ("TimeZone", _) => spec.time_zone = text,
            ("Days", _) => spec.days = items(value),
            ("RepeatUntil", _) => spec.repeat_until = text,
            ("Skip", _) if text.is_some() => spec.skip.extend(items(value)),
            ("Skip", _) if spec.repeat.as_ref().is_some_and(|repeat| squeezed(repeat) == "hourly") => {
                return Err("drops a whole day of an hourly series, so give the date".into());
            }
            ("Skip", _) => {
                let next = object
                    .status
                    .as_ref()
                    .and_then(|status| status.start_time.as_ref())
                    .ok_or("there is no next occurrence")?;
                let zone = if spec.time_zone.is_some() { zone } else { &TimeZone::UTC };
                spec.skip.push(zone.to_datetime(next.0).date().to_string());
            }
            _ => match text {
                Some(comment) => drop(object.annotations_mut().insert(COMMENT.into(), comment)),
                None => drop(object.annotations_mut().remove(COMMENT)),
            },
        }
        Ok(())
    }
}

fn items(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
}

fn count(text: &str) -> Parsed<i32> {
    let (digits, unit) = text.strip_suffix(['k', 'K']).map_or((text, 1), |digits| (digits, 1024));
    let count = digits.parse().ok().and_then(|count: i32| count.checked_mul(unit));
    count.filter(|&count| count > 0).ok_or_else(|| format!("{} is not a count above 0", quoted(text)))
}

fn amounts(text: &str) -> Parsed<TresMap> {
    let list = tres::parse_list(text)?;
    // Refuse a list that comes to nothing, because a reservation with no amounts books whole nodes.
    if list.is_empty() && !text.is_empty() {
        return Err(format!("{} asks for nothing", quoted(text)));
    }
    let entry = |(tres, amount): (tres::Tres, i64)| {
        let text = tres::show(&tres.name, amount);
        (tres.to_string(), text.parse().map_or(Scalar::Text(text), Scalar::Number))
    };
    Ok(list.into_iter().map(entry).collect())
}

/// Applies `=`, `+=` or `-=` to a list. A list that `-=` empties is kept as an empty list, which validation
/// then refuses. Removing it would give more people access.
fn edit_list(list: &mut Option<Vec<String>>, operation: Operation, items: Vec<String>) -> Parsed<()> {
    if operation == Operation::Set {
        *list = Some(items).filter(|items| !items.is_empty());
        return Ok(());
    }
    let mut all = std::collections::BTreeSet::from_iter(list.take().unwrap_or_default());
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

fn stretch(spec: &mut GpuReservationSpec, operation: Operation, value: &str, zone: &TimeZone) -> Parsed<()> {
    let by = Some(duration::parse(value)?).filter(|&by| by != NEVER).ok_or("cannot change by UNLIMITED")?;
    let by = if operation == Operation::Add { by } else { -by };
    if let Some(end) = &mut spec.end_time {
        *end = time::show(time::parse(end, Some(zone))? + by);
    }
    if let Some(length) = &mut spec.duration {
        let old = Some(duration::parse(&length.text())?).filter(|&old| old != NEVER).ok_or("is UNLIMITED")?;
        *length = Scalar::Text(duration::show(old + by));
    }
    Ok(())
}

/// As in scontrol, `Flags=` adds to those that are set, and `-NAME` takes one away.
fn edit_flags(spec: &mut GpuReservationSpec, operation: Operation, value: &str) -> Parsed<()> {
    let (repeats, mut chosen) = (REPEATS.map(|(name, _)| name), None);
    let known = [&FLAGS.map(|(name, _)| name)[..], &repeats, &["PurgeComp"]].concat();
    for item in items(value) {
        let (word, argument) =
            item.split_once('=').map_or((&*item, None), |(word, argument)| (word, Some(argument)));
        let adds = operation != Operation::Remove && !word.starts_with('-');
        let name = resolve(
            word.trim_start_matches('+'),
            "flag",
            &[&known, IMPLIED_FLAGS, &["NoHoldJobsAfterEnd"]],
            LACKING_FLAGS,
        )?;
        match (name, argument) {
            ("PurgeComp", _) => {
                spec.purge_after_idle = adds.then(|| Scalar::Text(argument.unwrap_or("5m").into()))
            }
            (_, Some(_)) => return Err(format!("{name} takes no value")),
            _ if IMPLIED_FLAGS.contains(&name) && adds => {}
            _ if repeats.contains(&name) && !adds => {
                drop(spec.repeat.take_if(|repeat| squeezed(repeat) == squeezed(name)))
            }
            _ if repeats.contains(&name) => match chosen.replace(name) {
                Some(other) if other != name => {
                    return Err(format!("{other} and {name} cannot be used together"));
                }
                _ => spec.repeat = Some(name.into()),
            },
            _ => {
                let flag = Flag::parse(name).map_err(|_| format!("{name} always holds here"))?;
                spec.flags.retain(|set| Flag::parse(set) != Ok(flag));
                if adds {
                    spec.flags.push(format!("{flag:?}"));
                }
            }
        }
    }
    Ok(())
}
