//! How many waiting pods are shown to the scheduler, and whether there is a place for more.

use std::collections::{BTreeMap, HashMap};

use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::parse::time::Time;
use crate::parse::{Name, digest};
use crate::quota::waiting::ShownPods;
use crate::scheduling::queue::line::shape;

/// So many pods of one shape are shown, while fewer than [`IN_ALL`] are.
pub const OF_A_SHAPE: usize = 32;
const IN_ALL: usize = 128;
/// Up to so many, the first pod of each shape is still shown, and so is a whole gang.
const WITH_EACH_SHAPE: usize = 192;
/// Up to so many, each namespace still has one gang shown. It has one lone pod shown however many pods of gangs are.
pub const WITH_EACH_NAMESPACE: usize = 256;

/// What a shown pod is counted under.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counted {
    pub shape: u64,
    pub namespace: u64,
    pub in_gang: bool,
}

impl Counted {
    pub fn of(cluster: &Cluster, pod: &Pod) -> Self {
        Self::with_shape(shape(cluster, pod), pod)
    }

    pub fn with_shape(shape: u64, pod: &Pod) -> Self {
        let in_gang = pod.gang.is_some();
        Self { shape, namespace: digest((&pod.namespace, in_gang)), in_gang }
    }
}

#[derive(Debug, Default)]
pub struct Showing {
    /// The shown pods that a limit applies to.
    pub in_pools: ShownPods,
    /// The shown pods that are in line, by UID.
    pub counted: HashMap<Name, Counted>,
    /// How many of those are in no gang.
    pub lone: usize,
    /// How many of those have each shape or namespace.
    counts: HashMap<u64, usize>,
    /// The times at which a pod stops counting in its pools, with the nonce of any that was never stored.
    pub timers: BTreeMap<Time, Vec<Name>>,
    pub may_show_more: bool,
}

impl Showing {
    pub fn count_of(&self, key: u64) -> usize {
        self.counts.get(&key).copied().unwrap_or(0)
    }

    pub fn has_place_for(&self, Counted { shape, namespace, in_gang }: Counted, pods: usize) -> bool {
        let total = self.counted.len();
        let alike = if pods == 1 { self.count_of(shape) } else { 0 };
        (alike < OF_A_SHAPE && total + pods <= IN_ALL)
            || (alike == 0 && total + pods <= WITH_EACH_SHAPE)
            || (self.count_of(namespace) == 0
                && (if in_gang { total } else { self.lone }) < WITH_EACH_NAMESPACE)
    }

    pub fn set_counted(&mut self, uid: &Name, new: Option<Counted>) {
        if let Some(old) = self.counted.remove(uid) {
            for key in [old.shape, old.namespace] {
                match self.counts.get_mut(&key) {
                    Some(count) if *count > 1 => *count -= 1,
                    _ => _ = self.counts.remove(&key),
                }
            }
            self.lone -= usize::from(!old.in_gang);
            self.may_show_more |= new.is_none();
        }
        if let Some(new) = new {
            self.counted.insert(uid.clone(), new);
            self.lone += usize::from(!new.in_gang);
            for key in [new.shape, new.namespace] {
                *self.counts.entry(key).or_default() += 1;
            }
        }
    }

    pub fn next_event(&self) -> Option<Time> {
        self.timers.keys().next().copied()
    }
}
