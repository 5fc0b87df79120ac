//! What counts as a GPU, and of which type.

pub(crate) mod labels;
pub(crate) mod matching;

use self::labels::{GpuLabels, SHARED};
use self::matching::{is_same_type, type_matches};
use super::labels::Labels;
use super::resource_list::ResourceList;
use crate::api::keys;
use crate::parse::Name;

pub const NVIDIA: &str = "nvidia.com/gpu";
pub const AMD: &str = "amd.com/gpu";
pub const INTEL_I915: &str = "gpu.intel.com/i915";
pub const INTEL_XE: &str = "gpu.intel.com/xe";
pub const NVIDIA_MIG: &str = "nvidia.com/mig-";
/// Our own name for the virtual functions that Intel's DRA driver lists.
pub const INTEL_VF: &str = "gpu.intel.com/vf";

/// Two types that are no product's: any whole card, and any slice of one.
pub const ANY_WHOLE: &str = "whole";
pub const ANY_SLICE: &str = "slice";

/// The resources of device plugins for a whole card. AMD's plugin may name a card after its one partition.
const WHOLE: [&str; 5] = [NVIDIA, AMD, "amd.com/spx_nps1", INTEL_I915, INTEL_XE];

/// The resources that are slices of one type, each with that type.
const SLICES: [(&str, &str); 2] = [("nvidia.com/gpu.shared", SHARED), (INTEL_VF, "vf")];

/// The prefixes of the resources that name a slice's profile. Each comes with the part to remove to get the
/// slice's type: `nvidia.com/mig-1g.5gb` has the type `1g.5gb`, and `amd.com/cpx_nps4` has the type `cpx_nps4`.
const SLICE_PREFIXES: [(&str, &str); 5] = [
    (NVIDIA_MIG, NVIDIA_MIG),
    ("amd.com/dpx_", "amd.com/"),
    ("amd.com/tpx_", "amd.com/"),
    ("amd.com/qpx_", "amd.com/"),
    ("amd.com/cpx_", "amd.com/"),
];

/// The type of the slices that a resource stands for, if its name says that it does.
fn slice_type(resource: &str) -> Option<&str> {
    if let Some((_, kind)) = SLICES.iter().find(|(name, _)| *name == resource) {
        return Some(kind);
    }
    let (_, before_type) = SLICE_PREFIXES.iter().find(|(prefix, _)| resource.starts_with(prefix))?;
    resource.strip_prefix(before_type)
}

/// Whether a resource is a GPU or a slice of one.
pub fn is_gpu(resource: &str) -> bool {
    WHOLE.contains(&resource) || slice_type(resource).is_some()
}

/// [`is_gpu`] as a regular expression. The chart's `_gpus.tpl` is generated from it.
pub fn resource_pattern() -> String {
    let exact = WHOLE.into_iter().chain(SLICES.map(|(name, _)| name)).map(|name| format!("{name}$"));
    let alternatives: Vec<_> = exact.chain(SLICE_PREFIXES.map(|(start, _)| start.to_owned())).collect();
    format!("^({})", alternatives.join("|")).replace('.', "[.]")
}

/// How many GPUs are in these amounts. A slice of a GPU counts as one too.
pub fn gpu_count(amounts: &ResourceList) -> i64 {
    amounts
        .iter()
        .filter(|(resource, _)| is_gpu(resource))
        .fold(0, |sum, (_, count)| sum.saturating_add(count))
}

/// How many physical cards a node has. If some are cut into slices, its labels may give the number. If they do
/// not, we count the whole cards, and assume at least one.
pub fn cards(gpus: &[Gpu], installed: &ResourceList, labels: &Labels) -> i64 {
    let whole = gpus.iter().filter(|gpu| !gpu.is_slice).map(|gpu| installed.get(&gpu.resource));
    let mut cards = whole.fold(0, i64::saturating_add);
    for slice in gpus.iter().filter(|gpu| gpu.is_slice) {
        let resource = &slice.resource;
        let by_labels = GpuLabels { resource, labels }.cards(installed.get(resource));
        cards = cards.max(by_labels.unwrap_or(1)).max(1);
    }
    cards
}

/// What gives a GPU to pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    DevicePlugin,
    Dra,
    Both,
}

impl Source {
    pub fn has_dra(self) -> bool {
        self != Self::DevicePlugin
    }
}

/// One kind of GPU that a node has.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gpu {
    pub resource: Name,
    /// Its type. For a whole device that is the product, and for a slice it is the MIG profile or `shared`.
    pub kind: Option<Name>,
    /// The cloud's name for the product, if that differs from `kind`. A request may use either name.
    pub alias: Option<Name>,
    pub is_slice: bool,
    pub source: Source,
}

impl Gpu {
    /// Its type, or its resource if no label gives one.
    pub fn label(&self) -> &str {
        self.kind.as_ref().unwrap_or(&self.resource)
    }

    fn slice(resource: &Name, kind: &str) -> Self {
        Self {
            resource: resource.clone(),
            kind: Some(kind.into()),
            alias: None,
            is_slice: true,
            source: Source::DevicePlugin,
        }
    }

    /// The slice that a resource stands for, if its name says that it is one.
    pub fn slice_named(resource: &Name) -> Option<Self> {
        Some(Self::slice(resource, slice_type(resource)?))
    }

    /// The GPU that a device plugin advertises as so many of this resource, on a node with these labels.
    pub fn describe(resource: &Name, advertised: i64, labels: &Labels) -> Option<Self> {
        if !WHOLE.contains(&resource.as_str()) {
            return Self::slice_named(resource);
        }
        let labels = GpuLabels { resource, labels };
        if let Some(kind) = labels.slice_type(advertised) {
            return Some(Self::slice(resource, kind));
        }
        let kind = labels.product().map(Name::from);
        let alias = labels.name_in_pool().map(Name::from).filter(|alias| Some(alias) != kind.as_ref());
        Some(Self { resource: resource.clone(), kind, alias, is_slice: false, source: Source::DevicePlugin })
    }

    /// Whether a node label is in the domain of this GPU's vendor, or is one by which a cloud describes GPUs.
    pub fn is_described_by(&self, key: &str) -> bool {
        key.split('/').next() == self.resource.split('/').next() || labels::describes_gpus(key)
    }

    /// Whether a request for this type, or for no type, matches this GPU. A slice matches only a request that
    /// names its exact type, or [`ANY_SLICE`].
    pub fn answers_to(&self, asked: Option<&str>) -> bool {
        match (asked, &self.kind) {
            (None | Some(ANY_WHOLE), _) => !self.is_slice,
            (Some(ANY_SLICE), _) => self.is_slice,
            (Some(asked), Some(kind)) if self.is_slice => is_same_type(asked, kind),
            (Some(asked), Some(kind)) => {
                type_matches(asked, kind)
                    || self.alias.as_ref().is_some_and(|alias| type_matches(asked, alias))
            }
            (Some(_), None) => false,
        }
    }
}

/// The type that an administrator has given a node's whole GPUs.
pub fn type_override(labels: &Labels) -> Option<&str> {
    labels.get(keys::GPU_TYPE).filter(|kind| !kind.is_empty())
}
