//! Keeps a node's GPUs and their types in mind while they are missing for a moment.
//!
//! A restarting device plugin sets `allocatable` to 0, a restarting kubelet `capacity` too, and a
//! restarting labeller removes the type. Pods are placed by what is healthy now. But no decision that
//! lasts is based on such a loss until it has gone on for `repairDelay`.

use std::sync::Arc;

use super::node::{Health, Node};
use super::site::Site;
use super::{Amounts, Cluster};
use crate::grammar::time::{NEVER, Time};

/// A node has lost GPUs or their type, and they may yet come back.
#[derive(Debug)]
pub struct Lapse {
    /// The node as the API server shows it. The site's own node still has what was lost.
    reported: Node,
    /// The GPUs that were healthy before.
    healthy: Amounts,
    until: Time,
}

impl Site {
    /// The node without anything that is only remembered.
    pub fn reported(&self) -> &Node {
        self.lapse.as_ref().map_or(&self.node, |lapse| &lapse.reported)
    }

    /// What is allocatable, or was until a moment ago. Decisions that outlast a restart of a plugin go by this.
    pub fn lasting(&self, resource: &str) -> i64 {
        let before = self.lapse.as_ref().map_or(0, |lapse| lapse.healthy.get(resource));
        self.node.allocatable.get(resource).max(before)
    }
}

impl Cluster {
    /// Stores a node that a watch has shown.
    pub fn observe_node(&mut self, reported: Node, now: Time) {
        self.note_outage(&reported, now);
        let known = self
            .site(&reported.name)
            .filter(|site| site.node.health != Health::Absent && site.node.uid == reported.uid);
        let before = known.map_or(&reported, |site| &site.node);
        let (mut node, mut healthy) = (reported.clone(), Amounts::default());
        for gpu in &before.gpus {
            let (resource, installed) = (&gpu.resource, before.installed.get(&gpu.resource));
            // Of a node that we see for the first time, any unhealthy GPU may only just have gone.
            healthy.set(resource, known.map_or(installed, |site| site.lasting(resource)));
            node.installed.set(resource, installed.max(node.installed.get(resource)));
            match node.gpus.iter_mut().find(|same| same.resource == *resource) {
                Some(same) if same.kind.is_none() && gpu.kind.is_some() => {
                    *same = gpu.clone();
                    node.labels = node.labels.with(&before.labels, |key| gpu.is_described_by(key));
                }
                Some(_) => {}
                None => node.gpus.push(gpu.clone()),
            }
        }
        for (resource, installed) in before.installed.extended() {
            if !node.installed.has(resource) && !before.advertised.contains(resource) {
                node.installed.set(resource, installed);
            }
        }
        let earlier = known.and_then(|site| site.lapse.as_ref());
        let until = earlier.map_or(now.saturating_add(self.settings.repair_delay), |lapse| lapse.until);
        let has_lost = node != reported || !reported.allocatable.covers(&healthy);
        if !has_lost || until <= now {
            return self.set_node(reported);
        }
        let name = node.name.clone();
        self.set_node(node);
        self.edit_site(&name, |site| site.lapse = Some(Arc::new(Lapse { reported, healthy, until })));
        self.lapsed.insert(name);
    }

    /// Whether some node has lost more than we can tell. The plugin hears which nodes have a lapse, and no more.
    pub fn has_unknown_lapses(&self) -> bool {
        self.lapsed.iter().filter_map(|name| self.site(name)).any(|site| site.lapse.is_none())
    }

    fn note_outage(&mut self, reported: &Node, now: Time) {
        let Some(site) = self.site(&reported.name) else { return };
        let since = site.outage.as_ref().filter(|outage| outage.end == NEVER).map(|outage| outage.start);
        let outage = match (since, reported.is_down()) {
            (None, true) => now..NEVER,
            (Some(since), false) => since..now,
            _ => return,
        };
        self.edit_site(&reported.name, |site| site.outage = Some(outage));
    }

    /// Accepts the losses that have lasted.
    pub(super) fn end_lapses(&mut self, now: Time) {
        let lapses = self.lapsed.iter().filter_map(|name| self.site(name)?.lapse.clone());
        for lapse in lapses.filter(|lapse| lapse.until <= now).collect::<Vec<_>>() {
            self.set_node(lapse.reported.clone());
            self.relieve(&lapse.reported.name);
        }
    }
}
