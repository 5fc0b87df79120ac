//! What `explain` says of a waiting pod: why it waits, when it may start, and what would help.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::fact::Fact;
use crate::api::objects::PodObject;
use crate::model::cluster::Cluster;
use crate::model::node::Health;
use crate::model::node_info::NodeInfo;
use crate::model::pod::{Pod, diagnosis};
use crate::parse::hostlist;
use crate::parse::time::Time;
use crate::plugin::output::times;
use crate::plugin::pod_display::{self, Waiting};
use crate::quota::check::Pools;
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::refusal::Refusal;
use crate::scheduling::unschedulable;
use crate::scheduling::why::{self, Reason, start_estimate};
use crate::status::summary::PlannedStart;

const MAX_OBSTACLES: usize = 8;
/// Nodes whose hostlist is longer than this are counted, and not named.
const MAX_HOSTLIST_LENGTH: usize = 40;

pub fn facts(
    cluster: Cluster,
    pod: &Arc<Pod>,
    object: &PodObject,
    plan: Option<PlannedStart>,
    now: Time,
) -> Vec<Fact> {
    let Waiting { word, text, reason } = pod_display::waiting(&cluster, pod, object);
    let mut facts = vec![Fact::line("Reason", word)];
    let Some(reason) = reason.or_else(|| reason_by_own_rules(&cluster, pod, word, now)) else {
        let heading = if pod.constraints().gated { "Why" } else { "Scheduler said" };
        facts.push(Fact::line(heading, if text.is_empty() { "nothing yet" } else { &text }));
        return facts;
    };
    let refusal = &reason.refusal;
    facts.push(Fact::line("Why", refusal.to_string()));
    if matches!(refusal, Refusal::Unschedulable { .. } | Refusal::NoOpenNode) {
        facts.push(Fact::line("Scheduler said", diagnosis::scheduler_message(object)));
    }
    let lacks_nodes = refusal.is_about_room() || *refusal == Refusal::NoOpenNode;
    if lacks_nodes {
        facts.push(Fact::lines("Nodes", obstacles(&cluster, pod, now)));
    }
    let mut advice = reason.advice(&cluster, pod, now);
    if matches!(refusal, Refusal::Limit(exceeded) if exceeded.is_at_once())
        && object.controller_kind() == Some("ReplicaSet")
    {
        advice.push(
            "if old pods of its Deployment fill the limit, maxUnavailable: 1 in the Deployment's strategy"
                .into(),
        );
    }
    if let Some(plan) = plan {
        facts.push(Fact::line("Planned start", planned_start(&plan)));
    } else if (lacks_nodes && pod.gang.is_none()) || matches!(refusal, Refusal::NotStarted { .. }) {
        facts.push(Fact::line("Expected start", expected_start(cluster, pod, now)));
    }
    facts.push(Fact::lines("What would help", advice));
    facts
}

/// Until the leader has said why a pod waits, the plugin asks the same rules, as far as they go without a pool's
/// usage. Their answer counts only if it agrees with the `word` for what the scheduler said.
fn reason_by_own_rules(cluster: &Cluster, pod: &Arc<Pod>, word: &str, now: Time) -> Option<Reason> {
    why::of_pod(cluster, Pools::Ignored, pod, &|_| true, now).filter(|reason| reason.refusal.reason() == word)
}

fn planned_start(PlannedStart { start, node, .. }: &PlannedStart) -> String {
    let start = times::local(*start);
    format!(
        "{start} on {node}, or sooner if pods end early; a pod ahead of it, a reservation or a failure can delay that"
    )
}

fn expected_start(cluster: Cluster, pod: &Arc<Pod>, now: Time) -> String {
    let if_unknown = if unschedulable::suitable_templates(&cluster, pod).next().is_some() {
        "when an autoscaler has added a node"
    } else if pod.constraints().reservation.is_some() {
        "unknown, as what is in the way has no time limit or outlasts the reservation; no GPU is kept idle for it"
    } else {
        "unknown, as what is in the way has no time limit; no GPU is kept idle for it"
    };
    let start = start_estimate::expected_start(cluster, pod, now);
    start.map_or(if_unknown.into(), |at| format!("{}, unless another pod comes first", times::local(at)))
}

/// One line for each obstacle, with the nodes that it keeps the pod off. The commonest obstacle comes first.
fn obstacles(cluster: &Cluster, pod: &Arc<Pod>, now: Time) -> Vec<String> {
    let Ok(pre_filter) = PreFilterState::with(cluster, pod, now, Pools::Ignored) else { return Vec::new() };
    let mut nodes_by_obstacle = BTreeMap::<String, Vec<&str>>::new();
    for node_info in cluster.node_infos() {
        let obstacle = obstacle_on(node_info, pod, &pre_filter);
        nodes_by_obstacle.entry(obstacle).or_default().push(&node_info.node.name);
    }
    let mut obstacles: Vec<_> = nodes_by_obstacle.into_iter().collect();
    obstacles.sort_by_key(|(_, nodes)| Reverse(nodes.len()));
    let mut lines = Vec::new();
    for (obstacle, nodes) in obstacles.iter().take(MAX_OBSTACLES) {
        let hostlist = hostlist::compress(nodes.iter().copied());
        if hostlist.len() > MAX_HOSTLIST_LENGTH {
            lines.push(format!("{} nodes: {obstacle}", nodes.len()));
        } else {
            lines.push(format!("{hostlist}: {obstacle}"));
        }
    }
    if obstacles.len() > MAX_OBSTACLES {
        lines.push(format!("and {} other obstacles", obstacles.len() - MAX_OBSTACLES));
    }
    lines
}

fn obstacle_on(node_info: &NodeInfo, pod: &Arc<Pod>, pre_filter: &PreFilterState) -> String {
    if node_info.node.health != Health::Up {
        return "the node is down or cordoned".into();
    }
    if !start_estimate::is_candidate(pod, node_info) {
        return "the pod's selectors or tolerations rule the node out".into();
    }
    match start_estimate::obstacle(pre_filter, node_info) {
        Some(Refusal::NoRoom(short)) if node_info.capacity(&short.resource) < short.needs => {
            format!("the node has less {} than the pod needs", short.resource)
        }
        Some(refusal) => refusal.to_string(),
        None => "there is room, but the scheduler or a pod ahead in the queue rules the node out".into(),
    }
}
