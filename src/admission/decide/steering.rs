//! Tells autoscalers which kind of node a pod needs.
//!
//! An autoscaler cannot see the GPU type, tier or partition that we keep a pod to, so it could add a node
//! that our extender then refuses. Where a template has what the pod needs, the pod gets required node
//! affinity on that template's labels: each must have a value that suits, or not exist. So a node that
//! lacks the label stays usable, and a kubelet that restarts while the label is missing kills no pod. The
//! extender still checks the node itself.

use std::collections::{BTreeMap, BTreeSet};

use crate::admission::draft::Draft;
use crate::api::objects::{NodeTerm, NodeTerms, PodSpec};
use crate::api::selector::Requirement;
use crate::model::cluster::Cluster;
use crate::model::gpu::labels::{cloud_product_keys, product_keys, slicing_keys};
use crate::model::node::Node;
use crate::model::node_info::NodeInfo;
use crate::model::pod::{Pod, is_per_node};
use crate::parse::Name;
use crate::parse::tres::Tres;
use crate::scheduling::unschedulable;

/// Each label doubles the pod's terms, and the scheduler checks every term on every node.
const MAX_TERMS: usize = 32;
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

/// The values that suit the pod, for each label.
#[derive(Default)]
struct Suitable<'a>(BTreeMap<&'a str, BTreeSet<&'a str>>);

impl<'a> Suitable<'a> {
    fn allow_only(&mut self, key: &'a str, values: impl IntoIterator<Item = &'a str>) {
        let values: BTreeSet<_> = values.into_iter().collect();
        self.0.entry(key).and_modify(|known| known.retain(|value| values.contains(value))).or_insert(values);
    }
}

pub fn add_affinity(draft: &mut Draft) {
    let cluster = draft.cluster;
    let pod = &draft.pod.clone();
    // Such a pod's nodes are settled already.
    if draft.object().node().is_some()
        || is_per_node(draft.object())
        || pod.constraints().reservation.is_some()
    {
        return;
    }
    let templates: Vec<_> = unschedulable::suitable_templates(cluster, pod).collect();
    if templates.is_empty() {
        return;
    }
    let mut suitable = Suitable::default();
    let partitions =
        cluster.policies_for(pod).filter_map(|(policy, _)| Some(&policy.nodes.as_ref()?.selector));
    let tiers = draft
        .needs()
        .filter_map(|need| Some(&cluster.catalog.tiered_named(&need.name)?.tier(need.kind.as_ref()?)?.nodes));
    for (key, values) in partitions.chain(tiers).flat_map(|selector| selector.listed_values()) {
        suitable.allow_only(key, values.iter().map(Name::as_str));
    }
    for need in draft.needs() {
        if need.is_gpu() {
            add_gpu_type(cluster, &templates, need, &mut suitable);
        } else if need.kind.is_some()
            && let Some(key) = cluster.catalog.gres.get(&need.name).and_then(|gres| gres.type_label.as_ref())
        {
            let nodes = cluster.nodes_and_templates().map(|node_info| &node_info.node);
            let of_type = nodes.filter(|node| !cluster.catalog.offers(need, node).is_empty());
            suitable.allow_only(key, of_type.filter_map(|node| node.labels.get(key)));
        }
    }
    if pod.traits.exclusive {
        add_size(cluster, &templates, pod, &mut suitable);
    }
    for (key, values) in suitable.0 {
        if let Some(allowed) = draft.edit_spec(|spec| require(spec, key, &values)) {
            draft.note(format!("kept the pod to nodes where {key} is {allowed} (nodes.templates)"));
        }
    }
}

fn add_gpu_type<'a>(
    cluster: &'a Cluster,
    templates: &[&'a NodeInfo],
    need: &Tres,
    suitable: &mut Suitable<'a>,
) {
    let has = |node: &Node, key: &str| node.labels.get(key).is_some();
    // The pod must not be given a node of a pool that shares its cards, or that has another label for its product.
    let is_on_a_template = |key: &&str| cluster.templates().any(|template| has(&template.node, key));
    let mut keys: BTreeSet<_> = slicing_keys().filter(is_on_a_template).collect();
    if need.kind.is_some() {
        keys.extend(
            templates.iter().filter_map(|template| product_keys().find(|key| has(&template.node, key))),
        );
        keys.extend(cloud_product_keys().filter(is_on_a_template));
    }
    for key in keys {
        suitable.allow_only(key, cluster.label_values(key, need.kind.as_deref()));
    }
}

/// An exclusive pod's requests are those of one size of node, and it cannot run on a larger one.
fn add_size<'a>(cluster: &'a Cluster, templates: &[&NodeInfo], pod: &Pod, suitable: &mut Suitable<'a>) {
    let is_its_size =
        |node_info: &NodeInfo| pod.amounts.covers(&node_info.exclusive_requests(&cluster.catalog));
    if templates
        .iter()
        .any(|template| is_its_size(template) && template.node.labels.get(INSTANCE_TYPE).is_some())
    {
        let nodes = cluster
            .nodes_and_templates()
            .filter(|node_info| is_its_size(node_info) && cluster.could_ever_take(pod, &node_info.node));
        suitable.allow_only(
            INSTANCE_TYPE,
            nodes.filter_map(|node_info| node_info.node.labels.get(INSTANCE_TYPE)),
        );
    }
}

/// Requires that a label has one of these values or does not exist, and says so in words. It does nothing
/// for a pod that selects by the label already, as on a second pass.
fn require(spec: &mut PodSpec, key: &str, values: &BTreeSet<&str>) -> Option<String> {
    let own = spec
        .required_nodes()
        .map_or_else(|| vec![NodeTerm::default()], |own| own.node_selector_terms.clone());
    let mentions = |term: &NodeTerm| term.match_expressions.iter().any(|requirement| requirement.key == key);
    let requirement = |operator: &str, values: Vec<String>| Requirement {
        key: key.into(),
        operator: operator.into(),
        values,
    };
    let values: Vec<_> = values.iter().map(|&value| value.to_owned()).collect();
    let mut options = Vec::new();
    if !values.is_empty() {
        options.push(requirement("In", values.clone()));
    }
    options.push(requirement("DoesNotExist", Vec::new()));
    // An empty term of the pod's own matches no node, and would begin to if we added to it.
    let has_empty_term = spec.required_nodes().is_some() && own.contains(&NodeTerm::default());
    if spec.node_selector.contains_key(key)
        || own.iter().all(mentions)
        || has_empty_term
        || own.len() * options.len() > MAX_TERMS
    {
        return None;
    }
    // Karpenter buys for the first term that it can, so the terms with a value go first.
    let with = |option: &Requirement, term: &NodeTerm| {
        let mut term = term.clone();
        term.match_expressions.push(option.clone());
        term
    };
    let terms = options.iter().flat_map(|option| own.iter().map(|term| with(option, term))).collect();
    spec.set_required_nodes(NodeTerms { node_selector_terms: terms });
    Some([values, vec!["not set".into()]].concat().join(" or "))
}
