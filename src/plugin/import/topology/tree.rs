//! Reads the switches of `topology/tree`.
//!
//! A switch's *height* is 0 if it has no switches below it, and otherwise one more than that of its highest child. The
//! switches of one height make one level.

use std::collections::HashMap;

use super::labels::LEVEL_NAMES;
use super::rack::{self, Rack};
use super::switch_list;
use crate::api::keys;
use crate::api::policy::MAX_LEVELS;
use crate::parse::{Name, digest, quoted};
use crate::plugin::import::notes::Notes;
use crate::plugin::import::setting::Place;
use crate::plugin::import::site::{Entity, NameCount, Site};

/// Switches refer to each other by their positions in the file.
struct Switch {
    name: Name,
    place: Place,
    nodes: Vec<Name>,
    children: Vec<usize>,
    parents: Vec<usize>,
    height: usize,
}

pub fn racks(site: &mut Site, notes: &mut Notes) -> anyhow::Result<Vec<Rack>> {
    let mut switches = read(&mut site.switches, &site.name_count, notes)?;
    set_heights(&mut switches)?;
    keep_one_parent(&mut switches, notes);
    let level_count = count_levels(&switches, notes);
    let mut racks = Vec::new();
    for leaf in switches.iter().filter(|switch| !switch.nodes.is_empty()) {
        let domains =
            (0..level_count).map(|height| domain_at(&switches, leaf, height).name.clone()).collect();
        racks.push(Rack { place: leaf.place.clone(), nodes: leaf.nodes.clone(), domains });
    }
    note_separate_trees(&racks, notes);
    Ok(racks)
}

fn read(lines: &mut [Entity], name_count: &NameCount, notes: &mut Notes) -> anyhow::Result<Vec<Switch>> {
    rack::check_names(lines, "switch")?;
    let positions: HashMap<_, _> = lines.iter().map(|line| line.name.clone()).zip(0..).collect();
    let mut switches = Vec::new();
    for line in lines {
        let nodes = rack::take_nodes(line, name_count, notes)?;
        let children = take_children(line, &positions, name_count)?;
        let Entity { name, place, .. } = line;
        if !nodes.is_empty() && !children.is_empty() {
            return Err(place.error(format_args!("switch {} has both Nodes and Switches", quoted(name))));
        }
        if nodes.is_empty() && children.is_empty() {
            notes.left_out(place, "SwitchName: the switch has neither Nodes nor Switches");
        }
        let parents = Vec::new();
        switches.push(Switch {
            name: name.clone(),
            place: place.clone(),
            nodes,
            children,
            parents,
            height: 0,
        });
    }
    for parent in 0..switches.len() {
        for child in switches[parent].children.clone() {
            switches[child].parents.push(parent);
        }
    }
    Ok(switches)
}

fn take_children(
    line: &mut Entity,
    positions: &HashMap<Name, usize>,
    name_count: &NameCount,
) -> anyhow::Result<Vec<usize>> {
    let Some(given) = line.settings.take("Switches") else { return Ok(Vec::new()) };
    let names = given.parse(switch_list::expand)?;
    name_count.add(names.len(), &given.place)?;
    let mut children = Vec::new();
    for name in names {
        let Some(&child) = positions.get(name.as_str()) else {
            return Err(given
                .place
                .error(format_args!("Switches: no line defines switch {}", quoted(&name))));
        };
        children.push(child);
    }
    children.sort_unstable();
    children.dedup();
    Ok(children)
}

/// Works from the leaves upwards. A switch's height is settled once those of all its children are.
fn set_heights(switches: &mut [Switch]) -> anyhow::Result<()> {
    let mut unsettled_children: Vec<_> = switches.iter().map(|switch| switch.children.len()).collect();
    let mut settled: Vec<_> = (0..switches.len()).filter(|&at| unsettled_children[at] == 0).collect();
    while let Some(child) = settled.pop() {
        for parent in switches[child].parents.clone() {
            switches[parent].height = switches[parent].height.max(switches[child].height + 1);
            unsettled_children[parent] -= 1;
            if unsettled_children[parent] == 0 {
                settled.push(parent);
            }
        }
    }
    match switch_in_circle(switches, |at| unsettled_children[at] > 0) {
        Some(Switch { name, place, .. }) => Err(place
            .error(format_args!("switch {} is below itself, so the switches make a circle", quoted(name)))),
        None => Ok(()),
    }
}

/// Each unsettled switch has an unsettled child, so a walk down through them must come to a switch a second time.
fn switch_in_circle(switches: &[Switch], is_unsettled: impl Fn(usize) -> bool) -> Option<&Switch> {
    let mut is_visited = vec![false; switches.len()];
    let mut at = (0..switches.len()).find(|&at| is_unsettled(at))?;
    while !is_visited[at] {
        is_visited[at] = true;
        at = switches[at].children.iter().copied().find(|&child| is_unsettled(child))?;
    }
    Some(&switches[at])
}

/// Domains nest, so each switch keeps only its lowest parent, and of several such the first. Parents that have the
/// same children, like the spines of a fat tree, are one domain anyway and need no note.
fn keep_one_parent(switches: &mut [Switch], notes: &mut Notes) {
    let children_digests: Vec<_> = switches.iter().map(|switch| digest(&switch.children)).collect();
    for child in 0..switches.len() {
        let parents = &switches[child].parents;
        let Some(&kept) = parents.iter().min_by_key(|&&parent| switches[parent].height) else { continue };
        for &other in parents.iter().filter(|&&parent| children_digests[parent] != children_digests[kept]) {
            let text = "a switch that is below several counts only below the lowest, and of those the first";
            notes.differs(&switches[other].place, text);
        }
        switches[child].parents = vec![kept];
    }
}

fn count_levels(switches: &[Switch], notes: &mut Notes) -> usize {
    for switch in switches.iter().filter(|switch| switch.height >= MAX_LEVELS) {
        notes.left_out(
            &switch.place,
            format_args!("SwitchName: only the lowest {MAX_LEVELS} levels are kept"),
        );
    }
    let highest = switches.iter().map(|switch| switch.height).max().unwrap_or(0);
    MAX_LEVELS.min(highest + 1)
}

/// The highest switch on the way up from the leaf that has at most this height. So where a branch skips a level, the
/// switch below the gap is a domain of that level too.
fn domain_at<'a>(switches: &'a [Switch], leaf: &'a Switch, height: usize) -> &'a Switch {
    let mut switch = leaf;
    while let Some(&parent) = switch.parents.first()
        && switches[parent].height <= height
    {
        switch = &switches[parent];
    }
    switch
}

fn note_separate_trees(racks: &[Rack], notes: &mut Notes) {
    let Some(first) = racks.first() else { return };
    let Some(apart) = racks.iter().find(|rack| rack.domains.last() != first.domains.last()) else { return };
    let widest = LEVEL_NAMES[first.domains.len() - 1];
    notes.differs(
        &apart.place,
        format_args!(
            "a gang may span switches that nothing joins, unless it has {}: {widest}",
            keys::TOPOLOGY
        ),
    );
}
