//! Turns what the watches show of Nodes and ResourceSlices into the nodes that we store. A stored node has its DRA
//! GPUs added, and keeps for a while the devices that it has just lost.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Cluster;
use crate::api::dra::SliceSpec;
use crate::model::node::{Health, Node};
use crate::model::node_info::device_loss::{Before, DeviceLoss};
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};

impl Cluster {
    /// Stores or removes a ResourceSlice, and counts its nodes' GPUs afresh. Returns those nodes.
    pub fn set_slice(&mut self, name: &Name, spec: Option<&SliceSpec>, now: Time) -> BTreeSet<Name> {
        let nodes = Arc::make_mut(&mut self.dra.pools).set_slice(name, spec);
        for name in &nodes {
            match self.node_info(name).filter(|node_info| node_info.node.health != Health::Absent) {
                Some(node_info) => self.observe_node(node_info.reported().without_dra().clone(), now),
                None => Arc::make_mut(&mut self.dra.pools).forget_node(name),
            }
        }
        nodes
    }

    pub fn remove_node(&mut self, name: &Name) {
        self.set_node(Node { name: name.clone(), ..Node::default() });
        if self.dra.pools.has_node(name) {
            Arc::make_mut(&mut self.dra.pools).forget_node(name);
        }
    }

    /// Stores a node that a watch has shown, with the GPUs of its ResourceSlices. GPUs that it has only just
    /// lost are remembered as a [`DeviceLoss`].
    pub fn observe_node(&mut self, reported: Node, now: Time) {
        let reported = reported.with_dra(&self.dra.pools);
        self.note_outage(&reported, now);
        let known = self.node_info(&reported.name).filter(|node_info| {
            node_info.node.health != Health::Absent && node_info.node.uid == reported.uid
        });
        let before = known
            .map(|node_info| Before { node: &node_info.node, device_loss: node_info.device_loss.as_deref() });
        let Some((node, device_loss)) =
            DeviceLoss::detect(&reported, before, &self.levels, now, self.settings.repair_delay)
        else {
            return self.set_node(reported);
        };
        self.set_node(node);
        self.edit_node(&reported.name, |node_info| node_info.device_loss = Some(Arc::new(device_loss)));
        self.device_loss_nodes.insert(reported.name);
    }

    fn note_outage(&mut self, reported: &Node, now: Time) {
        let Some(node_info) = self.node_info(&reported.name) else { return };
        let ongoing = node_info.outage.as_ref().filter(|outage| outage.end == NEVER);
        let outage = match (ongoing, reported.is_down()) {
            (None, true) => now..NEVER,
            (Some(ongoing), false) => ongoing.start..now,
            _ => return,
        };
        self.edit_node(&reported.name, |node_info| node_info.outage = Some(outage));
    }

    /// Treats each device loss that has lasted for `repairDelay` as real, by storing the node as it is
    /// reported.
    pub(super) fn accept_lasting_losses(&mut self, now: Time) {
        let device_losses =
            self.device_loss_nodes.iter().filter_map(|name| self.node_info(name)?.device_loss.clone());
        let lasting: Vec<_> = device_losses.filter(|device_loss| device_loss.until <= now).collect();
        for device_loss in lasting {
            self.set_node(device_loss.reported.clone());
            self.requeue_on(&device_loss.reported.name);
        }
    }
}
