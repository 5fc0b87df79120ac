//! What is stored in the API server: our custom resources, the keys on a pod, and the parts of Pods,
//! Nodes and the objects of DRA that we read.
//!
//! These types keep text as the user wrote it. [`crate::model`] parses it.

// Clippy takes the printer columns of a CustomResource for repeated attributes.
#![allow(clippy::duplicated_attributes)]

pub mod booking;
pub(crate) mod dra;
pub mod keys;
pub mod objects;
pub mod policy;
pub mod quota;
pub mod reservation;
pub(crate) mod review;
pub(crate) mod scalar;
pub(crate) mod selector;
pub(crate) mod tiered;

pub use booking::GpuBooking;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use policy::GresPolicy;
pub use quota::GpuQuota;
pub use reservation::GpuReservation;
pub use tiered::TieredResource;

/// With that of [`review::UsageReview`], which is never stored.
pub fn all_crds() -> impl Iterator<Item = CustomResourceDefinition> {
    crds().into_iter().chain([review::UsageReview::crd()])
}

pub fn crds() -> [CustomResourceDefinition; 5] {
    [GpuReservation::crd(), GpuBooking::crd(), GresPolicy::crd(), GpuQuota::crd(), TieredResource::crd()]
}
