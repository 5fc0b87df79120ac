//! Applies scontrol's `Flags`. Besides our own flags, that key sets a reservation's `repeat` and `purgeAfterIdle`.

use super::abbreviation::{Vocabulary, normalized};
use super::{Operation, items};
use crate::api::reservation::GpuReservationSpec;
use crate::api::scalar::Scalar;
use crate::model::reservation::schedule::REPEATS;
use crate::model::reservation::{FLAGS, Flag};
use crate::parse::Parsed;

/// Slurm's flags for behaviour that is always on here.
const IMPLIED_FLAGS: &[&str] = &["REPLACE_DOWN", "FORCE_START"];
const UNSUPPORTED_FLAGS: &[&str] =
    &["OVERLAP", "REPLACE", "TIME_FLOAT", "ANY_NODES", "LICENSE_ONLY", "PART_NODES", "USER_DELETE"];

/// One item of the list, such as `Maint`, `-Daily` or `PurgeComp=10m`.
struct Item<'a> {
    name: &'static str,
    argument: Option<&'a str>,
    is_added: bool,
}

impl<'a> Item<'a> {
    fn parse(text: &'a str, operation: Operation) -> Parsed<Self> {
        let (word, argument) = match text.split_once('=') {
            Some((word, argument)) => (word, Some(argument)),
            None => (text, None),
        };
        let known =
            [&FLAGS.map(|(name, _)| name)[..], &REPEATS.map(|(name, _)| name), &["PurgeComp"]].concat();
        let flags = Vocabulary {
            noun: "flag",
            supported: &[&known, IMPLIED_FLAGS, &["NoHoldJobsAfterEnd"]],
            unsupported: UNSUPPORTED_FLAGS,
        };
        let name = flags.resolve(word.trim_start_matches('+'))?;
        Ok(Self { name, argument, is_added: operation != Operation::Remove && !word.starts_with('-') })
    }
}

/// As in scontrol, `Flags=` adds to the flags that are set, and `-NAME` takes a flag away.
pub(super) fn edit(spec: &mut GpuReservationSpec, operation: Operation, value: &str) -> Parsed<()> {
    let mut added_repeat = None;
    for text in items(value) {
        let item = Item::parse(&text, operation)?;
        let name = item.name;
        let is_repeat = REPEATS.iter().any(|(repeat, _)| *repeat == name);
        if name == "PurgeComp" {
            let idle_time = item.argument.unwrap_or("5m");
            spec.purge_after_idle = if item.is_added { Some(Scalar::Text(idle_time.into())) } else { None };
        } else if item.argument.is_some() {
            return Err(format!("{name} takes no value"));
        } else if is_repeat && item.is_added {
            if let Some(earlier) = added_repeat
                && earlier != name
            {
                return Err(format!("{earlier} and {name} cannot be used together"));
            }
            added_repeat = Some(name);
            spec.repeat = Some(name.into());
        } else if is_repeat {
            spec.repeat.take_if(|repeat| normalized(repeat) == normalized(name));
        } else {
            edit_plain_flag(spec, &item)?;
        }
    }
    Ok(())
}

fn edit_plain_flag(spec: &mut GpuReservationSpec, &Item { name, is_added, .. }: &Item) -> Parsed<()> {
    if is_added && IMPLIED_FLAGS.contains(&name) {
        return Ok(());
    }
    let flag = Flag::parse(name).map_err(|_| format!("{name} always holds here"))?;
    spec.flags.retain(|earlier| Flag::parse(earlier) != Ok(flag));
    if is_added {
        spec.flags.push(format!("{flag:?}"));
    }
    Ok(())
}
