//! Reads the lines of slurm.conf, gres.conf and topology.conf.

use super::files::Line;
use super::pairs::{parse_pairs, without_comment};
use crate::parse::is_word;
use crate::plugin::import::notes::Notes;
use crate::plugin::import::setting::{Setting, Settings};
use crate::plugin::import::site::{Entity, Site};

/// What the `DEFAULT` lines so far have set.
#[derive(Default)]
pub struct Defaults {
    node: Settings,
    partition: Settings,
}

/// Whether the line begins with a key such as `MaxArraySize=`. A shell script's variables are rarely in mixed case.
pub fn has_key(line: &Line) -> bool {
    let key = line.text.split_once('=').map_or("", |(key, _)| key.trim());
    let is_mixed_case =
        key.starts_with(char::is_uppercase) && key.contains(char::is_lowercase) && is_word(key, "");
    is_mixed_case || ["NodeName", "PartitionName"].iter().any(|known| known.eq_ignore_ascii_case(key))
}

pub fn read(
    site: &mut Site,
    defaults: &mut Defaults,
    Line { text, place }: &Line,
    notes: &mut Notes,
) -> anyhow::Result<()> {
    let mut settings = parse_pairs(without_comment(text), place)?;
    if settings.is_empty() {
        return Ok(());
    }
    // Only gres.conf has the keys `Name` and `AutoDetect`, and they may come anywhere in its lines.
    if let Some(at) = settings.iter().position(|setting| setting.has_key("Name")) {
        let name = settings.remove(at).value;
        let mut gres = Entity::new(&name, place);
        gres.settings.extend(settings);
        site.gres.push(gres);
        return Ok(());
    }
    if settings.iter().any(|setting| setting.has_key("AutoDetect")) {
        notes.pass_over(&settings[0]);
        return Ok(());
    }
    let first = settings.remove(0);
    match first.key.to_ascii_lowercase().as_str() {
        "nodename" if first.is("DEFAULT") => defaults.node.extend(settings),
        "nodename" => site.nodes.push(entity(&first, &defaults.node, settings)),
        "partitionname" if first.is("DEFAULT") => defaults.partition.extend(settings),
        "partitionname" => site.partitions.push(entity(&first, &defaults.partition, settings)),
        "nodeset" => site.node_sets.push(entity(&first, &Settings::default(), settings)),
        "downnodes" => notes.dropped(&first, "use kubectl cordon"),
        "switchname" => site.switches.push(entity(&first, &Settings::default(), settings)),
        "blockname" => site.blocks.push(entity(&first, &Settings::default(), settings)),
        "ringname" => notes.dropped(&first, "domains nest, and make no rings"),
        // This setting is in topology.conf, so it is no sign of a slurm.conf.
        "blocksizes" => {
            site.global.set(first);
            site.global.extend(settings);
        }
        "frontendname" | "poweraction" => notes.pass_over(&first),
        _ => {
            site.has_slurm_conf = true;
            site.global.set(first);
            site.global.extend(settings);
        }
    }
    Ok(())
}

/// `name` is the line's first setting, such as `NodeName=gpu[1-4]`.
fn entity(name: &Setting, defaults: &Settings, own: Vec<Setting>) -> Entity {
    let mut entity = Entity { settings: defaults.clone(), ..Entity::new(&name.value, &name.place) };
    entity.settings.extend(own);
    entity
}
