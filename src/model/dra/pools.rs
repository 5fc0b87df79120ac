//! The GPUs that ResourceSlices publish, by pool and by node.
//!
//! A driver publishes a pool as one or more slices, and replaces them one at a time. So a pool keeps its last
//! complete set of slices until all those of its newest generation have come.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::driver::{Described, DeviceType, Driver};
use crate::api::dra::{Device, SliceSpec};
use crate::model::gpu::Gpu;
use crate::parse::Name;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PoolId {
    pub driver: Driver,
    pub name: Name,
}

/// What counts as one GPU: a device, or all the devices that are ways to use one card.
#[derive(Clone, Debug)]
pub struct Unit {
    /// Tells this GPU from the others of its resource on its node.
    pub id: Name,
    pub gpu: Gpu,
    card: Option<Name>,
    /// At least one of its devices has no taint that keeps claims off.
    is_healthy: bool,
    /// False for a passthrough device whose card we cannot identify, as that card is listed too.
    is_counted: bool,
}

#[derive(Debug)]
struct Slice {
    node: Name,
    generation: i64,
    /// How many slices its pool has in this generation.
    expected: i64,
    units: Vec<Unit>,
    /// The name of each device that we know, and its index in `units`.
    devices: Vec<(Name, usize)>,
    cards: Cards,
    unknown_devices: usize,
}

/// What a node's slices say of its physical cards.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cards {
    pub count: i64,
    /// The cards are cut into slices as claims ask for slices, as with dynamic MIG.
    pub are_cut_on_demand: bool,
    /// One device can be allocated to several claims.
    pub are_shareable: bool,
}

/// The GPUs of one resource on a node.
#[derive(Clone, Debug)]
pub struct Served {
    pub gpu: Gpu,
    pub installed: i64,
    pub healthy: i64,
}

impl Served {
    /// Adds up the GPUs of one resource.
    fn of(by_id: &UnitsById) -> Option<Self> {
        let first = by_id.values().flatten().next()?;
        let kinds: BTreeSet<_> = by_id.values().flatten().filter_map(|unit| unit.gpu.kind.as_ref()).collect();
        let kind = if kinds.len() == 1 { kinds.first().copied().cloned() } else { None };
        let healthy = by_id.values().filter(|units| units.iter().any(|unit| unit.is_healthy)).count();
        Some(Self {
            gpu: Gpu { kind, ..first.gpu.clone() },
            installed: by_id.len() as i64,
            healthy: healthy as i64,
        })
    }
}

/// Several slices may list devices of one card, and then each has a unit with the same ID.
type UnitsById<'a> = BTreeMap<&'a Name, Vec<&'a Unit>>;

impl Slice {
    fn parse(driver: Driver, node: &Name, spec: &SliceSpec) -> Self {
        let mut slice = Self {
            node: node.clone(),
            generation: spec.pool.generation,
            expected: spec.pool.resource_slice_count,
            units: Vec::new(),
            devices: Vec::new(),
            cards: Cards::default(),
            unknown_devices: 0,
        };
        for device in spec.devices.iter().flatten() {
            match driver.describe(device) {
                Some(described) => slice.add_device(&spec.pool.name, device, described),
                None => slice.unknown_devices += 1,
            }
        }
        slice.units.shrink_to_fit();
        slice.devices.shrink_to_fit();
        slice
    }

    fn add_device(&mut self, pool: &Name, device: &Device, described: Described) {
        let Described { gpu, id, card, device_type } = described;
        // The vendors name a pool after its node. Any other pool may repeat the names of that pool's devices.
        let id = if *pool == self.node { id } else { format!("{pool}/{id}").into() };
        let is_healthy =
            !device.taints.iter().any(|taint| taint.effect == "NoSchedule" || taint.effect == "NoExecute");
        self.cards.are_cut_on_demand |= device_type == DeviceType::Slice && !gpu.is_slice;
        self.cards.are_shareable |= device.allow_multiple_allocations;

        if let Some(index) = self.units.iter().position(|unit| unit.id == id) {
            self.devices.push((device.name.clone(), index));
            let unit = &mut self.units[index];
            unit.is_healthy |= is_healthy;
            unit.gpu.kind = unit.gpu.kind.take().or(gpu.kind);
        } else {
            self.devices.push((device.name.clone(), self.units.len()));
            let is_counted = device_type != DeviceType::Passthrough || card.is_some();
            self.units.push(Unit { id, gpu, card, is_healthy, is_counted });
        }
    }
}

#[derive(Clone, Debug, Default)]
struct Pool {
    /// The slices that exist, with their names.
    slices: Vec<(Name, Arc<Slice>)>,
    last_complete: Vec<Arc<Slice>>,
}

impl Pool {
    fn newest(&self) -> impl Iterator<Item = &Arc<Slice>> + Clone {
        let slices = self.slices.iter().map(|(_, slice)| slice);
        let generation = slices.clone().map(|slice| slice.generation).max();
        slices.filter(move |slice| Some(slice.generation) == generation)
    }

    fn is_complete(&self) -> bool {
        let count = self.newest().count() as i64;
        count > 0 && self.newest().all(|slice| slice.expected <= count)
    }

    /// The slices whose GPUs count. A pool that has no slices left has lost its GPUs, at least for now.
    fn counted(&self) -> Vec<&Arc<Slice>> {
        if self.slices.is_empty() || self.last_complete.is_empty() {
            self.newest().collect()
        } else {
            self.last_complete.iter().collect()
        }
    }

    /// The slices in which a device is looked up: the newest, and then the last complete set.
    fn remembered(&self) -> impl Iterator<Item = &Arc<Slice>> {
        self.newest().chain(&self.last_complete)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Pools {
    pools: HashMap<PoolId, Pool>,
    /// The pool of each slice, by the slice's name.
    pool_of: HashMap<Name, PoolId>,
    by_node: HashMap<Name, Vec<PoolId>>,
}

impl Pools {
    pub fn slice_names(&self) -> impl Iterator<Item = &Name> {
        self.pool_of.keys()
    }

    /// Stores or removes a slice, and returns the nodes whose GPUs may have changed. A slice is ignored
    /// unless it is a GPU driver's and belongs to one node.
    pub fn set_slice(&mut self, name: &Name, spec: Option<&SliceSpec>) -> BTreeSet<Name> {
        let mut nodes = BTreeSet::new();
        let mut touched = Vec::new();
        if let Some(id) = self.pool_of.remove(name) {
            if let Some(pool) = self.pools.get_mut(&id) {
                nodes.extend(pool.remembered().map(|slice| slice.node.clone()));
                pool.slices.retain(|(other, _)| other != name);
            }
            touched.push(id);
        }
        if let Some(spec) = spec
            && let Some(driver) = Driver::named(&spec.driver)
            && let Some(node) = &spec.node_name
        {
            let id = PoolId { driver, name: spec.pool.name.clone() };
            self.insert_slice(name, &id, Slice::parse(driver, node, spec));
            touched.push(id);
        }
        touched.dedup();
        for id in &touched {
            let Some(pool) = self.pools.get_mut(id) else { continue };
            nodes.extend(pool.remembered().map(|slice| slice.node.clone()));
            if pool.is_complete() {
                pool.last_complete = pool.newest().cloned().collect();
            }
        }
        nodes
    }

    fn insert_slice(&mut self, name: &Name, id: &PoolId, slice: Slice) {
        let of_node = self.by_node.entry(slice.node.clone()).or_default();
        if !of_node.contains(id) {
            of_node.push(id.clone());
        }
        self.pool_of.insert(name.clone(), id.clone());
        self.pools.entry(id.clone()).or_default().slices.push((name.clone(), Arc::new(slice)));
    }

    /// Forgets the pools of a deleted node that have no slices left.
    pub fn forget_node(&mut self, node: &str) {
        let Some(ids) = self.by_node.get_mut(node) else { return };
        for id in ids.iter() {
            if self.pools.get(id).is_some_and(|pool| pool.slices.is_empty()) {
                self.pools.remove(id);
            }
        }
        ids.retain(|id| self.pools.contains_key(id));
        if ids.is_empty() {
            self.by_node.remove(node);
        }
    }

    pub fn has_node(&self, node: &str) -> bool {
        self.by_node.contains_key(node)
    }

    fn of_node(&self, node: &str) -> impl Iterator<Item = &Pool> {
        self.by_node.get(node).into_iter().flatten().filter_map(|id| self.pools.get(id))
    }

    fn slices_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Arc<Slice>> {
        self.of_node(node).flat_map(Pool::counted).filter(move |slice| slice.node == node)
    }

    /// A node's GPUs, with one entry for each resource. If the GPUs of a resource are different products,
    /// they have no type, since we cannot choose which of them a pod gets.
    pub fn served_on(&self, node: &str) -> (Vec<Served>, Cards) {
        let mut by_resource = BTreeMap::<&Name, UnitsById>::new();
        let mut cards = Cards::default();
        let mut known_cards = BTreeSet::new();
        for slice in self.slices_on(node) {
            cards.are_cut_on_demand |= slice.cards.are_cut_on_demand;
            cards.are_shareable |= slice.cards.are_shareable;
            for unit in slice.units.iter().filter(|unit| unit.is_counted) {
                by_resource.entry(&unit.gpu.resource).or_default().entry(&unit.id).or_default().push(unit);
                known_cards.extend(if unit.gpu.is_slice { unit.card.as_ref() } else { Some(&unit.id) });
            }
        }
        cards.count = known_cards.len() as i64;
        let served = by_resource.values().filter_map(Served::of).collect();
        (served, cards)
    }

    /// The node and the GPU of a device. It is still found while its driver restarts.
    pub fn find(&self, pool: &PoolId, device: &str) -> Option<(&Name, &Unit)> {
        self.pools.get(pool)?.remembered().find_map(|slice| {
            let (_, index) = slice.devices.iter().find(|(name, _)| name == device)?;
            Some((&slice.node, slice.units.get(*index)?))
        })
    }

    /// Whether a pool of the node lacks some of its slices.
    pub fn is_incomplete_on(&self, node: &str) -> bool {
        self.of_node(node).any(|pool| !pool.slices.is_empty() && !pool.is_complete())
    }

    /// Whether a GPU driver lists devices on the node that are of no kind that we know.
    pub fn has_unknown_devices_on(&self, node: &str) -> bool {
        self.slices_on(node).any(|slice| slice.unknown_devices > 0)
    }
}
