//! Reads an entry of `nodes.templates` as the node that it describes.

use std::collections::BTreeMap;

use crate::api::objects::NodeObject;
use crate::api::policy::NodeTemplate;
use crate::model::gpu;
use crate::model::labels::check_label;
use crate::model::node::Node;
use crate::model::resource_list::{CPU, MEMORY, PODS, ResourceList};
use crate::model::tres_list::parse_tres;
use crate::parse::tres::Tres;
use crate::parse::{At, Invalid, quantity};

/// Every node has these. If a template leaves one out, any amount is taken to fit.
const ON_EVERY_NODE: [&str; 4] = [CPU, MEMORY, PODS, "ephemeral-storage"];

pub fn parse(spec: &NodeTemplate, index: usize) -> Result<Node, Invalid> {
    let field = |name: &str| format!("spec.nodes.templates[{index}].{name}");
    let mut object = NodeObject::default();
    object.metadata.labels = Some(labels(spec).at(field("labels"))?);
    let mut allocatable = ResourceList::default();
    for (tres, amount) in parse_tres(&spec.allocatable, &field("allocatable"))? {
        if !tres.is_resource() && tres.name != PODS {
            let cause = format!(
                "{tres} is not a resource of a node; write it as the node does, as in nvidia.com/gpu"
            );
            return Err(Invalid::new(field("allocatable"), cause));
        }
        allocatable.set(resource_of(&tres, spec), amount);
    }
    if allocatable.is_empty() {
        return Err(Invalid::new(
            field("allocatable"),
            "is empty; give the node's resources, such as nvidia.com/gpu: 4",
        ));
    }
    object.status.allocatable = allocatable.to_quantities();
    let mut node = Node::parse(&object);
    for resource in ON_EVERY_NODE.into_iter().filter(|resource| !allocatable.has(resource)) {
        node.installed.set(resource, quantity::MAX);
    }
    Ok(node)
}

fn labels(spec: &NodeTemplate) -> Result<BTreeMap<String, String>, String> {
    if spec.labels.is_empty() {
        return Err("is empty; give the labels that tell such nodes from others".into());
    }
    let mut labels = BTreeMap::new();
    for (key, value) in &spec.labels {
        let key = key.trim();
        let value = value.trim();
        check_label(key, value)?;
        labels.insert(key.into(), value.into());
    }
    Ok(labels)
}

/// A TRES's name is in lower case, and a node's resource need not be. So the template's own spelling is kept, except
/// for CPU, memory and GPUs.
fn resource_of<'a>(tres: &'a Tres, spec: &'a NodeTemplate) -> &'a str {
    if tres.is_cpu_or_memory() || gpu::is_gpu(&tres.name) {
        return &tres.name;
    }
    let mut written = spec.allocatable.keys().map(|key| key.trim());
    written.find(|key| key.eq_ignore_ascii_case(&tres.name)).unwrap_or(&tres.name)
}
