//! What we keep of a ResourceClaim or a ResourceClaimTemplate.

use super::driver::Driver;
use super::pools::PoolId;
use super::selection::Selection;
use crate::api::dra::{ClaimObject, ClaimSpec, ExactRequest};
use crate::parse::{Name, quoted};

/// A larger count fits on no node either, and this one keeps sums far from overflowing.
const MAX_COUNT: i64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    Exactly(i64),
    /// Every device of the node that is selected.
    All,
}

impl Count {
    pub fn exactly(count: i64) -> Self {
        Self::Exactly(count.clamp(1, MAX_COUNT))
    }
}

/// One way to meet a request.
#[derive(Clone, Debug, PartialEq)]
pub struct Alternative {
    pub class: Name,
    pub selection: Selection,
    pub count: Count,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub name: Name,
    /// In order of preference. There is only one unless the request has `firstAvailable`.
    pub alternatives: Vec<Alternative>,
}

/// The requests of a claim or a template, or why we cannot count them.
pub type Requests = Result<Vec<Request>, Name>;

/// Reads the requests. Requests with `adminAccess` are left out, as they take no device from anyone.
pub fn requests_of(spec: &ClaimSpec) -> Requests {
    let mut requests = Vec::new();
    for request in spec.devices.requests.iter().flatten() {
        if request.exactly.as_ref().is_some_and(|exact| exact.admin_access == Some(true)) {
            continue;
        }
        let alternatives = request.exactly.iter().chain(&request.first_available).map(alternative);
        let alternatives = alternatives.collect::<Option<Vec<_>>>().unwrap_or_default();
        if alternatives.is_empty() {
            let cause = format!("has a request {} of a form that we do not know", quoted(&request.name));
            return Err(cause.into());
        }
        requests.push(Request { name: request.name.clone(), alternatives });
    }
    requests.shrink_to_fit();
    Ok(requests)
}

/// Returns `None` for an `allocationMode` that we do not know.
fn alternative(exact: &ExactRequest) -> Option<Alternative> {
    let count = match exact.allocation_mode.as_deref() {
        None | Some("ExactCount") => Count::exactly(exact.count),
        Some("All") => Count::All,
        Some(_) => return None,
    };
    Some(Alternative {
        class: exact.device_class_name.clone(),
        selection: Selection::read(&exact.selectors),
        count,
    })
}

/// A device of a GPU driver that is allocated to a claim.
#[derive(Clone, Debug, PartialEq)]
pub struct AllocatedGpu {
    pub pool: PoolId,
    pub device: Name,
    /// Other claims may be allocated the same device.
    pub is_shared: bool,
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub uid: Name,
    pub resource_version: Name,
    pub requests: Requests,
    /// `None` until the claim is allocated. It is empty if the claim got only other drivers' devices, or has
    /// only `adminAccess`.
    pub gpus: Option<Vec<AllocatedGpu>>,
    /// The UIDs in its `reservedFor`.
    pub reserved_for: Vec<Name>,
    /// It is reserved for something other than a pod, such as a PodGroup.
    pub has_other_consumer: bool,
    /// We have decided to take this version's allocation away, so no pod may be bound with it.
    pub is_being_freed: bool,
}

impl Claim {
    pub fn parse(object: &ClaimObject) -> Self {
        let ClaimObject { metadata, status, .. } = object;
        Self {
            uid: metadata.uid.as_deref().unwrap_or_default().into(),
            resource_version: metadata.resource_version.as_deref().unwrap_or_default().into(),
            requests: requests_of(&object.spec),
            gpus: allocated_gpus_of(object),
            reserved_for: status.reserved_for.iter().map(|consumer| consumer.uid.clone()).collect(),
            has_other_consumer: status.reserved_for.iter().any(|consumer| consumer.resource != "pods"),
            is_being_freed: false,
        }
    }

    pub fn allocated_gpus(&self) -> &[AllocatedGpu] {
        self.gpus.as_deref().unwrap_or_default()
    }

    /// Whether a kubelet would start this pod with the claim.
    pub fn is_ready_for(&self, pod_uid: &Name) -> bool {
        self.gpus.is_some()
            && !self.is_being_freed
            && (self.has_other_consumer || self.reserved_for.contains(pod_uid))
    }
}

/// Returns `None` if the claim is not allocated.
fn allocated_gpus_of(object: &ClaimObject) -> Option<Vec<AllocatedGpu>> {
    let results = &object.status.allocation.as_ref()?.devices.results;
    let mut gpus = Vec::new();
    for result in results.iter().filter(|result| result.admin_access != Some(true)) {
        let Some(driver) = Driver::named(&result.driver) else { continue };
        gpus.push(AllocatedGpu {
            pool: PoolId { driver, name: result.pool.clone() },
            device: result.device.clone(),
            is_shared: result.share_id.is_some(),
        });
    }
    gpus.shrink_to_fit();
    Some(gpus)
}
