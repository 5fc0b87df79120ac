//! GPUs that are served through Dynamic Resource Allocation (DRA).
//!
//! A [`driver`] publishes a node's devices in ResourceSlices, which [`pools`] adds up. A pod gets devices
//! through a [`claim`], whose requests each name a DeviceClass. [`selection`] reads which devices a request means.
//! All of it is folded into the amounts of nodes and pods, under the names that device plugins use.

pub(crate) mod claim;
mod driver;
pub(crate) mod pools;
pub(crate) mod selection;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use self::claim::{Claim, Requests};
use self::pools::Pools;
use self::selection::Selection;
use super::gpu::Gpu;
use crate::api::dra::ClassObject;
use crate::api::objects::second;
use crate::parse::Name;
use crate::parse::time::Time;

/// Followed by the name of a DeviceClass, this is an extended resource that stands for the class.
pub const IMPLICIT_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// The key of a claim or a template.
pub fn key(namespace: &str, name: &str) -> Name {
    smol_str::format_smolstr!("{namespace}/{name}")
}

#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub selection: Selection,
    /// The API server drops this field unless the feature gate `DRAExtendedResource` is on.
    extended_resource: Option<Name>,
    created: Time,
}

impl Class {
    pub fn parse(object: &ClassObject) -> Self {
        Self {
            selection: Selection::read(&object.spec.selectors),
            extended_resource: object.spec.extended_resource_name.clone(),
            created: second(&object.metadata.creation_timestamp).unwrap_or_default(),
        }
    }
}

/// All that we know of DRA's objects. The large parts are shared with snapshots of the cluster, and copied only when
/// they change.
#[derive(Clone, Debug, Default)]
pub struct Dra {
    /// Whether the API server has `resource.k8s.io/v1`. If not, pods' claims are ignored.
    pub is_served: bool,
    pub pools: Arc<Pools>,
    pub claims: Arc<HashMap<Name, Arc<Claim>>>,
    pub templates: Arc<HashMap<Name, Requests>>,
    classes: BTreeMap<Name, Class>,
    /// The class that each `extendedResourceName` stands for.
    mapped: BTreeMap<Name, Name>,
}

impl Dra {
    pub fn classes(&self) -> &BTreeMap<Name, Class> {
        &self.classes
    }

    pub fn set_class(&mut self, name: &Name, class: Option<Class>) {
        match class {
            Some(class) => self.classes.insert(name.clone(), class),
            None => self.classes.remove(name),
        };
        // Of several classes that map one name, Kubernetes takes the newest, and then the first by name.
        // So that class is sorted last, and overwrites the others.
        let mut classes: Vec<_> = self.classes.iter().rev().collect();
        classes.sort_by_key(|(_, class)| class.created);
        self.mapped.clear();
        for (name, class) in classes {
            if let Some(resource) = &class.extended_resource {
                self.mapped.insert(resource.clone(), name.clone());
            }
        }
    }

    /// The class that a scheduler allocates from when a pod requests this extended resource.
    pub fn class_for(&self, resource: &str) -> Option<&Class> {
        let name =
            resource.strip_prefix(IMPLICIT_PREFIX).or_else(|| self.mapped.get(resource).map(Name::as_str));
        self.classes.get(name?)
    }

    /// The extended resource that a pod can request to get this GPU through DRA. The GPU's own resource is
    /// preferred to any other name.
    pub fn mapping_for(&self, gpu: &Gpu) -> Option<&Name> {
        let selects = |resource: &&Name| {
            self.class_for(resource)
                .is_some_and(|Class { selection, .. }| selection.admits(gpu) && selection.has_product(gpu))
        };
        self.mapped.keys().filter(selects).min_by_key(|resource| **resource != gpu.resource)
    }

    /// Each `extendedResourceName` of a class of GPUs.
    pub fn gpu_resources(&self) -> impl Iterator<Item = &Name> {
        let names = self.mapped.keys();
        names.filter(|resource| {
            self.class_for(resource).is_some_and(|class| !class.selection.drivers.is_empty())
        })
    }
}
