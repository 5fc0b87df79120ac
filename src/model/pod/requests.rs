//! A pod's amounts, as kube-scheduler computes them.

use crate::api::objects::{Container, PodObject, Resources};
use crate::model::resource_list::{CPU, MEMORY, PODS, ResourceList};

/// What the pod takes from its node, a pod slot included.
pub fn of_pod(pod: &PodObject) -> ResourceList {
    let OfContainers { running: mut total, init_peak } = of_containers(pod);
    total.raise_to(&init_peak);
    for (resource, amount) in pod_level(pod).iter() {
        total.set(resource, amount);
    }
    total.add(&ResourceList::parse(&pod.spec.overhead));
    total.set(PODS, 1);
    total
}

/// The pod-level requests in `spec.resources`. For the resources that they name, they replace the containers'
/// requests.
pub fn pod_level(pod: &PodObject) -> ResourceList {
    let requests = pod.spec.resources.as_ref().and_then(|resources| resources.requests.as_ref());
    let all = requests.map(ResourceList::parse).unwrap_or_default();
    let is_supported =
        |resource: &str| resource == CPU || resource == MEMORY || resource.starts_with("hugepages-");
    all.iter()
        .filter(|(resource, _)| is_supported(resource))
        .map(|(resource, amount)| (resource.clone(), amount))
        .collect()
}

pub struct OfContainers {
    /// The sum of the containers and sidecars, which run side by side.
    pub running: ResourceList,
    /// The most that is needed at once while the init containers run.
    pub init_peak: ResourceList,
}

pub fn of_containers(pod: &PodObject) -> OfContainers {
    let mut running = ResourceList::default();
    let mut peak = ResourceList::default();
    for container in &pod.spec.init_containers {
        let mut amounts = with_resize(pod, container);
        if container.is_sidecar() {
            running.add(&amounts);
        } else {
            amounts.add(&running);
            peak.raise_to(&amounts);
        }
    }
    for container in &pod.spec.containers {
        running.add(&with_resize(pod, container));
    }
    OfContainers { running, init_peak: peak }
}

/// A container's requests. During a resize, these are the largest of what its spec asks for, what the kubelet
/// has allocated and what it has now. The spec is ignored if the resize is infeasible.
fn with_resize(pod: &PodObject, container: &Container) -> ResourceList {
    let mut statuses = pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
    let status =
        statuses.find(|status| status.name == container.name).filter(|status| status.resources.is_some());
    let Some(status) = status else { return asked(container.resources.as_ref()) };
    let mut amounts = asked(status.resources.as_ref());
    amounts.raise_to(&ResourceList::parse(&status.allocated_resources));
    if pod.condition("PodResizePending").is_none_or(|condition| condition.reason != "Infeasible") {
        amounts.raise_to(&asked(container.resources.as_ref()));
    }
    amounts
}

/// The requests in `resources`. Where a resource has a limit but no request, the limit counts as its request.
pub fn asked(resources: Option<&Resources>) -> ResourceList {
    let Some(Resources { requests, limits, .. }) = resources else { return ResourceList::default() };
    let mut amounts = requests.as_ref().map(ResourceList::parse).unwrap_or_default();
    let limits = limits.as_ref().map(ResourceList::parse).unwrap_or_default();
    for (resource, amount) in limits.iter() {
        let is_requested = requests.as_ref().is_some_and(|requests| requests.contains_key(resource.as_str()));
        if !is_requested {
            amounts.set(resource, amount);
        }
    }
    amounts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn amounts_are_what_the_scheduler_counts() {
        let cpu = |count: &str| json!({"name": "c", "resources": {"requests": {"cpu": count}}});
        let sidecar = json!({"restartPolicy": "Always", "resources": {"limits": {"cpu": "1"}}});
        let resizing = json!([{"name": "c", "resources": {"requests": {"cpu": "3"}}}]);
        let infeasible = json!([{"type": "PodResizePending", "reason": "Infeasible"}]);
        let cases = [
            (json!({"containers": [cpu("1"), cpu("500m")]}), json!({}), 1500),
            (json!({"containers": [{"resources": {"limits": {"cpu": "3"}}}]}), json!({}), 3000),
            (json!({"containers": [cpu("1")], "initContainers": [cpu("4")]}), json!({}), 4000),
            (json!({"containers": [cpu("1")], "initContainers": [sidecar]}), json!({}), 2000),
            (json!({"containers": [cpu("1")], "initContainers": [sidecar, cpu("4")]}), json!({}), 5000),
            (json!({"containers": [cpu("1")], "initContainers": [cpu("4"), sidecar]}), json!({}), 4000),
            (json!({"containers": [cpu("1")], "overhead": {"cpu": "250m"}}), json!({}), 1250),
            (json!({"containers": [cpu("1")], "resources": {"requests": {"cpu": "6"}}}), json!({}), 6000),
            (json!({"containers": [cpu("1")]}), json!({"containerStatuses": resizing}), 3000),
            (json!({"containers": [cpu("9")]}), json!({"containerStatuses": resizing}), 9000),
            (
                json!({"containers": [cpu("9")]}),
                json!({"containerStatuses": resizing, "conditions": infeasible}),
                3000,
            ),
        ];
        for (spec, status, millicores) in cases {
            let pod = serde_json::from_value(json!({"spec": spec, "status": status})).unwrap();
            assert_eq!(of_pod(&pod).get(CPU), millicores, "{spec}");
        }
    }
}
