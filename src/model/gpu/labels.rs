//! What the labels of vendors, clouds and autoscalers say about a node's GPUs.

use self::Meaning::{Cards, Family, Product, Profile, Replicas, Sharing};
use crate::api::keys;
use crate::model::labels::Labels;

/// The type of a slice that is a turn on a card, or some part of it with no profile.
pub const SHARED: &str = "shared";

/// The EC2 instance families that have a fraction of a card, and advertise it as one GPU.
const FRACTIONAL_FAMILIES: [&str; 2] = ["g6f", "gr6f"];

#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Product,
    /// How many cards the node has.
    Cards,
    /// How many times each card is advertised.
    Replicas,
    /// How the cards are shared, or `none`.
    Sharing,
    /// The profile of the slices that every card is cut into.
    Profile,
    /// The EC2 instance family.
    Family,
}

/// Who writes a label.
#[derive(Clone, Copy, PartialEq)]
enum Writer {
    /// The label is part of the node pool, so an autoscaler knows it before the node exists.
    Pool,
    /// A vendor's labeller, once the node runs. The label is about the resources that start with this.
    Vendor(&'static str),
}

const NVIDIA: Writer = Writer::Vendor("nvidia.com/");
const AMD: Writer = Writer::Vendor("amd.com/");
const INTEL: Writer = Writer::Vendor("gpu.intel.com/");
const POOL: Writer = Writer::Pool;

struct KnownLabel {
    key: &'static str,
    meaning: Meaning,
    writer: Writer,
}

const fn label(key: &'static str, meaning: Meaning, writer: Writer) -> KnownLabel {
    KnownLabel { key, meaning, writer }
}

/// Of a node's labels with the same meaning, the first here counts. A vendor's name for a product says more
/// than a cloud's. A cloud's count is the safer one, as NVIDIA's may count slices.
const LABELS: [KnownLabel; 25] = [
    label(keys::GPU_TYPE, Product, POOL),
    label("nvidia.com/gpu.product", Product, NVIDIA),
    label("amd.com/gpu.product-name", Product, AMD),
    label("beta.amd.com/gpu.product-name", Product, AMD),
    label("gpu.intel.com/product", Product, INTEL),
    label("cloud.google.com/gke-accelerator", Product, POOL),
    label("karpenter.k8s.aws/instance-gpu-name", Product, POOL),
    label("eks.amazonaws.com/instance-gpu-name", Product, POOL),
    label("karpenter.azure.com/sku-gpu-name", Product, POOL),
    label("k8s.amazonaws.com/accelerator", Product, POOL),
    label(keys::GPU_CARDS, Cards, POOL),
    label("cloud.google.com/gke-accelerator-count", Cards, POOL),
    label("karpenter.k8s.aws/instance-gpu-count", Cards, POOL),
    label("eks.amazonaws.com/instance-gpu-count", Cards, POOL),
    label("karpenter.azure.com/sku-gpu-count", Cards, POOL),
    label("nvidia.com/gpu.count", Cards, NVIDIA),
    label("gpu.intel.com/device.count", Cards, INTEL),
    label("cloud.google.com/gke-max-shared-clients-per-gpu", Replicas, POOL),
    label("nvidia.com/gpu.replicas", Replicas, NVIDIA),
    label("cloud.google.com/gke-gpu-sharing-strategy", Sharing, POOL),
    label("nvidia.com/gpu.sharing-strategy", Sharing, NVIDIA),
    label("cloud.google.com/gke-gpu-partition-size", Profile, POOL),
    label("amd.com/compute-memory-partition", Profile, AMD),
    label("karpenter.k8s.aws/instance-family", Family, POOL),
    label("eks.amazonaws.com/instance-family", Family, POOL),
];

/// A node's labels, as they bear on one of its GPU resources.
#[derive(Clone, Copy)]
pub struct GpuLabels<'a> {
    pub resource: &'a str,
    pub labels: &'a Labels,
}

impl<'a> GpuLabels<'a> {
    fn values(self, meaning: Meaning) -> impl Iterator<Item = &'a str> {
        let applies = move |writer: Writer| match writer {
            Writer::Pool => true,
            Writer::Vendor(prefix) => self.resource.starts_with(prefix),
        };
        let known = LABELS.iter().filter(move |label| label.meaning == meaning && applies(label.writer));
        known.filter_map(|label| self.labels.get(label.key)).filter(|value| !value.is_empty())
    }

    fn number(self, meaning: Meaning) -> Option<i64> {
        self.values(meaning).filter_map(|value| value.parse().ok()).find(|&number| number > 0)
    }

    pub fn product(self) -> Option<&'a str> {
        self.values(Product).next()
    }

    /// The node pool's name for the product. An administrator's own type comes first.
    pub fn name_in_pool(self) -> Option<&'a str> {
        pool_keys(Product).find_map(|key| self.labels.get(key).filter(|value| !value.is_empty()))
    }

    /// The type of the node's slices, if the `advertised` GPUs are slices under the name of whole cards.
    pub fn slice_type(self, advertised: i64) -> Option<&'a str> {
        if self.are_cards_shared() {
            return Some(SHARED);
        }
        if let Some(profile) = self.slice_profile() {
            return Some(profile);
        }
        if self.is_more_than_cards(advertised) { Some(SHARED) } else { None }
    }

    fn are_cards_shared(self) -> bool {
        let is_replicated = match self.number(Replicas) {
            Some(replicas) => replicas > 1,
            None => self.values(Sharing).any(|strategy| strategy != "none"),
        };
        is_replicated
            || self.values(Product).any(|product| product.ends_with("-SHARED"))
            || self.values(Family).any(|family| FRACTIONAL_FAMILIES.contains(&family))
    }

    /// The profile that every card is cut into. It has a label of its own, or follows `-MIG-` in the product's name.
    fn slice_profile(self) -> Option<&'a str> {
        // AMD's `spx` is one partition of the whole card.
        if let Some(profile) = self.values(Profile).find(|profile| !profile.starts_with("spx")) {
            return Some(profile);
        }
        let (_, profile) = self.values(Product).find_map(|product| product.split_once("-MIG-"))?;
        Some(profile)
    }

    /// Whether the node advertises more GPUs than it has cards.
    ///
    /// NVIDIA's label counts the cards of only one of a node's products. A plugin that shares cards advertises each
    /// of them the same number of times. So if that label's count does not divide `advertised` evenly, we take the
    /// node to have several products.
    fn is_more_than_cards(self, advertised: i64) -> bool {
        let Some(cards) = self.number(Cards) else { return false };
        let counts_all_products = pool_keys(Cards).any(|key| self.labels.get(key).is_some());
        advertised > cards && (counts_all_products || advertised % cards == 0)
    }

    /// How many cards these slices are cut from, if the labels tell.
    pub fn cards(self, slices: i64) -> Option<i64> {
        self.number(Cards).or_else(|| Some(slices / self.number(Replicas)?))
    }
}

/// Whether a vendor or a cloud uses this label to describe GPUs.
pub fn describes_gpus(key: &str) -> bool {
    !keys::is_ours(key) && LABELS.iter().any(|label| label.key == key)
}

fn pool_keys(meaning: Meaning) -> impl Iterator<Item = &'static str> {
    LABELS.iter().filter(move |label| label.meaning == meaning && label.writer == POOL).map(|label| label.key)
}

/// The labels that name a GPU's product. The labels that an autoscaler knows beforehand come first.
pub fn product_keys() -> impl Iterator<Item = &'static str> {
    let by_vendors = LABELS.iter().filter(|label| label.meaning == Product && label.writer != POOL);
    pool_keys(Product).chain(by_vendors.map(|label| label.key))
}

/// The labels by which a cloud names a GPU's product. A node has such a label from its start, or never.
pub fn cloud_product_keys() -> impl Iterator<Item = &'static str> {
    pool_keys(Product).filter(|key| !keys::is_ours(key))
}

/// The labels by which a node pool says that its cards are shared or cut into slices.
pub fn slicing_keys() -> impl Iterator<Item = &'static str> {
    pool_keys(Sharing).chain(pool_keys(Profile))
}
