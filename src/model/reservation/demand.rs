//! What a reservation asks for, and on which nodes.

use std::collections::BTreeSet;

use crate::api::reservation::{GpuReservationSpec, MAX_NODES};
use crate::api::scalar::TresMap;
use crate::model::labels::LabelSelector;
use crate::model::node::Node;
use crate::model::topology::locality::{Locality, Within};
use crate::model::tres_list::{TresList, parse_map, parse_tres};
use crate::parse::tres::Tres;
use crate::parse::{At, Invalid, Name, Parsed, as_object_name, hostlist, is_word, quoted};

#[derive(Clone, Debug, PartialEq)]
pub enum Amount {
    Total(TresList),
    PerNode(TresList),
    WholeNodes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Hosts {
    /// The spec has no `nodes`.
    Any,
    /// `nodes: ALL`.
    All,
    Named(BTreeSet<Name>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    pub amount: Amount,
    pub node_count: Option<usize>,
    pub hosts: Hosts,
    pub locality: Option<Locality>,
    pub partition: Option<Name>,
    /// The partitions that a GpuBooking's pods are kept to.
    pub also_within: Vec<Name>,
    /// CPU or memory that the spec gives as 0. None of it is held, not even in proportion to the GPUs.
    none_of: Vec<Name>,
    selector: LabelSelector,
    features: Vec<Name>,
}

impl Demand {
    pub fn parse(spec: &GpuReservationSpec) -> Result<Self, Invalid> {
        let amount = parse_amount(spec)?;
        let hosts = match spec.nodes.as_deref() {
            // As in Slurm, a partition by itself means all of it.
            None if amount == Amount::WholeNodes && spec.partition.is_some() => Hosts::All,
            None => Hosts::Any,
            Some(text) if text.trim().eq_ignore_ascii_case("all") => Hosts::All,
            Some(text) => Hosts::Named(hostlist::expand(text).at("spec.nodes")?.into_iter().collect()),
        };
        let features = parse_features(&spec.features)?;
        let partition = spec.partition.as_deref().map(|name| Name::from(as_object_name(name)));
        let demand = Self {
            amount,
            node_count: spec.node_count.map(|count| count.max(1) as usize),
            hosts,
            locality: parse_locality(spec)?,
            also_within: Vec::new(),
            none_of: given_as_zero(spec),
            partition: partition.filter(|name| !name.is_empty()),
            selector: LabelSelector::parse(spec.node_selector.as_ref(), "spec.nodeSelector")?,
            features,
        };
        match demand.node_count {
            Some(count) => demand.check_node_count(count).at("spec.nodeCount")?,
            None => demand.check_without_node_count()?,
        }
        demand.check_locality()?;
        Ok(demand)
    }

    /// A demand for exactly these amounts, on these nodes and no others.
    pub fn exactly(total: TresList, nodes: BTreeSet<Name>) -> Self {
        Self {
            amount: Amount::Total(total),
            node_count: None,
            hosts: Hosts::Named(nodes),
            locality: None,
            partition: None,
            also_within: Vec::new(),
            none_of: Vec::new(),
            selector: LabelSelector::default(),
            features: Vec::new(),
        }
    }

    fn check_node_count(&self, count: usize) -> Parsed<()> {
        if let Hosts::Named(names) = &self.hosts
            && count > names.len()
        {
            return Err(format!("is {count}, but nodes names only {}", names.len()));
        }
        let Amount::Total(total) = &self.amount else { return Ok(()) };
        if total.iter().filter(|(tres, _)| tres.is_gpu()).count() > 1 {
            let cause =
                "cannot spread a total of several GPU types; use tresPerNode, or a reservation for each";
            return Err(cause.into());
        }
        let (tres, amount) = &total[0];
        if *amount < count as i64 {
            return Err(format!("is {count}, but tres has only {amount} {tres} to spread over them"));
        }
        Ok(())
    }

    fn check_without_node_count(&self) -> Result<(), Invalid> {
        let names_no_nodes = self.hosts == Hosts::Any && !self.narrows();
        if self.amount == Amount::WholeNodes && names_no_nodes {
            return Err(Invalid::new("spec", "reserves nothing; give tres, tresPerNode, nodes or nodeCount"));
        }
        if let Hosts::Named(names) = &self.hosts
            && self.takes_every_node()
            && names.len() > MAX_NODES
        {
            let cause = format!("names {} nodes; a booking has at most {MAX_NODES}", names.len());
            return Err(Invalid::new("spec.nodes", cause));
        }
        Ok(())
    }

    fn check_locality(&self) -> Result<(), Invalid> {
        let Some(locality) = &self.locality else { return Ok(()) };
        match self.node_count {
            Some(count) => locality.check_segment(count, "the nodeCount").at("spec.segment")?,
            None if locality.segment.is_some() => {
                return Err(Invalid::new("spec.segment", "needs nodeCount, which it must divide"));
            }
            None => {}
        }
        let gpu_types = self.tres().iter().filter(|(tres, _)| tres.is_gpu()).count();
        if matches!(self.amount, Amount::Total(_)) && gpu_types > 1 {
            let cause = "cannot keep a total of several GPU types together; use tresPerNode, or a reservation for each";
            return Err(Invalid::new("spec.topology", cause));
        }
        Ok(())
    }

    pub fn tres(&self) -> &[(Tres, i64)] {
        match &self.amount {
            Amount::Total(list) | Amount::PerNode(list) => list,
            Amount::WholeNodes => &[],
        }
    }

    /// Whether it books every node that it selects, so that there is no choice of nodes to make.
    pub fn takes_every_node(&self) -> bool {
        !matches!(self.amount, Amount::Total(_)) && self.node_count.is_none() && self.hosts != Hosts::Any
    }

    /// The field of the spec that has the amounts.
    pub fn field(&self) -> &'static str {
        if matches!(self.amount, Amount::Total(_)) { "spec.tres" } else { "spec.tresPerNode" }
    }

    /// Whether the spec gives an amount of this TRES, even if that is 0.
    pub fn gives(&self, name: &str) -> bool {
        self.tres().iter().any(|(tres, _)| tres.name == name) || self.none_of.iter().any(|zero| zero == name)
    }

    /// Whether `nodes`, `nodeSelector` and `features` allow the node. `Cluster::may_book` also checks the
    /// partition.
    pub fn matches(&self, node: &Node) -> bool {
        let is_among_hosts = match &self.hosts {
            Hosts::Named(names) => names.contains(&node.name),
            Hosts::Any | Hosts::All => true,
        };
        is_among_hosts
            && self.selector.matches(&node.labels)
            && self.features.iter().all(|feature| node.has_feature(feature))
    }

    /// Whether the partition, the selector or the features leave nodes out.
    pub fn narrows(&self) -> bool {
        self.partition.is_some()
            || !self.also_within.is_empty()
            || !self.selector.is_empty()
            || !self.features.is_empty()
    }
}

fn parse_amount(spec: &GpuReservationSpec) -> Result<Amount, Invalid> {
    match (&spec.tres, &spec.tres_per_node) {
        (Some(_), Some(_)) => Err(Invalid::new(
            "spec.tresPerNode",
            "tres and tresPerNode cannot be used together: give a total or an amount for each node",
        )),
        (Some(total), None) => Ok(Amount::Total(parse_reserved(total, "spec.tres")?)),
        (None, Some(each)) => Ok(Amount::PerNode(parse_reserved(each, "spec.tresPerNode")?)),
        (None, None) => Ok(Amount::WholeNodes),
    }
}

fn parse_locality(spec: &GpuReservationSpec) -> Result<Option<Locality>, Invalid> {
    let text = spec.topology.as_deref().filter(|text| !text.trim().is_empty());
    let within = text.map(Within::parse).transpose().at("spec.topology")?;
    Ok(Locality::new(within, spec.segment.map(|nodes| nodes.max(1) as usize)))
}

fn parse_features(texts: &[String]) -> Result<Vec<Name>, Invalid> {
    let mut features = Vec::new();
    for feature in texts.iter().map(|text| text.trim()).filter(|text| !text.is_empty()) {
        if !is_word(feature, "-_.") {
            let cause = format!(
                "{} is not one feature; list each by itself, and use nodeSelector for \"or\"",
                quoted(feature)
            );
            return Err(Invalid::new("spec.features", cause));
        }
        features.push(feature.into());
    }
    Ok(features)
}

/// Which of CPU and memory the spec gives as 0.
fn given_as_zero(spec: &GpuReservationSpec) -> Vec<Name> {
    let mut names = Vec::new();
    for map in spec.tres.iter().chain(&spec.tres_per_node) {
        for (tres, amount) in parse_map(map, "spec", Tres::amount).unwrap_or_default() {
            if tres.is_cpu_or_memory() && amount == 0 {
                names.push(tres.name);
            }
        }
    }
    names
}

/// Reads the amounts to reserve. A typed amount also counts toward its untyped name, so it is subtracted from
/// that: `{gpu: 4, "gpu:a100": 1}` asks for one A100 and three more GPUs of any type.
fn parse_reserved(map: &TresMap, field: &str) -> Result<TresList, Invalid> {
    let given = parse_tres(map, field)?;
    let typed_total = |name: &Name| {
        let amounts = given.iter().filter(|(tres, _)| tres.name == *name && tres.kind.is_some());
        amounts.fold(0i64, |sum, (_, amount)| sum.saturating_add(*amount))
    };
    let mut list = TresList::new();
    for (tres, amount) in &given {
        let amount = if tres.kind.is_some() { *amount } else { amount - typed_total(&tres.name) };
        if amount > 0 {
            list.push((tres.clone(), amount));
        }
    }
    if list.is_empty() {
        return Err(Invalid::new(field, "has no amount above 0"));
    }
    Ok(list)
}
