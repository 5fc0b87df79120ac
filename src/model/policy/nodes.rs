//! A policy's rules about nodes: their weight, their headroom, the GRES that they have, the levels of their
//! network, and the templates of the nodes that an autoscaler can add.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::template;
use crate::api::policy as api;
use crate::api::scalar::TresMap;
use crate::model::gpu;
use crate::model::gres::{Gres, gres_name, resource_name};
use crate::model::labels::LabelSelector;
use crate::model::node::Node;
use crate::model::resource_list::{CPU, MEMORY};
use crate::model::topology::levels::Levels;
use crate::model::tres_list::parse_map;
use crate::parse::tres::Tres;
use crate::parse::{At, Invalid, Name, Parsed, hostlist, keyword, quantity, quoted};

/// An amount of headroom.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Amount(i64),
    /// Thousandths of a percent of the node.
    Percent(i64),
}

const HUNDRED_PERCENT: i64 = 100_000;

impl Size {
    fn parse(tres: &Tres, text: &str) -> Parsed<Self> {
        if ![CPU, MEMORY, "ephemeral-storage"].contains(&tres.name.as_str()) {
            return Err("headroom is kept of cpu, memory and ephemeral-storage".into());
        }
        let Some(percentage) = text.trim().strip_suffix('%') else {
            return tres.amount(text).map(Self::Amount);
        };
        let part = quantity::parse(percentage, 3).map_err(|fault| fault.describe(text))?.value;
        if part > HUNDRED_PERCENT {
            return Err(format!("{} is more than 100%", quoted(text)));
        }
        Ok(Self::Percent(part))
    }

    /// What it comes to on a node with this capacity.
    pub(super) fn amount_of(self, capacity: i64) -> i64 {
        match self {
            Self::Amount(amount) => amount,
            Self::Percent(part) => {
                (i128::from(capacity) * i128::from(part) / i128::from(HUNDRED_PERCENT)) as i64
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum GresFlag {
    Explicit,
    NoConsume,
}

/// An entry of `nodes.gres`.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub name: Name,
    pub gres: Gres,
    /// How many we advertise on each node. `None` if something else advertises the resource.
    pub count: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeRules {
    pub selector: LabelSelector,
    pub names: Option<Arc<BTreeSet<Name>>>,
    pub weight: Option<i64>,
    pub spread: Option<bool>,
    pub per_gpu: Vec<(Name, Size)>,
    pub per_node: Vec<(Name, Size)>,
    pub gres: Vec<Definition>,
    pub topology: Option<Levels>,
    /// The nodes that an autoscaler can add.
    pub templates: Vec<Node>,
}

impl NodeRules {
    pub fn parse(spec: &api::NodeRules) -> Result<Self, Invalid> {
        let headroom = spec.headroom.clone().unwrap_or_default();
        let gres = definitions(&spec.gres)?;
        let templates = spec.templates.iter().enumerate().map(|(index, spec)| template::parse(spec, index));
        Ok(Self {
            selector: LabelSelector::parse(spec.selector.as_ref(), "spec.nodes.selector")?,
            names: node_names(spec.names.as_deref())?.map(Arc::new),
            weight: spec.weight,
            spread: spec.spread,
            per_gpu: sizes(&headroom.per_gpu, "spec.nodes.headroom.perGpu")?,
            per_node: sizes(&headroom.per_node, "spec.nodes.headroom.perNode")?,
            gres,
            topology: Levels::parse(&spec.topology)?,
            templates: templates.collect::<Result<_, _>>()?,
        })
    }

    pub fn has_headroom(&self) -> bool {
        !(self.per_gpu.is_empty() && self.per_node.is_empty())
    }
}

fn definitions(specs: &[api::GresDefinition]) -> Result<Vec<Definition>, Invalid> {
    let mut definitions = Vec::<Definition>::new();
    for (index, spec) in specs.iter().enumerate() {
        let field = format!("spec.nodes.gres[{index}]");
        let new = Definition::parse(spec, &field)?;
        let clashes =
            |earlier: &&Definition| earlier.name == new.name || earlier.gres.resource == new.gres.resource;
        if let Some(earlier) = definitions.iter().find(clashes) {
            let cause = format!(
                "{} is already defined as {}; for types, use one entry with a typeLabel",
                earlier.name, earlier.gres.resource
            );
            return Err(Invalid::new(field, cause));
        }
        definitions.push(new);
    }
    Ok(definitions)
}

/// Reads a hostlist. `None` stands for all nodes.
fn node_names(text: Option<&str>) -> Result<Option<BTreeSet<Name>>, Invalid> {
    let Some(text) = text else { return Ok(None) };
    if text.trim().eq_ignore_ascii_case("ALL") {
        return Ok(None);
    }
    let names = hostlist::expand(text).at("spec.nodes.names")?;
    Ok(Some(names.into_iter().collect()))
}

fn sizes(map: &TresMap, field: &str) -> Result<Vec<(Name, Size)>, Invalid> {
    let list = parse_map(map, field, Size::parse)?;
    Ok(list.into_iter().map(|(tres, size)| (tres.name, size)).collect())
}

impl Definition {
    fn parse(spec: &api::GresDefinition, field: &str) -> Result<Self, Invalid> {
        let at = |name: &str| format!("{field}.{name}");
        let resource = resource_name(&spec.resource).at(at("resource"))?;
        let is_gpu = gpu::is_gpu(&resource);
        let flags = spec.flags.iter().map(|flag| {
            keyword(flag, &[("Explicit", GresFlag::Explicit), ("NoConsume", GresFlag::NoConsume)])
        });
        let flags: Vec<_> = flags.collect::<Result<_, _>>().at(at("flags"))?;
        let type_label = spec.type_label.as_deref().map(|label| label.trim().into());
        let gres = Gres {
            resource,
            type_label,
            explicit: flags.contains(&GresFlag::Explicit),
            no_consume: flags.contains(&GresFlag::NoConsume),
        };
        if is_gpu && spec.count.is_some() {
            return Err(Invalid::new(
                at("count"),
                format!("{} belongs to a device plugin, which advertises it; leave count out", gres.resource),
            ));
        }
        if is_gpu
            && (!spec.name.trim().eq_ignore_ascii_case("gpu") || gres.no_consume || gres.type_label.is_some())
        {
            let cause = format!(
                "{} is built in as gpu, which only takes the flag Explicit; for types, label nodes with gres.dev/gpu-type",
                gres.resource
            );
            return Err(Invalid::new(field, cause));
        }
        let name = if is_gpu { "gpu".into() } else { gres_name(&spec.name).at(at("name"))? };
        let count = match &spec.count {
            Some(count) => Some(Tres::new(&name, None).amount(&count.text()).at(at("count"))?),
            None => None,
        };
        Ok(Self { name, gres, count })
    }

    /// If this definition conflicts with the other one, returns the field at fault and the reason.
    pub fn contradicts(&self, other: &Self) -> Option<(&'static str, String)> {
        let has_same_resource = self.gres.resource == other.gres.resource;
        if self.name != other.name {
            if has_same_resource {
                return Some(("name", format!("{} is already named {}", self.gres.resource, other.name)));
            }
            return None;
        }
        if !has_same_resource {
            // `gpu` stands for the resources of all vendors.
            if self.name == "gpu" {
                return None;
            }
            return Some(("resource", format!("{} already stands for {}", self.name, other.gres.resource)));
        }
        let own_label = self.gres.type_label.as_ref()?;
        let other_label = other.gres.type_label.as_ref()?;
        if own_label == other_label {
            return None;
        }
        Some(("typeLabel", format!("the types of {} already come from {other_label}", self.name)))
    }
}
