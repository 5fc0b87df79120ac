//! Which TRES exist, and which Kubernetes resources stand for them on a node.

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::amounts::{CPU, MEMORY, is_extended};
use super::labels::Matcher;
use super::node::{Node, gpu_count};
use super::{Amounts, gpu};
use crate::api::{TieredResource, keys};
use crate::grammar::tres::{self, Tres};
use crate::grammar::{At, Invalid, Name, Parsed, keyword, listed, quoted};

/// Names that mean something already.
const BUILT_IN: [&str; 7] = ["cpu", "memory", "mem", "gpu", "pods", "node", "billing"];

#[derive(Clone, Debug, PartialEq)]
pub struct Tier {
    pub name: Name,
    pub resource: Name,
    pub nodes: Matcher,
}

impl Tier {
    pub fn capacity(&self, node: &Node) -> i64 {
        let capacity = node.allocatable.get(&self.resource);
        if capacity > 0 && self.nodes.matches(&node.labels) { capacity } else { 0 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tiered {
    pub name: Name,
    /// Best first.
    pub tiers: Vec<Tier>,
}

impl Tiered {
    pub fn parse(object: &TieredResource) -> Result<Self, Invalid> {
        let name = gres_name(&object.name_any()).at("metadata.name")?;
        object
            .spec
            .pick
            .as_deref()
            .map(|pick| keyword(pick, &[("AtCreation", ())]))
            .transpose()
            .at("spec.pick")?;
        let mut tiers = Vec::<Tier>::new();
        for (index, tier) in object.spec.tiers.iter().enumerate() {
            let field = |name: &str| format!("spec.tiers[{index}].{name}");
            let tier = Tier {
                name: word(&tier.name).at(field("name"))?,
                resource: resource_name(&tier.resource).at(field("resource"))?,
                nodes: Matcher::parse(tier.node_selector.as_ref(), &field("nodeSelector"))?,
            };
            if tiers.iter().any(|earlier| earlier.name == tier.name) {
                return Err(Invalid::new(field("name"), format!("two tiers are named {}", tier.name)));
            }
            if tiers.iter().any(|earlier| earlier.resource == tier.resource && earlier.nodes == tier.nodes) {
                let cause =
                    "an earlier tier has the same resource on the same nodes; give each a nodeSelector";
                return Err(Invalid::new(field("resource"), cause));
            }
            tiers.push(tier);
        }
        Ok(Self { name, tiers })
    }

    /// The resource that a pod asks for.
    pub fn resource(&self) -> String {
        format!("{}{}", keys::PREFIX, self.name)
    }

    pub fn tier(&self, name: &str) -> Option<&Tier> {
        self.tiers.iter().find(|tier| tier.name == name)
    }
}

fn word(text: &str) -> Parsed<Name> {
    let word = text.trim().to_ascii_lowercase();
    let is_word = word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_word {
        Ok(word.into())
    } else {
        Err(format!("{} is not a name of letters, digits, - and _", quoted(text)))
    }
}

fn gres_name(text: &str) -> Parsed<Name> {
    let name = word(text)?;
    if BUILT_IN.contains(&name.as_str()) || Tres::new(&name, None).is_resource() {
        return Err(format!("{name} is the name of a built-in TRES"));
    }
    // `tier.NAME` must fit in the 63 characters of an annotation's name.
    if name.len() > 58 { Err("a name has at most 58 characters".into()) } else { Ok(name) }
}

fn resource_name(text: &str) -> Parsed<Name> {
    let is_part = |part: &str| word(part).is_ok() && part.trim() == part;
    match text.trim().split_once('/') {
        Some((domain, name)) if is_part(domain) && is_part(name) && !keys::is_ours(text.trim()) => {
            Ok(format!("{}/{name}", domain.to_ascii_lowercase()).into())
        }
        _ => Err(format!(
            "{} is not an extended resource outside gres.dev, such as example.com/tmp1",
            quoted(text)
        )),
    }
}

/// One way in which a node supplies a TRES.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offer {
    pub resource: Name,
    pub kind: Option<Name>,
}

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub tiered: BTreeMap<Name, Tiered>,
}

impl Catalog {
    /// Refuses a name that means nothing. Whether a node has it today is another matter.
    pub fn check(&self, tres: &Tres) -> Parsed<()> {
        match (self.tiered.get(&tres.name), &tres.kind) {
            _ if tres.is_gpu() || tres.is_resource() => Ok(()),
            (Some(tiered), Some(tier)) if tiered.tier(tier).is_none() => Err(format!(
                "{} has no tier {tier}; its tiers are {}",
                tiered.name,
                listed(tiered.tiers.iter().map(|tier| &tier.name))
            )),
            (Some(_), _) => Ok(()),
            (None, _) => {
                let known =
                    [CPU, MEMORY, "gpu", "gpu:TYPE"].into_iter().chain(self.tiered.keys().map(Name::as_str));
                Err(format!(
                    "unknown GRES {}; use one of {}, or a Kubernetes resource name",
                    quoted(&tres.name),
                    listed(known)
                ))
            }
        }
    }

    /// What this node has of a TRES, best first.
    pub fn offers(&self, tres: &Tres, node: &Node) -> Vec<Offer> {
        let offer =
            |resource: &Name, kind: Option<&Name>| Offer { resource: resource.clone(), kind: kind.cloned() };
        if tres.is_gpu() {
            let gpus = node.gpus.iter().filter(|gpu| gpu.answers_to(tres.kind.as_deref()));
            gpus.map(|gpu| offer(&gpu.resource, gpu.kind.as_ref())).collect()
        } else if let Some(tiered) = self.tiered.get(&tres.name) {
            let tiers =
                tiered.tiers.iter().filter(|tier| tres.kind.as_ref().is_none_or(|kind| *kind == tier.name));
            tiers
                .filter(|tier| tier.capacity(node) > 0)
                .map(|tier| offer(&tier.resource, Some(&tier.name)))
                .collect()
        } else {
            let named =
                node.allocatable.iter().filter(|(resource, _)| resource.eq_ignore_ascii_case(&tres.name));
            named
                .map(|(resource, _)| offer(resource, node.gpu(resource).and_then(|gpu| gpu.kind.as_ref())))
                .collect()
        }
    }

    /// Whether, on this node, some of these amounts are that TRES.
    pub fn supplies(&self, tres: &Tres, amounts: &Amounts, node: &Node) -> bool {
        self.offers(tres, node).iter().any(|offer| amounts.has(&offer.resource))
    }

    /// How much of a TRES, of whatever type, is in these amounts. A tier still to be picked counts.
    pub fn count(&self, name: &str, amounts: &Amounts) -> i64 {
        let is_named = |resource: &str| match self.tiered.get(name) {
            Some(tiered) => tiered.tiers.iter().any(|tier| tier.resource == resource),
            None if name == "gpu" => gpu::is_gpu(resource),
            None => resource.eq_ignore_ascii_case(name),
        };
        let counts = |resource: &str| match self.asked_as(resource) {
            Some(tiered) => tiered.tiers.iter().all(|tier| is_named(&tier.resource)),
            None => is_named(resource),
        };
        amounts
            .iter()
            .filter(|(resource, _)| counts(resource))
            .fold(0, |sum, (_, amount)| sum.saturating_add(amount))
    }

    /// The TieredResource that a pod means by `gres.dev/NAME`.
    pub fn asked_as(&self, resource: &str) -> Option<&Tiered> {
        self.tiered.get(resource.strip_prefix(keys::PREFIX)?.to_ascii_lowercase().as_str())
    }

    pub fn is_gres(&self, resource: &str) -> bool {
        gpu::is_gpu(resource)
            || keys::is_ours(resource)
            || self.tiered.values().any(|tiered| tiered.tiers.iter().any(|tier| tier.resource == resource))
    }

    /// These amounts on this node by TRES name. A typed amount is listed under its untyped name too.
    pub fn name_amounts(&self, amounts: &Amounts, node: &Node) -> BTreeMap<Tres, i64> {
        let mut named = BTreeMap::<Tres, i64>::new();
        let mut add = |name: &str, kind: Option<&str>, amount: i64| {
            let sum = named.entry(Tres::new(name, kind)).or_default();
            *sum = sum.saturating_add(amount);
        };
        add("gpu", None, gpu_count(amounts));
        for (resource, amount) in amounts.iter() {
            if let Some(kind) = node.gpu(resource).and_then(|gpu| gpu.kind.as_deref()) {
                add("gpu", Some(kind), amount);
            }
            let mut is_named = gpu::is_gpu(resource);
            for tiered in self.tiered.values() {
                if let Some(tier) =
                    tiered.tiers.iter().find(|tier| tier.resource == *resource && tier.capacity(node) > 0)
                {
                    add(&tiered.name, None, amount);
                    add(&tiered.name, Some(&tier.name), amount);
                    is_named = true;
                }
            }
            if !is_named && (is_extended(resource) || resource == CPU || resource == MEMORY) {
                add(resource, None, amount);
            }
        }
        named.retain(|_, amount| *amount > 0);
        named
    }
}

/// `cpu=4,mem=16Gi,gres/gpu=1,gres/gpu:a100=1`, as Slurm prints TRES.
pub fn show_tres<'a>(amounts: impl IntoIterator<Item = (&'a Tres, i64)>) -> String {
    let mut amounts: Vec<_> = amounts.into_iter().collect();
    amounts.sort_by_key(|&(tres, _)| (!tres.is_cpu_or_memory(), tres));
    let entry = |&(tres, amount): &(&Tres, i64)| {
        let amount = tres::show(&tres.name, amount);
        match tres.name.as_str() {
            CPU => format!("cpu={amount}"),
            MEMORY => format!("mem={amount}"),
            _ => format!("gres/{tres}={amount}"),
        }
    };
    amounts.iter().map(entry).collect::<Vec<_>>().join(",")
}
