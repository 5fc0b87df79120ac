//! The DRA drivers that serve GPUs, and what each calls its devices.
//!
//! A device is counted under the resource that the same vendor's device plugin would advertise for it. So the
//! rules need not know how a GPU is served.

use crate::api::dra::Device;
use crate::model::gpu::{self, Gpu, Source};
use crate::parse::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Driver {
    Nvidia,
    Amd,
    Intel,
}

/// What the attribute `type` says that a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceType {
    Whole,
    Slice,
    /// A whole card once more, to be passed through to a virtual machine.
    Passthrough,
}

const PCI_ADDRESS: &str = "resource.kubernetes.io/pciBusID";

impl Driver {
    pub const ALL: [Self; 3] = [Self::Nvidia, Self::Amd, Self::Intel];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|driver| driver.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Nvidia => "gpu.nvidia.com",
            Self::Amd => "gpu.amd.com",
            Self::Intel => "gpu.intel.com",
        }
    }

    /// The resource of a whole GPU. Intel has a second one, for cards of the kernel driver `xe`.
    pub fn whole_resource(self) -> &'static str {
        match self {
            Self::Nvidia => gpu::NVIDIA,
            Self::Amd => gpu::AMD,
            Self::Intel => gpu::INTEL_I915,
        }
    }

    /// Whether a resource is one of this vendor's.
    pub fn serves(self, resource: &str) -> bool {
        resource.split('/').next() == self.whole_resource().split('/').next()
    }

    pub fn device_type(self, value: &str) -> Option<DeviceType> {
        match (self, value) {
            (Self::Nvidia | Self::Intel, "gpu") | (Self::Amd, "amdgpu") => Some(DeviceType::Whole),
            (Self::Nvidia, "mig") | (Self::Amd, "amdgpu-partition") | (Self::Intel, "vf") => {
                Some(DeviceType::Slice)
            }
            (Self::Nvidia | Self::Amd, "vfio") => Some(DeviceType::Passthrough),
            _ => None,
        }
    }

    /// The resource of a slice with this profile, if it is one that we know as a GPU.
    pub fn slice_resource(self, profile: &str) -> Option<Name> {
        let resource = match self {
            // A resource name cannot have the plus sign of a profile such as `1g.10gb+me`.
            Self::Nvidia => format!("{}{}", gpu::NVIDIA_MIG, profile.replace('+', ".")),
            Self::Amd => format!("amd.com/{}", profile.to_ascii_lowercase()),
            Self::Intel => gpu::INTEL_VF.into(),
        };
        if gpu::is_gpu(&resource) { Some(resource.into()) } else { None }
    }

    /// An attribute's name may leave out its domain, if that is the driver's name.
    fn attribute<'a>(self, device: &'a Device, name: &str) -> Option<&'a Name> {
        let qualified = || device.attributes.get(format!("{}/{name}", self.name()).as_str());
        device.attributes.get(name).or_else(qualified)?.string.as_ref()
    }

    /// What a device is, or `None` if it is of a kind that we do not know.
    pub fn describe(self, device: &Device) -> Option<Described> {
        let device_type = match self.attribute(device, "type") {
            Some(value) => self.device_type(value)?,
            // Intel's driver had no such attribute before its version 0.11.
            None if self == Self::Intel => DeviceType::Whole,
            None => return None,
        };
        let address = self.attribute(device, PCI_ADDRESS);
        let counter_set = device.consumes_counters.first().map(|used| &used.counter_set);
        if device_type == DeviceType::Slice && counter_set.is_none() {
            let parent = ["parentUUID", "parentPciAddr"].iter().find_map(|name| self.attribute(device, name));
            let card = parent.or(address).cloned();
            return Some(Described { gpu: self.slice(device)?, id: device.name.clone(), card, device_type });
        }
        // Devices that draw on one counter set, or have one PCI address, are ways to use the same card.
        let card = counter_set.or(address).cloned();
        let id = card.clone().unwrap_or_else(|| device.name.clone());
        let mut gpu = self.whole(device);
        if device_type == DeviceType::Passthrough {
            // Its product name comes from the PCI database, and differs from the card's.
            gpu.kind = None;
        }
        Some(Described { gpu, id, card, device_type })
    }

    fn whole(self, device: &Device) -> Gpu {
        let is_xe = self.attribute(device, "driver").is_some_and(|kernel| kernel.starts_with("xe"));
        let resource = if self == Self::Intel && is_xe { gpu::INTEL_XE } else { self.whole_resource() };
        let kind = self.product(device);
        Gpu { resource: resource.into(), kind, alias: None, is_slice: false, source: Source::Dra }
    }

    /// The product's name. Hyphens take the place of spaces, as in the label that NVIDIA's device plugin goes with.
    fn product(self, device: &Device) -> Option<Name> {
        let attributes: &[&str] = if self == Self::Intel { &["family", "model"] } else { &["productName"] };
        let parts = attributes.iter().filter_map(|name| self.attribute(device, name));
        let mut words: Vec<_> =
            parts.flat_map(|part| part.split_whitespace()).filter(|word| *word != "Unknown").collect();
        // Intel's family may end with the word that its model starts with: `Data Center Max` and `Max 1550`.
        words.dedup();
        let product = words.join("-").replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "");
        if product.is_empty() { None } else { Some(product.into()) }
    }

    fn slice(self, device: &Device) -> Option<Gpu> {
        let profile = match self {
            Self::Nvidia => self.attribute(device, "profile")?,
            Self::Amd => self.attribute(device, "partitionProfile")?,
            Self::Intel => "",
        };
        let slice = Gpu::slice_named(&self.slice_resource(profile)?)?;
        Some(Gpu { source: Source::Dra, ..slice })
    }
}

/// One device of a ResourceSlice.
pub struct Described {
    pub gpu: Gpu,
    /// Devices of one pool that have the same ID count as one GPU.
    pub id: Name,
    /// Identifies the physical card, if the driver says which it is.
    pub card: Option<Name>,
    pub device_type: DeviceType,
}
