//! Carries over what `scontrol show reservation` printed, by the same reader as `kubectl gres create reservation`.

use std::collections::{BTreeSet, HashSet};

use jiff::tz::TimeZone;

use super::accounts::Tree;
use super::manifests::Manifests;
use super::nodes::groups::hostlist_of;
use super::notes::Notes;
use super::setting::{Place, Setting, Settings, starts_with_ignoring_case};
use super::site::{Entity, NameCount, Site};
use crate::api::GpuReservation;
use crate::model::reservation::Reservation;
use crate::parse::Parsed;
use crate::parse::time::Time;
use crate::plugin::scontrol::Words;

/// The keys that are carried over, in the order in which they are applied. `Flags` comes after them.
const CARRIED: [&str; 10] = [
    "StartTime",
    "EndTime",
    "Duration",
    "Nodes",
    "TRES",
    "Users",
    "Groups",
    "Accounts",
    "MaxStartDelay",
    "Comment",
];
/// These say how Slurm chose the nodes, or what state the reservation is in. The nodes themselves are carried over.
const IMPLIED: [&str; 6] = ["NodeCnt", "CoreCnt", "Features", "PartitionName", "State", "NodeName"];
const IMPLIED_FLAGS: [&str; 2] = ["SPEC_NODES", "ALL_NODES"];

pub fn carry(site: &mut Site, tree: &Tree, zone: &TimeZone, out: &mut Manifests) -> anyhow::Result<()> {
    if site.reservations.is_empty() {
        return Ok(());
    }
    let overrun = site.global.take("ResvOverRun").filter(|given| !given.is("0"));
    let applier = Applier { zone, now: out.now, overrun };
    let mut names = HashSet::new();
    for Entity { name, place, settings } in &mut site.reservations {
        let mut object = GpuReservation::new(&out.kubernetes_name(name, place)?, Default::default());
        if !names.insert(object.key()) {
            return Err(place.error(format_args!("an earlier reservation is named {} too", object.key())));
        }
        if let Some(reason) = why_left_out(settings) {
            out.notes.left_out(place, format_args!("reservation {}: {reason}", object.key()));
            *settings = Settings::default();
            continue;
        }
        respell_nodes(settings, &site.name_count, &mut out.notes)?;
        replace_accounts_with_namespaces(settings, tree, out)?;
        remove_implied(settings);
        applier.apply_all(settings, &mut object, &mut out.notes)?;
        if let Err(invalid) = Reservation::parse(&object, out.now) {
            out.notes.left_out(place, format_args!("reservation {}: {invalid}", object.key()));
            continue;
        }
        note_what_to_check(&object, zone, place, &mut out.notes);
        out.add(&object)?;
    }
    Ok(())
}

fn why_left_out(settings: &Settings) -> Option<&'static str> {
    if settings.get("Flags").is_some_and(|flags| flags.has_item("TIME_FLOAT")) {
        Some("a reservation cannot float")
    } else if settings.get("Nodes").is_none() {
        Some("it has no nodes")
    } else {
        None
    }
}

/// Gives the nodes the names that they have in Kubernetes.
fn respell_nodes(settings: &mut Settings, name_count: &NameCount, notes: &mut Notes) -> anyhow::Result<()> {
    if let Some(nodes) = settings.get("Nodes").filter(|nodes| !nodes.is("ALL")).cloned() {
        let names = name_count.expand_hostlist(&nodes.value, &nodes.place, notes)?;
        let hostlist = hostlist_of(&names.into_iter().collect());
        settings.set(Setting { value: hostlist.into(), ..nodes });
    }
    Ok(())
}

/// An account stands for the accounts below it too. With a leading `-`, all of them are excluded.
fn replace_accounts_with_namespaces(
    settings: &mut Settings,
    tree: &Tree,
    out: &mut Manifests,
) -> anyhow::Result<()> {
    let Some(accounts) = settings.take("Accounts") else { return Ok(()) };
    let mut items = BTreeSet::new();
    for item in accounts.items() {
        let (sign, account) = item.strip_prefix('-').map_or(("", item), |account| ("-", account));
        for namespace in tree.namespaces_under(account, &accounts.place, out)? {
            items.insert(format!("{sign}{namespace}"));
        }
    }
    let items: Vec<_> = items.into_iter().collect();
    settings.set(Setting { value: items.join(",").into(), ..accounts });
    Ok(())
}

/// Removes what scontrol prints although it follows from the other settings.
fn remove_implied(settings: &mut Settings) {
    // Slurm prints the CPUs of whole nodes too, and lists cores only for parts of nodes.
    let has_parts_of_nodes = settings.take("CoreIDs").is_some();
    if let Some(tres) = settings.take("TRES")
        && (has_parts_of_nodes || tres.value.to_ascii_lowercase().contains("gres/"))
    {
        let is_counted =
            |item: &&str| starts_with_ignoring_case(item, "cpu=") || starts_with_ignoring_case(item, "gres/");
        let counted: Vec<_> = tres.items().filter(is_counted).collect();
        settings.set(Setting { value: counted.join(",").into(), ..tres });
    }
    if settings.get("Duration").is_some() {
        settings.take("EndTime");
    }
    settings.take_where(|setting| IMPLIED.iter().any(|key| setting.has_key(key)));
}

/// Applies settings to a reservation as scontrol's keys.
struct Applier<'a> {
    zone: &'a TimeZone,
    now: Time,
    /// slurm.conf's `ResvOverRun`, which holds for every reservation.
    overrun: Option<Setting>,
}

impl Applier<'_> {
    /// Takes out the settings that it applies. A flag that is refused gets a note, and any other refusal is an error.
    fn apply_all(
        &self,
        settings: &mut Settings,
        object: &mut GpuReservation,
        notes: &mut Notes,
    ) -> anyhow::Result<()> {
        for key in CARRIED {
            if let Some(setting) = settings.take(key) {
                setting.parse(|value| self.apply(object, &setting.key, value))?;
            }
        }
        if let Some(overrun) = &self.overrun {
            overrun.parse(|value| self.apply(object, "Overrun", value))?;
        }
        let Some(flags) = settings.take("Flags") else { return Ok(()) };
        for flag in flags.items() {
            if IMPLIED_FLAGS.iter().any(|implied| implied.eq_ignore_ascii_case(flag)) {
                continue;
            }
            if let Err(reason) = self.apply(object, "Flags", flag) {
                notes.dropped(&flags, reason);
            }
        }
        Ok(())
    }

    fn apply(&self, object: &mut GpuReservation, key: &str, value: &str) -> Parsed<()> {
        let words = Words::parse(&[format!("{key}={value}")]).map_err(|error| error.to_string())?;
        words.apply(object, self.zone, self.now).map_err(|invalid| invalid.cause)
    }
}

fn note_what_to_check(object: &GpuReservation, zone: &TimeZone, place: &Place, notes: &mut Notes) {
    if object.spec.access.as_ref().is_some_and(|access| access.users.is_some() || access.groups.is_some()) {
        notes.leave_to_do(
            place,
            "check that the reservation's users and groups have these names in Kubernetes too",
        );
    }
    let zone_name = zone.iana_name().unwrap_or("of this machine");
    notes.differs(
        place,
        format_args!("times are read in the zone {zone_name}; set TZ if scontrol had another"),
    );
}
