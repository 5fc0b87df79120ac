//! Reads the lines of `scontrol show reservation`.

use super::files::Line;
use super::pairs::parse_pairs;
use crate::plugin::import::setting::{Setting, starts_with_ignoring_case};
use crate::plugin::import::site::{Entity, Site};

/// The keys that begin the later lines of one reservation.
const LATER_KEYS: [&str; 8] =
    ["Nodes=", "TRES=", "Users=", "Groups=", "Accounts=", "QOS=", "MaxStartDelay=", "Comment="];

pub fn is_first_line(text: &str) -> bool {
    starts_with_ignoring_case(text, "ReservationName=")
}

pub fn is_later_line(text: &str) -> bool {
    // slurm.conf has lines that begin with `NodeName=` too, but they have no `CoreIDs`.
    let lists_cores =
        || starts_with_ignoring_case(text, "NodeName=") && text.to_ascii_lowercase().contains(" coreids=");
    LATER_KEYS.iter().any(|key| starts_with_ignoring_case(text, key)) || lists_cores()
}

pub fn read(site: &mut Site, Line { text, place }: &Line) -> anyhow::Result<()> {
    // A comment comes last, and has no quotes around its spaces.
    let mut settings = match text.split_once("Comment=") {
        Some((before, comment)) => {
            let mut settings = parse_pairs(before, place)?;
            settings.push(Setting::new("Comment", comment, place));
            settings
        }
        None => parse_pairs(text, place)?,
    };
    if settings.first().is_some_and(|first| first.has_key("ReservationName")) {
        let name = settings.remove(0).value;
        site.reservations.push(Entity::new(&name, place));
    }
    settings.retain(|setting| !["", "(null)", "n/a"].iter().any(|nothing| setting.is(nothing)));
    if let Some(reservation) = site.reservations.last_mut() {
        reservation.settings.extend(settings);
    }
    Ok(())
}
