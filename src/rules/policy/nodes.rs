//! A policy's rules about nodes, and what all policies together make of one node.

use std::collections::BTreeMap;

use super::Policy;
use crate::api::{TresMap, policy as api};
use crate::grammar::tres::Tres;
use crate::grammar::{At, Invalid, Name, keyword, quantity, quoted};
use crate::rules::amounts::{CPU, MEMORY};
use crate::rules::catalog::{Gres, gres_name, resource_name};
use crate::rules::demand::parse_map;
use crate::rules::labels::Matcher;
use crate::rules::node::Node;
use crate::rules::{Amounts, gpu};

const DEFAULT_WEIGHT: i64 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Size {
    Amount(i64),
    /// Thousandths of a percent of the node.
    Percent(i64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub name: Name,
    pub gres: Gres,
    pub count: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeRules {
    pub selector: Matcher,
    weight: Option<i64>,
    per_gpu: Vec<(Name, Size)>,
    per_node: Vec<(Name, Size)>,
    pub gres: Vec<Definition>,
}

impl NodeRules {
    pub fn parse(spec: &api::NodeRules) -> Result<Self, Invalid> {
        let headroom = spec.headroom.clone().unwrap_or_default();
        let mut gres = Vec::<Definition>::new();
        for (index, definition) in spec.gres.iter().enumerate() {
            let field = format!("spec.nodes.gres[{index}]");
            let definition = Definition::parse(definition, &field)?;
            if let Some(twin) = gres.iter().find(|earlier| {
                earlier.name == definition.name || earlier.gres.resource == definition.gres.resource
            }) {
                let cause = format!(
                    "{} is already defined as {}; for types, use one entry with a typeLabel",
                    twin.name, twin.gres.resource
                );
                return Err(Invalid::new(field, cause));
            }
            gres.push(definition);
        }
        Ok(Self {
            selector: Matcher::parse(spec.selector.as_ref(), "spec.nodes.selector")?,
            weight: spec.weight,
            per_gpu: sizes(&headroom.per_gpu, "spec.nodes.headroom.perGpu")?,
            per_node: sizes(&headroom.per_node, "spec.nodes.headroom.perNode")?,
            gres,
        })
    }

    pub fn has_headroom(&self) -> bool {
        !(self.per_gpu.is_empty() && self.per_node.is_empty())
    }
}

fn sizes(map: &TresMap, field: &str) -> Result<Vec<(Name, Size)>, Invalid> {
    let size = |tres: &Tres, text: &str| match text.trim().strip_suffix('%') {
        _ if ![CPU, MEMORY, "ephemeral-storage"].contains(&tres.name.as_str()) => {
            Err("headroom is kept of cpu, memory and ephemeral-storage".into())
        }
        Some(number) => match quantity::parse(number, 3).map_err(|fault| fault.describe(text))?.value {
            part @ ..=100_000 => Ok(Size::Percent(part)),
            _ => Err(format!("{} is more than 100%", quoted(text))),
        },
        None => tres.amount(text).map(Size::Amount),
    };
    let list = parse_map(map, field, size)?;
    Ok(list.into_iter().map(|(tres, size)| (tres.name, size)).collect())
}

impl Definition {
    fn parse(spec: &api::GresDefinition, field: &str) -> Result<Self, Invalid> {
        let at = |name: &str| format!("{field}.{name}");
        let resource = resource_name(&spec.resource).at(at("resource"))?;
        let is_gpu = gpu::is_gpu(&resource);
        let flags = spec.flags.iter().map(|flag| keyword(flag, &[("Explicit", true), ("NoConsume", false)]));
        let flags: Vec<_> = flags.collect::<Result<_, _>>().at(at("flags"))?;
        let type_label = spec.type_label.as_deref().map(|label| label.trim().into());
        let gres = Gres {
            resource,
            type_label,
            explicit: flags.contains(&true),
            no_consume: flags.contains(&false),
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
        let count = spec
            .count
            .as_ref()
            .map(|count| Tres::new(&name, None).amount(&count.text()))
            .transpose()
            .at(at("count"))?;
        Ok(Self { name, gres, count })
    }

    /// The field that cannot stand beside the other definition, and why.
    pub fn contradicts(&self, other: &Self) -> Option<(&'static str, String)> {
        let (own, theirs) = (&self.gres, &other.gres);
        match (self.name == other.name, own.resource == theirs.resource) {
            (true, false) if self.name != "gpu" => {
                Some(("resource", format!("{} already stands for {}", self.name, theirs.resource)))
            }
            (false, true) => Some(("name", format!("{} is already named {}", own.resource, other.name))),
            (true, true) => (own.type_label.as_ref().zip(theirs.type_label.as_ref()))
                .filter(|(own, theirs)| own != theirs)
                .map(|(_, label)| {
                    ("typeLabel", format!("the types of {} already come from {label}", self.name))
                }),
            _ => None,
        }
    }
}

/// Every policy's definitions together. A flag that one of them sets holds everywhere.
pub fn definitions<'a>(by_rank: impl Iterator<Item = &'a Policy>) -> BTreeMap<Name, Gres> {
    let mut all = BTreeMap::<Name, Gres>::new();
    for Definition { name, gres, .. } in
        by_rank.flat_map(|policy| &policy.nodes).flat_map(|rules| &rules.gres)
    {
        let merged = all.entry(name.clone()).or_insert_with(|| gres.clone());
        merged.explicit |= gres.explicit;
        merged.no_consume |= gres.no_consume;
        merged.type_label = merged.type_label.take().or_else(|| gres.type_label.clone());
    }
    all
}

/// No node has a lower one.
pub fn lowest_weight<'a>(policies: impl Iterator<Item = &'a Policy>) -> i64 {
    policies.filter_map(|policy| policy.nodes.as_ref()?.weight).fold(DEFAULT_WEIGHT, i64::min)
}

/// What is kept of one resource for pods with GPUs, and by which policy.
#[derive(Clone, Debug, PartialEq)]
pub struct Headroom {
    pub resource: Name,
    pub amount: i64,
    pub policy: Name,
}

/// What all policies make of one node.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub weight: i64,
    pub headroom: Vec<Headroom>,
    /// What we are to advertise on it.
    pub counts: Amounts,
}

impl Default for Terms {
    fn default() -> Self {
        Self { weight: DEFAULT_WEIGHT, headroom: Vec::new(), counts: Amounts::default() }
    }
}

impl Terms {
    pub fn of<'a>(node: &Node, by_rank: impl DoubleEndedIterator<Item = &'a Policy>) -> Self {
        let (mut terms, gpus) = (Self::default(), node.installed_gpus());
        // The highest comes last, and overwrites.
        for (policy, rules) in by_rank
            .rev()
            .filter_map(|policy| Some((policy, policy.nodes.as_ref().filter(|_| policy.has_node(node))?)))
        {
            terms.weight = rules.weight.unwrap_or(terms.weight);
            for definition in &rules.gres {
                definition.count.iter().for_each(|&count| terms.counts.set(&definition.gres.resource, count));
            }
            let sizes = rules
                .per_gpu
                .iter()
                .map(|size| (size, gpus))
                .chain(rules.per_node.iter().map(|size| (size, gpus.min(1))));
            for ((resource, size), times) in sizes {
                let capacity = node.allocatable.get(resource);
                let each = match *size {
                    Size::Amount(amount) => amount,
                    Size::Percent(part) => (i128::from(capacity) * i128::from(part) / 100_000) as i64,
                };
                terms.keep(Headroom {
                    resource: resource.clone(),
                    amount: each.saturating_mul(times).min(capacity),
                    policy: policy.name.clone(),
                });
            }
        }
        terms
    }

    fn keep(&mut self, new: Headroom) {
        if new.amount > 0
            && !self.headroom.iter().any(|old| old.resource == new.resource && old.amount > new.amount)
        {
            self.headroom.retain(|old| old.resource != new.resource);
            self.headroom.push(new);
        }
    }

    /// Whether a scheduler that cannot see these would choose badly.
    pub fn steer(&self) -> bool {
        self.weight != DEFAULT_WEIGHT || !self.headroom.is_empty()
    }
}
