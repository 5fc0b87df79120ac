//! GPUs that DRA serves. The other rules see them as any GPUs, once [`fold`] has put the slices into the
//! nodes and the allocations into the pods.

use std::collections::BTreeMap;

use super::Report;
use super::history::{Change, Claim, GPU, Record};
use super::timeline::Gap;
use super::view::View;

/// A claim that no pod has is freed after 10 s.
const LONGEST_STRAY: f64 = 15.0;

/// A node keeps the GPUs that it had while its slice is away, but is not open. A pod that has a node asks for
/// what its claims were allocated when it got there.
pub fn fold(changes: Vec<Change>) -> Vec<Change> {
    let (mut nodes, mut slices) = (BTreeMap::<String, Change>::new(), BTreeMap::new());
    let (mut allocated, mut given) = (BTreeMap::<String, i64>::new(), BTreeMap::new());
    let mut folded = Vec::new();
    for mut change in changes {
        match &mut change.record {
            Record::Claim(claim) => {
                allocated
                    .insert(change.name.clone(), if change.is_gone { 0 } else { claim.devices.len() as i64 });
            }
            Record::Pod(pod) if pod.node.is_some() && pod.claim.is_some() => {
                let now = || allocated.get(pod.claim.as_deref().unwrap()).copied().unwrap_or(0);
                pod.set_gpus(*given.entry(change.name.clone()).or_insert_with(now));
            }
            Record::Node(_) => drop(nodes.insert(change.name.clone(), change.clone())),
            Record::Slice { node, gpus } => {
                slices.insert(node.clone(), (*gpus, change.is_gone));
                let Some(last) = nodes.get(node) else { continue };
                change = Change { at: change.at, ..last.clone() };
            }
            _ => {}
        }
        if let Record::Node(node) = &mut change.record
            && let Some(&(gpus, is_gone)) = slices.get(&change.name)
        {
            node.has.insert(GPU.into(), gpus);
            node.load.gpu = gpus;
            (node.has_dra, node.lacks_slice) = (true, is_gone);
            node.is_open &= !is_gone;
        }
        folded.push(change);
    }
    folded
}

#[derive(Default)]
pub struct Devices<'a> {
    claims: BTreeMap<&'a str, &'a Claim>,
    /// Since when each claim has had devices and no pod on a node.
    strays: BTreeMap<&'a str, f64>,
}

impl<'a> Devices<'a> {
    pub fn set(&mut self, name: &'a str, claim: Option<&'a Claim>) {
        self.claims.remove(name);
        self.claims.extend(claim.filter(|claim| !claim.devices.is_empty()).map(|claim| (name, claim)));
        if !self.claims.contains_key(name) {
            self.strays.remove(name);
        }
    }

    /// Each pod on a node has devices that no other has, and no devices are kept for nobody.
    pub fn sample(&mut self, view: &View, gaps: &[Gap], report: &mut Report) {
        if self.claims.is_empty() && view.pods.values().all(|pod| pod.claim.is_none()) {
            return;
        }
        let placed = view.pods.values().filter(|pod| pod.node.is_some());
        let holders: BTreeMap<_, _> = placed.filter_map(|pod| Some((pod.claim.as_deref()?, pod))).collect();
        let mut taken = BTreeMap::new();
        for (name, pod) in &holders {
            let devices = self.claims.get(name).map_or(&[][..], |claim| &claim.devices);
            let is_alone = devices.iter().all(|device| taken.insert(device, name).is_none());
            let fault = || format!("{} has {devices:?} at {}", pod.name, view.at);
            report.check("a pod's devices", is_alone && !devices.is_empty(), fault);
        }
        let earlier = std::mem::take(&mut self.strays);
        if gaps.iter().any(|gap| gap.is_near(view.at, 0.0, gap.handover)) {
            return;
        }
        for name in self.claims.keys() {
            let since =
                if holders.contains_key(name) { view.at } else { *earlier.get(name).unwrap_or(&view.at) };
            self.strays.insert(name, since);
            report.check("stray devices", view.at - since <= LONGEST_STRAY, || {
                format!("{name} at {}", view.at)
            });
        }
    }
}
