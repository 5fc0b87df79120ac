//! Finds the Kubernetes resource to request for a TRES, such as `nvidia.com/gpu` for `gpu:a100`.

use std::collections::{BTreeMap, BTreeSet};

use crate::admission::claims;
use crate::admission::draft::Draft;
use crate::admission::request::{Missing, Refused};
use crate::model::gpu::{self, Gpu};
use crate::model::node_info::NodeInfo;
use crate::parse::tres::Tres;
use crate::parse::{At, Name, Parsed, listed};

/// Whether the TRES is a `NoConsume` GRES, which a node must have but a pod does not request.
pub fn is_unconsumed(draft: &Draft, tres: &Tres) -> bool {
    draft.cluster.catalog.gres.get(&tres.name).is_some_and(|gres| gres.no_consume)
}

/// Refuses a TRES that nothing defines. The error names `field`.
pub fn check_defined(draft: &Draft, tres: &Tres, field: &str) -> Result<(), Refused> {
    let catalog = &draft.cluster.catalog;
    let is_name_defined = catalog.check(&Tres::new(&tres.name, None)).is_ok();
    let missing = if is_name_defined { Missing::Edit } else { Missing::Definition };
    catalog.check(tres).at(field).map_err(|invalid| missing.because(invalid))
}

/// The resource to request for a TRES. If the resource's name does not say all, as with the type in
/// `gpu:a100`, this also notes what the pod's node must offer.
pub fn resolve(draft: &mut Draft, tres: &Tres) -> Parsed<Name> {
    let resource = resource_for(draft, tres)?;
    if tres.is_gpu() && tres.kind.is_some() {
        let untyped = Tres::new("gpu", None);
        draft.drop_needs(|need| *need == untyped);
    }
    if tres.kind.is_some() || (tres.is_gpu() && !draft.needs().any(Tres::is_gpu)) {
        draft.raise_need(tres, 0);
    }
    Ok(resource)
}

fn resource_for(draft: &Draft, tres: &Tres) -> Parsed<Name> {
    let cluster = draft.cluster;
    if tres.is_gpu() {
        choose_gpu(draft, tres)
    } else if let Some(tiered) = cluster.catalog.tiered.get(&tres.name) {
        Ok(tiered.resource().into())
    } else if let Some(gres) = cluster.catalog.gres.get(&tres.name) {
        check_type(draft, tres)?;
        Ok(gres.resource.clone())
    } else if let Some(resource) = cluster.resource_named(&tres.name) {
        Ok(resource.clone())
    } else if tres.is_cpu_or_memory() || draft.awaits_unknown_node {
        Ok(tres.name.clone())
    } else {
        Err(format!("no node has {tres}"))
    }
}

/// Refuses a type of GRES that no node has.
fn check_type(draft: &Draft, tres: &Tres) -> Parsed<()> {
    let cluster = draft.cluster;
    let is_offered = |node_info: &NodeInfo| !cluster.catalog.offers(tres, &node_info.node).is_empty();
    if tres.kind.is_none() || draft.awaits_unknown_node || cluster.nodes_and_templates().any(is_offered) {
        return Ok(());
    }
    let untyped = Tres::new(&tres.name, None);
    let offers =
        cluster.nodes_and_templates().flat_map(|node_info| cluster.catalog.offers(&untyped, &node_info.node));
    let kinds: BTreeSet<_> = offers.filter_map(|offer| offer.kind).collect();
    Err(format!("no node has {tres}; the types are {}", listed(kinds)))
}

/// How good a GPU resource is for the pod. The fields are in order of importance.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    is_requested_already: bool,
    can_be_added: bool,
    prospect: Prospect,
    nodes: usize,
}

/// Whether a node that the pod may use has a GPU resource.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Prospect {
    None,
    Later,
    Now,
}

/// Chooses which GPU resource to request, as a cluster may have GPUs of several vendors.
fn choose_gpu(draft: &Draft, tres: &Tres) -> Parsed<Name> {
    let cluster = draft.cluster;
    let of_type: Vec<_> = cluster.gpus().filter(|(gpu, _)| gpu.answers_to(tres.kind.as_deref())).collect();
    if of_type.is_empty() {
        return guess_gpu(draft, tres);
    }
    let mut nodes_with = BTreeMap::<&Name, usize>::new();
    for (gpu, nodes) in of_type.iter().filter(|(gpu, _)| agrees_with_needs(draft, gpu)) {
        *nodes_with.entry(&gpu.resource).or_default() += nodes;
    }
    let merit = |resource: &Name, nodes: usize| Merit {
        is_requested_already: draft.pod.amounts.has(resource),
        can_be_added: claims::name_to_request(cluster, resource, &draft.pod.constraints().needs).is_ok(),
        // Only a choice among several is worth a look at every node.
        prospect: if nodes_with.len() > 1 { prospect(draft, tres, resource) } else { Prospect::None },
        nodes,
    };
    match nodes_with.iter().max_by_key(|(resource, nodes)| merit(resource, **nodes)) {
        Some((resource, _)) => Ok(Name::clone(resource)),
        None => {
            Err(format!("no node has both {tres} and {}", listed(draft.needs().filter(|need| need.is_gpu()))))
        }
    }
}

/// The resource for a GPU that no node has. The cluster may yet scale up from no GPU nodes at all.
fn guess_gpu(draft: &Draft, tres: &Tres) -> Parsed<Name> {
    if let Some(kind) = &tres.kind
        && draft.cluster.knows_gpus()
    {
        return Err(format!(
            "no node has a GPU of type {kind}; the types are {}. If an autoscaler can add one, list it in a \
             GresPolicy's nodes.templates",
            draft.cluster.gpu_types()
        ));
    }
    let own = draft.pod.amounts.iter().find(|(resource, _)| gpu::is_gpu(resource));
    Ok(own.map_or(gpu::NVIDIA.into(), |(resource, _)| resource.clone()))
}

/// A node has one type for each resource, so a GPU must be of every type that the pod needs of its resource.
fn agrees_with_needs(draft: &Draft, gpu: &Gpu) -> bool {
    let is_of_same_resource = |need: &&Tres| {
        let mut of_resource = draft.cluster.gpus().filter(|(other, _)| other.resource == gpu.resource);
        need.is_gpu() && of_resource.any(|(other, _)| other.answers_to(need.kind.as_deref()))
    };
    draft.needs().filter(is_of_same_resource).all(|need| gpu.answers_to(need.kind.as_deref()))
}

fn prospect(draft: &Draft, tres: &Tres, resource: &Name) -> Prospect {
    let pod = &draft.pod;
    let has_resource = |node_info: &NodeInfo| match &pod.constraints().reservation {
        Some(name) => node_info.hold(name).is_some_and(|hold| hold.amounts.has(resource)),
        None => node_info.node.gpu(resource).is_some_and(|gpu| gpu.answers_to(tres.kind.as_deref())),
    };
    let mut prospect = Prospect::None;
    for node_info in draft.cluster.nodes_and_templates() {
        if draft.cluster.is_open_to(pod, &node_info.node) && has_resource(node_info) {
            if !node_info.is_template() && node_info.free_for(pod, resource) > 0 {
                return Prospect::Now;
            }
            prospect = Prospect::Later;
        }
    }
    prospect
}
