//! Carries over topology.conf, as a policy that lists the levels and as the commands that label the nodes.

mod blocks;
mod labels;
mod rack;
mod switch_list;
mod tree;

use serde_json::json;

use super::manifests::Manifests;
use super::notes::Notes;
use super::setting::Place;
use super::site::{Entity, Site};

/// The values of `TopologyPlugin` that we carry over.
#[derive(Clone, Copy, PartialEq)]
enum Plugin {
    Tree,
    Block,
}

pub fn carry(site: &mut Site, out: &mut Manifests) -> anyhow::Result<()> {
    let plugin = take_plugin(site, &mut out.notes)?;
    if plugin != Some(Plugin::Tree) {
        leave_out(&mut site.switches, "SwitchName", "topology/tree", &mut out.notes);
    }
    if plugin != Some(Plugin::Block) {
        leave_out(&mut site.blocks, "BlockName", "topology/block", &mut out.notes);
    }
    let racks = match plugin {
        Some(Plugin::Tree) => tree::racks(site, &mut out.notes)?,
        Some(Plugin::Block) => blocks::racks(site, &mut out.notes)?,
        None => Vec::new(),
    };
    let racks = rack::with_each_node_once(racks, &mut out.notes);
    let Some(first) = racks.first() else { return Ok(()) };
    labels::note_commands(&racks, &mut out.notes);
    add_policy(first.domains.len(), &first.place, out)
}

/// The plugin that slurm.conf names. Without slurm.conf, it is the plugin that the lines of topology.conf are for.
fn take_plugin(site: &mut Site, notes: &mut Notes) -> anyhow::Result<Option<Plugin>> {
    if !site.has_slurm_conf {
        return plugin_of_lines(site);
    }
    let Some(given) = site.global.take("TopologyPlugin") else { return Ok(None) };
    let (plugin, lines) = match given.value.to_ascii_lowercase().trim_start_matches("topology/") {
        "tree" => (Plugin::Tree, &site.switches),
        "block" => (Plugin::Block, &site.blocks),
        "" | "none" | "flat" | "default" => {
            notes.pass_over(&given);
            return Ok(None);
        }
        _ => {
            notes.dropped(&given, "only topology/tree and topology/block have a counterpart");
            return Ok(None);
        }
    };
    if lines.is_empty() {
        notes.dropped(&given, "no file has lines for this plugin; give topology.conf too");
    }
    Ok(Some(plugin))
}

fn plugin_of_lines(site: &Site) -> anyhow::Result<Option<Plugin>> {
    match (site.switches.first(), site.blocks.first()) {
        (Some(_), Some(block)) => Err(block.place.error(
            "there are both switches and blocks; give slurm.conf too, whose TopologyPlugin says which hold",
        )),
        (Some(_), None) => Ok(Some(Plugin::Tree)),
        (None, Some(_)) => Ok(Some(Plugin::Block)),
        (None, None) => Ok(None),
    }
}

/// Takes out the lines that begin with `key`, which only another `plugin` would read.
fn leave_out(lines: &mut Vec<Entity>, key: &str, plugin: &str, notes: &mut Notes) {
    for line in lines.drain(..) {
        notes.left_out(&line.place, format_args!("{key}: Slurm uses it only with TopologyPlugin={plugin}"));
    }
}

fn add_policy(level_count: usize, place: &Place, out: &mut Manifests) -> anyhow::Result<()> {
    let widest_first = labels::LEVEL_NAMES[..level_count].iter().rev();
    let levels: Vec<_> =
        widest_first.map(|name| json!({"name": name, "label": labels::key_of(name)})).collect();
    out.add_helper_policy("topology", json!({"nodes": {"topology": levels}}), place)
}
