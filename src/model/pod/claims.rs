//! A pod's ResourceClaims, and the GPUs that it has or will get through them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::api::objects::PodObject;
use crate::model::dra;
use crate::model::dra::claim::Count;
use crate::model::dra::selection::Selection;
use crate::model::resource_list::ResourceList;
use crate::parse::Name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodClaims {
    pub references: Vec<Reference>,
    /// The claim that a scheduler made for the pod's extended resources.
    pub extended: Option<ExtendedClaim>,
    /// The pod belongs to its node, as a DaemonSet's pod does, and is governed only if its claims are for GPUs.
    pub is_governed_by_gpus: bool,
    /// The pod is not real. It only stands on a node for a claim that has GPUs there and no pod.
    pub is_stand_in: bool,
    /// What the binding webhook wrote in `gres.dev/claimed`.
    pub recorded: Option<Claimed>,
    /// What the pod's amounts include now.
    pub claimed: Claimed,
    pub basis: Basis,
    /// What the claims ask for. This is dropped once they are allocated and the pod has a node.
    pub estimate: Estimate,
    /// Why the pod's GPUs cannot be counted, if that is so.
    pub why_uncountable: Option<Name>,
}

/// One entry of the pod's `spec.resourceClaims`. The claim and the template are given by [`dra::key`].
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub name: Name,
    /// `None` until the claim has been made from the template.
    pub claim: Option<Name>,
    pub template: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ExtendedClaim {
    pub claim: Name,
    pub resources: Vec<Name>,
}

/// Where [`PodClaims::claimed`] comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Basis {
    /// What the claims ask for, with no node in mind. A request with alternatives counts as its largest.
    #[default]
    Requests,
    /// What a scheduler would probably allocate on one node.
    Node,
    Allocation,
}

/// How DRA changes a pod's amounts. In JSON, this is the annotation `gres.dev/claimed`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claimed {
    /// These are added to the pod's requests.
    pub gpus: ResourceList,
    /// These are taken out of the pod's requests, because a claim serves them.
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub replaces: ResourceList,
    /// The IDs of the `gpus`, as far as they are known, by resource. Pods that share a GPU list the same ID.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub devices: BTreeMap<Name, Vec<Name>>,
}

impl Claimed {
    /// Adds a GPU, unless the pod has it already.
    pub fn add_device(&mut self, resource: &Name, id: &Name) {
        let ids = self.devices.entry(resource.clone()).or_default();
        if !ids.contains(id) {
            ids.push(id.clone());
            self.gpus.add_one(resource, 1);
        }
    }

    pub fn add(&mut self, other: &Self) {
        let mut unidentified = other.gpus.clone();
        for (resource, ids) in &other.devices {
            unidentified.add_one(resource, -(ids.len() as i64));
            for id in ids {
                self.add_device(resource, id);
            }
        }
        self.gpus.add(&unidentified);
    }
}

/// The GPUs that are allocated to some claims.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allocation {
    /// The node that the GPUs are on, if any of them is known.
    pub node: Option<Name>,
    pub claimed: Claimed,
    /// A message about a device that we cannot identify. That device is counted as a whole GPU.
    pub why_uncountable: Option<Name>,
}

/// What a pod's claims ask for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Estimate {
    pub claims: Vec<EstimatedClaim>,
    /// The fewest GPUs that the claims could give.
    pub least: ResourceList,
    /// A request names no driver, so it may or may not be given GPUs.
    pub has_unknown_driver: bool,
}

impl Estimate {
    pub fn asks(&self) -> impl Iterator<Item = &Ask> {
        self.claims.iter().flat_map(|claim| &claim.requests).flatten()
    }

    pub fn asks_for_all(&self) -> bool {
        self.asks().any(|ask| ask.count == Count::All && !ask.selection.drivers.is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EstimatedClaim {
    /// The alternatives of each request, in order of preference.
    pub requests: Vec<Vec<Ask>>,
    pub allocated: Option<AllocatedClaim>,
}

/// A claim that is allocated although this pod has no node yet, as when another pod shares it.
#[derive(Clone, Debug, PartialEq)]
pub struct AllocatedClaim {
    pub node: Name,
    pub claimed: Claimed,
    /// Something else uses the claim, so it will stay on that node.
    pub is_in_use: bool,
}

/// One alternative of a request, with its class's selectors added to its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Ask {
    pub selection: Selection,
    pub count: Count,
}

impl PodClaims {
    /// Reads which claims the pod refers to. Returns `None` for a pod that shows no sign of DRA. `recorded` is the
    /// annotation `gres.dev/claimed`, if it can be trusted.
    pub(super) fn parse(object: &PodObject, recorded: Option<&str>) -> Option<Self> {
        let references = references_of(object);
        let extended = extended_claim_of(object);
        let recorded = recorded.and_then(|text| serde_json::from_str(text).ok());
        if references.is_empty() && extended.is_none() && recorded.is_none() {
            return None;
        }
        Some(Self { references, extended, recorded, ..Self::default() })
    }

    /// The keys of the claims that the pod has.
    pub fn claim_keys(&self) -> impl Iterator<Item = &Name> {
        let named = self.references.iter().filter_map(|reference| reference.claim.as_ref());
        named.chain(self.extended.iter().map(|extended| &extended.claim))
    }

    /// Whether the claims may give more GPUs than [`Estimate::least`], by an amount that nothing yet tells.
    pub fn is_open_ended(&self) -> bool {
        self.basis != Basis::Allocation
            && (self.why_uncountable.is_some()
                || self.estimate.has_unknown_driver
                || self.estimate.asks_for_all())
    }
}

/// The key of a claim or a template in the pod's namespace.
fn key_of(object: &PodObject, name: &str) -> Name {
    dra::key(object.metadata.namespace.as_deref().unwrap_or_default(), name)
}

/// The entries of `spec.resourceClaims` that the pod needs. A claim that several entries name is listed once.
fn references_of(object: &PodObject) -> Vec<Reference> {
    let mut references = Vec::<Reference>::new();
    for entry in &object.spec.resource_claims {
        let status = object.status.resource_claim_statuses.iter().find(|status| status.name == entry.name);
        let generated_name = status.and_then(|status| status.resource_claim_name.as_ref());
        let claim = entry.resource_claim_name.as_ref().or(generated_name).map(|name| key_of(object, name));
        let template = entry.resource_claim_template_name.as_ref().map(|name| key_of(object, name));
        // A status with no name says that the pod needs no claim for this entry.
        let is_needed = claim.is_some() || (template.is_some() && status.is_none());
        let is_repeated = claim.is_some() && references.iter().any(|earlier| earlier.claim == claim);
        if is_needed && !is_repeated {
            references.push(Reference { name: entry.name.clone(), claim, template });
        }
    }
    references.shrink_to_fit();
    references
}

fn extended_claim_of(object: &PodObject) -> Option<ExtendedClaim> {
    let status = object.status.extended_resource_claim_status.as_ref()?;
    let resources = status.request_mappings.iter().map(|mapping| mapping.resource_name.clone()).collect();
    Some(ExtendedClaim { claim: key_of(object, &status.resource_claim_name), resources })
}
