//! Counts the waiting pods that are *visible* to the scheduler and to autoscalers, as they are not behind our gate,
//! and says whether there is a place for more.

use std::collections::{BTreeMap, HashMap};

use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::parse::time::Time;
use crate::parse::{Name, digest};
use crate::quota::waiting::ShownPods;
use crate::scheduling::queue::line::shape;

/// So many pods of one shape may be visible, while fewer than [`MAX_IN_ALL`] pods are.
pub const MAX_OF_A_SHAPE: usize = 32;
const MAX_IN_ALL: usize = 128;
/// Up to so many visible pods, the first pod of each shape is still let through, and so is a whole gang.
const MAX_WITH_EACH_SHAPE: usize = 192;
/// Up to so many visible pods, each namespace still has one gang let through. It also has one lone pod let through, and
/// for that the pods of gangs are not counted.
pub const MAX_WITH_EACH_NAMESPACE: usize = 256;

/// What a visible pod is counted under.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counted {
    pub shape: u64,
    /// A digest of the namespace and `in_gang`, since a namespace's gangs and lone pods are counted apart.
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
pub struct VisiblePods {
    /// The visible pods that a limit applies to.
    pub in_pools: ShownPods,
    /// The visible pods that are in a line, by UID.
    pub counted: HashMap<Name, Counted>,
    /// How many of the `counted` pods are in no gang.
    pub lone: usize,
    /// How many of the `counted` pods have each shape, and how many each namespace.
    counts: HashMap<u64, usize>,
    /// The times at which a pod stops counting in its pools. A pod that was admitted and may never be stored is
    /// listed by the nonce of its admission.
    pub timers: BTreeMap<Time, Vec<Name>>,
    /// Something has changed that may allow more gates to be lifted.
    pub may_show_more: bool,
}

impl VisiblePods {
    fn count_of(&self, key: u64) -> usize {
        self.counts.get(&key).copied().unwrap_or(0)
    }

    /// Whether so many more pods of this kind may become visible at once.
    pub fn has_place_for(&self, Counted { shape, namespace, in_gang }: Counted, pods: usize) -> bool {
        let total = self.counted.len();
        let of_shape = if pods == 1 { self.count_of(shape) } else { 0 };
        if of_shape < MAX_OF_A_SHAPE && total + pods <= MAX_IN_ALL {
            return true;
        }
        if of_shape == 0 && total + pods <= MAX_WITH_EACH_SHAPE {
            return true;
        }
        let competing = if in_gang { total } else { self.lone };
        self.count_of(namespace) == 0 && competing < MAX_WITH_EACH_NAMESPACE
    }

    /// Counts the pod under `new`, or with `None` stops counting it.
    pub fn set_counted(&mut self, uid: &Name, new: Option<Counted>) {
        if let Some(old) = self.counted.remove(uid) {
            self.decrement(old.shape);
            self.decrement(old.namespace);
            if !old.in_gang {
                self.lone -= 1;
            }
            self.may_show_more |= new.is_none();
        }
        if let Some(new) = new {
            self.counted.insert(uid.clone(), new);
            *self.counts.entry(new.shape).or_default() += 1;
            *self.counts.entry(new.namespace).or_default() += 1;
            if !new.in_gang {
                self.lone += 1;
            }
        }
    }

    fn decrement(&mut self, key: u64) {
        match self.counts.get_mut(&key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.counts.remove(&key);
            }
        }
    }

    pub fn next_event(&self) -> Option<Time> {
        self.timers.keys().next().copied()
    }
}
