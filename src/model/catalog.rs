//! Which TRES exist, and which Kubernetes resources stand for them on a node.

use std::collections::BTreeMap;

use super::gpu::matching::type_matches;
use super::gpu::{self, gpu_count};
use super::gres::Gres;
use super::node::Node;
use super::resource_list::{CPU, MEMORY, ResourceList, is_extended};
use super::tiered::Tiered;
use crate::api::keys;
use crate::parse::tres::Tres;
use crate::parse::{Name, Parsed, as_object_name, is_same_name, listed, quoted};

/// One way in which a node supplies a TRES: a Kubernetes resource, and the type or tier that it has there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offer {
    pub resource: Name,
    pub kind: Option<Name>,
}

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub tiered: BTreeMap<Name, Tiered>,
    /// The GRES that policies define, by name. `gpu` is built in, so it is here only if a policy gives it
    /// flags.
    pub gres: BTreeMap<Name, Gres>,
}

impl Catalog {
    pub fn tiered_named(&self, name: &str) -> Option<&Tiered> {
        self.tiered.get(self.defined_as(name))
    }

    fn gres_named(&self, name: &str) -> Option<&Gres> {
        self.gres.get(self.defined_as(name))
    }

    /// A GRES's name as its definition spells it. Users may write `_` for `-`, or the other way round. An
    /// unknown name is returned unchanged.
    pub fn defined_as<'a>(&'a self, name: &'a str) -> &'a str {
        if !name.contains(['_', '-']) || self.tiered.contains_key(name) || self.gres.contains_key(name) {
            return name;
        }
        let mut defined = self.tiered.keys().chain(self.gres.keys());
        defined.find(|defined| is_same_name(defined, name)).map_or(name, Name::as_str)
    }

    /// Like [`Self::defined_as`], but also corrects the spelling of the tier.
    pub fn spelled(&self, tres: &Tres) -> Tres {
        let tier = tres.kind.as_ref().and_then(|kind| self.tiered_named(&tres.name)?.tier(kind));
        let kind = match tier {
            Some(tier) => Some(tier.name.clone()),
            None => tres.kind.clone(),
        };
        Tres { name: self.defined_as(&tres.name).into(), kind }
    }

    /// Refuses a TRES that is neither built in nor defined. It does not check whether any node has the TRES.
    pub fn check(&self, tres: &Tres) -> Parsed<()> {
        if tres.is_gpu() || tres.is_resource() {
            return Ok(());
        }
        if let Some(tiered) = self.tiered_named(&tres.name) {
            if let Some(tier) = &tres.kind
                && tiered.tier(tier).is_none()
            {
                let tiers = listed(tiered.tiers.iter().map(|tier| &tier.name));
                return Err(format!("{} has no tier {tier}; its tiers are {tiers}", tiered.name));
            }
            return Ok(());
        }
        let Some(gres) = self.gres_named(&tres.name) else {
            let known = self.known_names();
            return Err(format!(
                "unknown GRES {}; use one of {known}, or a Kubernetes resource name",
                quoted(&tres.name)
            ));
        };
        if tres.kind.is_some() && gres.type_label.is_none() {
            return Err(format!("{} has no types, as it has no typeLabel", tres.name));
        }
        Ok(())
    }

    /// The built-in and the defined TRES names, listed for a message.
    fn known_names(&self) -> String {
        let defined = self.gres.keys().chain(self.tiered.keys()).map(Name::as_str);
        let built_in = [CPU, MEMORY, "gpu", "gpu:TYPE"];
        listed(built_in.into_iter().chain(defined.filter(|name| *name != "gpu")))
    }

    /// Like [`Self::check`], but also refuses a `NoConsume` GRES. Pods never use such a GRES up, so it cannot
    /// be reserved, limited or billed.
    pub fn check_consumable(&self, tres: &Tres) -> Parsed<()> {
        self.check(tres)?;
        if self.gres_named(&tres.name).is_some_and(|gres| gres.no_consume) {
            return Err(format!(
                "{} is never used up (NoConsume), so it cannot be reserved, limited or billed",
                tres.name
            ));
        }
        Ok(())
    }

    /// The ways in which this node supplies a TRES, best first.
    pub fn offers(&self, tres: &Tres, node: &Node) -> Vec<Offer> {
        if tres.is_gpu() {
            gpu_offers(tres.kind.as_deref(), node)
        } else if let Some(tiered) = self.tiered_named(&tres.name) {
            tier_offers(tiered, self.spelled(tres).kind.as_deref(), node)
        } else if let Some(gres) = self.gres_named(&tres.name) {
            gres_offers(gres, tres.kind.as_deref(), node)
        } else {
            resource_offers(&tres.name, node)
        }
    }

    /// Whether the node meets one of the `needs` of a pod that requests `amounts`.
    ///
    /// For a need above 0, as of a `NoConsume` GRES, the node must have at least that much. A need of 0, such
    /// as `gpu:a100`, is met if a resource that the pod requests is that TRES on this node.
    pub fn supplies(&self, (tres, least): &(Tres, i64), amounts: &ResourceList, node: &Node) -> bool {
        let suits = |resource: &str| {
            if *least > 0 { node.installed.get(resource) >= *least } else { amounts.has(resource) }
        };
        self.offers(tres, node).iter().any(|offer| suits(&offer.resource))
    }

    /// How much of a TRES, of whatever type, is in these amounts. A request for a TieredResource whose tier
    /// is not picked yet counts too, if each of its tiers would.
    pub fn count(&self, name: &str, amounts: &ResourceList) -> i64 {
        let counted = amounts.iter().filter(|(resource, _)| self.counts_as(name, resource));
        counted.fold(0, |sum, (_, amount)| sum.saturating_add(amount))
    }

    /// Whether a resource counts as the TRES with this name.
    pub fn counts_as(&self, name: &str, resource: &str) -> bool {
        match self.asked_as(resource) {
            Some(tiered) => tiered.tiers.iter().all(|tier| self.stands_for(name, &tier.resource)),
            None => self.stands_for(name, resource),
        }
    }

    /// Whether a TRES name stands for this resource of a node.
    fn stands_for(&self, name: &str, resource: &str) -> bool {
        if name == "gpu" {
            gpu::is_gpu(resource)
        } else if let Some(tiered) = self.tiered_named(name) {
            tiered.has_resource(resource)
        } else if let Some(gres) = self.gres_named(name) {
            gres.resource == resource
        } else {
            resource.eq_ignore_ascii_case(name)
        }
    }

    /// How much of a TRES these amounts come to on this node. The node decides their type or tier.
    pub fn count_on(&self, tres: &Tres, amounts: &ResourceList, node: &Node) -> i64 {
        if tres.kind.is_none() && self.tiered_named(&tres.name).is_none() {
            return self.count(&tres.name, amounts);
        }
        self.offers(tres, node).iter().fold(0, |sum, offer| sum.saturating_add(amounts.get(&offer.resource)))
    }

    /// The TieredResource that a pod means by `gres.dev/NAME`.
    pub fn asked_as(&self, resource: &str) -> Option<&Tiered> {
        self.tiered.get(as_object_name(resource.strip_prefix(keys::PREFIX)?).as_str())
    }

    /// The GRES that policies define for this resource, with its name.
    pub fn gres_of(&self, resource: &str) -> Option<(&Name, &Gres)> {
        self.gres
            .iter()
            .find(|(name, gres)| gres.resource == resource || (*name == "gpu" && gpu::is_gpu(resource)))
    }

    pub fn is_tier(&self, resource: &str) -> bool {
        self.tiered.values().any(|tiered| tiered.has_resource(resource))
    }

    pub fn is_gres(&self, resource: &str) -> bool {
        gpu::is_gpu(resource)
            || keys::is_ours(resource)
            || self.gres_of(resource).is_some()
            || self.is_tier(resource)
    }

    pub fn asks_for_gres(&self, amounts: &ResourceList) -> bool {
        amounts.extended().any(|(resource, _)| self.is_gres(resource))
    }

    /// Translates amounts of Kubernetes resources on this node into amounts by TRES name. A typed amount is
    /// listed under its untyped name too, so one A100 also gives `gpu=1`.
    pub fn name_amounts(&self, amounts: &ResourceList, node: &Node) -> BTreeMap<Tres, i64> {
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
            let defined = self.gres_of(resource).filter(|(name, _)| *name != "gpu");
            if defined.is_some_and(|(_, gres)| gres.no_consume) {
                continue;
            }
            let mut has_tres_name = gpu::is_gpu(resource);
            for tiered in self.tiered.values() {
                let Some(tier) = tiered.tier_on(resource, node) else { continue };
                add(&tiered.name, None, amount);
                add(&tiered.name, Some(&tier.name), amount);
                has_tres_name = true;
            }
            if let Some((name, gres)) = defined {
                add(name, None, amount);
                if let Some(kind) = gres.kind(node) {
                    add(name, Some(&kind), amount);
                }
                has_tres_name = true;
            }
            if !has_tres_name && (is_extended(resource) || resource == CPU || resource == MEMORY) {
                add(resource, None, amount);
            }
        }
        named.retain(|_, amount| *amount > 0);
        named
    }
}

fn gpu_offers(asked_type: Option<&str>, node: &Node) -> Vec<Offer> {
    let gpus = node.gpus.iter().filter(|gpu| gpu.answers_to(asked_type));
    gpus.map(|gpu| Offer { resource: gpu.resource.clone(), kind: gpu.kind.clone() }).collect()
}

fn tier_offers(tiered: &Tiered, asked_tier: Option<&str>, node: &Node) -> Vec<Offer> {
    let mut offers = Vec::new();
    for tier in &tiered.tiers {
        let is_asked = asked_tier.is_none_or(|asked| tier.name == asked);
        if is_asked && tiered.tier_on(&tier.resource, node).is_some_and(|best| best.name == tier.name) {
            offers.push(Offer { resource: tier.resource.clone(), kind: Some(tier.name.clone()) });
        }
    }
    offers
}

fn gres_offers(gres: &Gres, asked_type: Option<&str>, node: &Node) -> Vec<Offer> {
    let kind = gres.kind(node);
    let is_of_type =
        asked_type.is_none_or(|asked| kind.as_ref().is_some_and(|kind| type_matches(asked, kind)));
    if is_of_type && node.installed.has(&gres.resource) {
        vec![Offer { resource: gres.resource.clone(), kind }]
    } else {
        Vec::new()
    }
}

/// The offers for a TRES that is the name of a Kubernetes resource, in any letter case.
fn resource_offers(name: &str, node: &Node) -> Vec<Offer> {
    let mut offers = Vec::new();
    for (resource, _) in node.installed.iter() {
        if resource.eq_ignore_ascii_case(name) {
            let kind = node.gpu(resource).and_then(|gpu| gpu.kind.clone());
            offers.push(Offer { resource: resource.clone(), kind });
        }
    }
    offers
}
