//! A *stock* is the devices of the cluster that a guarantee's name, such as `gpu:h100`, stands for. Names that stand
//! for the same devices share one stock, however they are spelled.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::model::catalog::{Catalog, Offer};
use crate::model::gpu::Gpu;
use crate::model::gpu::matching::{is_same_type, type_matches};
use crate::model::node::Node;
use crate::model::pod::Pod;
use crate::parse::tres::Tres;
use crate::parse::{Name, is_same_name};

/// An index into the stocks.
pub type StockId = usize;

/// What a team can use: a stock, or GPUs that no guarantee names, by their [label](Gpu::label).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Devices<'a> {
    Stock(StockId),
    Unowned(&'a str),
}

/// One sort of device that some nodes have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Variety {
    offer: Offer,
    gpu: Option<Gpu>,
}

impl Variety {
    fn on(node: &Node, offer: Offer) -> Self {
        Self { gpu: node.gpu(&offer.resource).cloned(), offer }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stock {
    /// Each way in which a quota names it.
    pub names: Vec<Tres>,
    varieties: BTreeSet<Variety>,
}

impl Stock {
    pub fn name(&self) -> &Tres {
        &self.names[0]
    }

    pub fn is_gpu(&self) -> bool {
        self.name().is_gpu() || self.varieties.iter().any(|variety| variety.gpu.is_some())
    }

    /// Whether the two are types of the same GRES.
    fn is_same_gres(&self, other: &Self) -> bool {
        (self.is_gpu() && other.is_gpu()) || self.name().name == other.name().name
    }

    pub fn is_on_no_node(&self) -> bool {
        self.varieties.is_empty()
    }

    /// How much of the stock a waiting pod would take on a node that has it, going by the types that the pod asks for.
    pub fn asked_by(&self, pod: &Pod) -> i64 {
        let suits = |variety: &&Variety| match &variety.gpu {
            Some(gpu) => is_of_asked_type(gpu, pod),
            None => self.has_asked_type(&variety.offer, pod),
        };
        let amounts =
            self.varieties.iter().filter(suits).map(|variety| pod.amounts.get(&variety.offer.resource));
        amounts.max().unwrap_or(0)
    }

    fn has_asked_type(&self, offer: &Offer, pod: &Pod) -> bool {
        let needs = pod.constraints().needs.iter().filter(|(need, _)| need.name == self.name().name);
        let mut asked_types = needs.filter_map(|(need, _)| need.kind.as_ref());
        asked_types.all(|asked| offer.kind.as_ref().is_some_and(|kind| type_matches(asked, kind)))
    }

    /// Whether another name, which stands for these `varieties`, means this stock. If no node has the devices, only the
    /// spelling can tell.
    fn is_meant_by(&self, name: &Tres, varieties: &BTreeSet<Variety>) -> bool {
        let own = self.name();
        let is_spelled_alike = || {
            is_same_name(&own.name, &name.name)
                && is_same_type(own.kind.as_deref().unwrap_or(""), name.kind.as_deref().unwrap_or(""))
        };
        self.varieties == *varieties && (!varieties.is_empty() || is_spelled_alike())
    }
}

fn is_of_asked_type(gpu: &Gpu, pod: &Pod) -> bool {
    pod.constraints().needs.iter().all(|(need, _)| !need.is_gpu() || gpu.answers_to(need.kind.as_deref()))
}

/// Two stocks' names that stand for some of the same devices. Those devices count only for the `narrower` name.
#[derive(Clone, Debug, PartialEq)]
pub struct Overlap {
    pub narrower: Tres,
    pub wider: StockId,
}

#[derive(Clone, Debug, Default)]
pub struct Stocks {
    /// The GPUs come first.
    pub list: Vec<Stock>,
    pub overlaps: Vec<Overlap>,
    /// The GPUs that are in no stock.
    unowned_gpus: BTreeSet<Gpu>,
    /// The resources of each node that are in a stock, in the order of the stocks.
    on_nodes: HashMap<Name, Vec<(StockId, Name)>, foldhash::fast::RandomState>,
}

impl Stocks {
    /// The stocks that these names stand for on these nodes.
    pub fn of<'n>(
        names: &BTreeSet<Tres>,
        catalog: &Catalog,
        nodes: impl Iterator<Item = &'n Node> + Clone,
    ) -> Self {
        let varieties_on = |name: &Tres, node: &'n Node| {
            catalog.offers(name, node).into_iter().map(move |offer| Variety::on(node, offer))
        };
        let mut stocks = Self::default();
        for name in names {
            let varieties = nodes.clone().flat_map(|node| varieties_on(name, node)).collect();
            match stocks.list.iter_mut().find(|stock| stock.is_meant_by(name, &varieties)) {
                Some(stock) => stock.names.push(name.clone()),
                None => stocks.list.push(Stock { names: vec![name.clone()], varieties }),
            }
        }
        stocks.list.sort_by_key(|stock| !stock.is_gpu());
        stocks.resolve_overlaps();
        for node in nodes {
            let mut resources: Vec<(StockId, Name)> = Vec::new();
            for (id, stock) in stocks.list.iter().enumerate() {
                let own =
                    varieties_on(stock.name(), node).filter(|variety| stock.varieties.contains(variety));
                resources.extend(own.map(|variety| (id, variety.offer.resource)));
            }
            let is_unowned = |gpu: &&Gpu| !resources.iter().any(|(_, resource)| *resource == gpu.resource);
            stocks.unowned_gpus.extend(node.gpus.iter().filter(is_unowned).cloned());
            stocks.on_nodes.insert(node.name.clone(), resources);
        }
        stocks
    }

    /// Leaves each variety only in the narrowest stock that has it.
    fn resolve_overlaps(&mut self) {
        let mut narrowest_first: Vec<_> = (0..self.list.len()).collect();
        narrowest_first.sort_by_key(|&id| self.list[id].varieties.len());
        let mut owners = BTreeMap::<Variety, Tres>::new();
        for id in narrowest_first {
            let stock = &mut self.list[id];
            if let Some(narrower) = stock.varieties.iter().find_map(|variety| owners.get(variety)) {
                self.overlaps.push(Overlap { narrower: narrower.clone(), wider: id });
            }
            stock.varieties.retain(|variety| !owners.contains_key(variety));
            owners.extend(stock.varieties.iter().map(|variety| (variety.clone(), stock.name().clone())));
        }
    }

    pub fn named(&self, name: &Tres) -> Option<StockId> {
        self.list.iter().position(|stock| stock.names.contains(name))
    }

    /// Each stock that the node has, with the resource that it has it as.
    pub fn on(&self, node: &str) -> &[(StockId, Name)] {
        self.on_nodes.get(node).map_or(&[], Vec::as_slice)
    }

    /// Like [`Self::on`], with the node's GPUs that are in no stock.
    pub fn devices_on<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = (Devices<'a>, &'a Name)> {
        let owned = self.on(&node.name);
        let unowned =
            node.gpus.iter().filter(|gpu| owned.iter().all(|(_, resource)| *resource != gpu.resource));
        let owned = owned.iter().map(|(stock, resource)| (Devices::Stock(*stock), resource));
        owned.chain(unowned.map(|gpu| (Devices::Unowned(gpu.label()), &gpu.resource)))
    }

    /// What a waiting pod asks for, with each GRES under one type. Of the types that suit the pod, that is the first
    /// of which its team has a `guarantee`, or else the first of all.
    pub fn asked_once_by(&self, pod: &Pod, guarantee: &[i64]) -> Vec<(Devices<'_>, i64)> {
        let mut suitable: Vec<_> = self.list.iter().map(|stock| stock.asked_by(pod)).enumerate().collect();
        suitable.retain(|&(_, amount)| amount > 0);
        suitable.sort_by_key(|&(id, _)| guarantee[id] == 0);
        let mut chosen = Vec::<&Stock>::new();
        let mut asked = Vec::new();
        for (id, amount) in suitable {
            if !chosen.iter().any(|stock| stock.is_same_gres(&self.list[id])) {
                chosen.push(&self.list[id]);
                asked.push((Devices::Stock(id), amount));
            }
        }
        if !chosen.iter().any(|stock| stock.is_gpu())
            && let Some(gpu) = self.unowned_gpu_for(pod)
        {
            asked.push((Devices::Unowned(gpu.label()), pod.amounts.get(&gpu.resource)));
        }
        asked
    }

    /// The stocks that could be a waiting pod's *leading* stock, each with the pod's amount. A pod's guarantee is
    /// judged by one stock alone: its GPUs, or else the first other GRES that it asks for.
    pub fn leading_for<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (StockId, i64)> + 'a {
        let asked = self.list.iter().map(|stock| stock.asked_by(pod)).enumerate();
        let mut asked = asked.filter(|&(_, amount)| amount > 0).peekable();
        let first = asked.peek().map(|&(id, _)| &self.list[id]);
        asked.filter(move |&(id, _)| first.is_some_and(|first| first.is_same_gres(&self.list[id])))
    }

    /// Whether a waiting pod could get GPUs that no guarantee names.
    pub fn has_unowned_gpus_for(&self, pod: &Pod) -> bool {
        self.unowned_gpu_for(pod).is_some()
    }

    fn unowned_gpu_for(&self, pod: &Pod) -> Option<&Gpu> {
        self.unowned_gpus.iter().find(|gpu| pod.amounts.has(&gpu.resource) && is_of_asked_type(gpu, pod))
    }
}
