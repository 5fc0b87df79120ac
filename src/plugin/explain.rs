//! `explain`: why a pod or a workload waits, what it was given, or what it cost.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::Api;
use serde_json::{Map, Value};

use super::connection::{Snapshot, Target, home, load_claims, load_namespace, snapshot_at};
use super::output::{self, Format};
use super::queue::{self, Waiting};
use super::review::{may_read_ledger, own_name};
use super::workload::{self, Workload};
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node::Health;
use crate::model::node_info::PodState;
use crate::model::pod::{Pod, diagnosis};
use crate::parse::time::Time;
use crate::parse::{hostlist, printable};
use crate::quota::charge_end::recorded_end;
use crate::quota::check::Pools;
use crate::runtime::clock::now;
use crate::scheduling::fit::PreFilterState;
use crate::scheduling::refusal::Refusal;
use crate::scheduling::unschedulable;
use crate::scheduling::why::{self, start_estimate};
use crate::status::pod_record::PodRecord;
use crate::status::summary::PlannedStart;

/// The most obstacles that are listed.
const MOST: usize = 8;

/// A heading, and its lines.
type Facts = Vec<(&'static str, Vec<String>)>;

pub async fn run(target: &Target, name: &str, format: Format) -> anyhow::Result<String> {
    let client = target.connect().await?;
    let (kind, name) = name.trim().split_once('/').unwrap_or(("pod", name.trim()));
    let (workload, objects) = if ["pod", "pods", "po"].contains(&kind.to_lowercase().as_str()) {
        (None, vec![Api::<PodObject>::default_namespaced(client.clone()).get(name).await?])
    } else {
        let Workload { kind, pods, trouble } = workload::find(&client, kind, name).await?;
        (Some((kind, trouble)), pods)
    };
    let home = home(&client).await?;
    let mut snapshot = snapshot_at(&client, &home).await?;
    load_namespace(&client, &mut snapshot.cluster, client.default_namespace()).await?;
    load_claims(&client, &mut snapshot.cluster, &objects).await?;
    let pods: Vec<_> =
        objects.iter().map(|object| (Arc::new(snapshot.cluster.parse_pod(object)), object)).collect();
    let mut facts = Facts::new();
    if let Some((kind, trouble)) = workload {
        facts.push((kind, vec![format!("{}/{name}", client.default_namespace())]));
        facts.extend([("Pods", census(&snapshot.cluster, &pods)), ("Why", Vec::from_iter(trouble))]);
    }
    // Of a workload's pods, the first that waits says the most. Otherwise the newest does.
    let waiting = pods.iter().filter(|(pod, object)| pod.node.is_none() && !object.is_finished());
    let telling =
        waiting.min_by_key(|(pod, _)| pod.created).or(pods.iter().max_by_key(|(pod, _)| pod.created));
    if let Some((pod, object)) = telling {
        let may_name = pod.user.is_empty()
            || pod.user == own_name(&client).await?
            || may_read_ledger(&client, &home).await?;
        facts.extend(about(snapshot, pod, object, if may_name { &pod.user } else { "(another user)" }));
    }
    facts.retain(|(_, lines)| lines.iter().any(|line| !line.is_empty()));
    // A workload and its waiting pod may each have a "Why".
    let mut by_key = BTreeMap::<String, Vec<&str>>::new();
    for (heading, lines) in &facts {
        by_key
            .entry(heading.to_lowercase().replace(' ', "_"))
            .or_default()
            .extend(lines.iter().map(String::as_str));
    }
    let fields: Map<_, _> =
        by_key.into_iter().map(|(key, lines)| (key, Value::from(lines.join("\n")))).collect();
    output::document(&fields, format, || {
        let fact = |(heading, lines): &(&str, Vec<String>)| {
            let lines = Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n                 ");
            format!("{:16} {lines}\n", format!("{heading}:"))
        };
        facts.iter().map(fact).collect()
    })
}

/// How many of a workload's pods are in each state, and wait for each reason.
fn census(cluster: &Cluster, pods: &[(Arc<Pod>, &PodObject)]) -> Vec<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    for (pod, object) in pods {
        let reason =
            (pod.node.is_none() && !object.is_finished()).then(|| queue::waiting(cluster, pod, object).word);
        *counts.entry((queue::state(pod, object), reason)).or_default() += 1;
    }
    let line = |((state, reason), count): ((&str, Option<&str>), usize)| match reason {
        Some(reason) => format!("{count} {state} ({reason})"),
        None => format!("{count} {state}"),
    };
    if pods.is_empty() { vec!["none".into()] } else { counts.into_iter().map(line).collect() }
}

fn about(snapshot: Snapshot, pod: &Arc<Pod>, object: &PodObject, user: &str) -> Facts {
    let (plan, cluster, now) = (snapshot.plan_of(&pod.uid).cloned(), snapshot.cluster, now());
    let noted = |key| {
        Vec::from_iter(object.annotation(key).into_iter().flat_map(|text| text.split("; ")).map(String::from))
    };
    let mut facts = vec![
        ("Pod", vec![format!("{}/{}", pod.namespace, pod.name)]),
        ("User", vec![user.into()]),
        ("State", vec![queue::state(pod, object).into()]),
        ("TRES", vec![queue::tres(&cluster, pod, object)]),
        ("Changes", noted(keys::CHANGES)),
    ];
    if let Some(node) = &pod.node {
        let due = TimedPod::new(pod, PodState::Bound, cluster.reservation_of(pod), now).due;
        let until = |name| format!("{name}, until {}", output::local(due));
        facts.extend([
            ("Node", vec![node.to_string()]),
            (
                "Reservation",
                pod.inside
                    .iter()
                    .map(
                        |name| {
                            if cluster.reservation_of(pod).is_some() { until(name) } else { name.to_string() }
                        },
                    )
                    .collect(),
            ),
            (
                "Time left",
                Vec::from_iter((!object.is_finished()).then(|| queue::time_left(&cluster, pod, now))),
            ),
            (
                "Billed to",
                noted(keys::CHARGED_TO)
                    .iter()
                    .map(|names| format!("GresPolicy {names}, for its TRES"))
                    .collect(),
            ),
        ]);
        let end = object.is_finished().then(|| recorded_end(object)).flatten();
        if let Some(record) = end.and_then(|end| PodRecord::of(&cluster, pod, Some(object), end)) {
            facts.extend([
                ("Start", vec![output::local(record.start)]),
                ("End", vec![output::local(record.end)]),
                ("Ended as", vec![record.state.into()]),
                ("Charge", vec![format!("{} (TRES-minutes)", record.charge)]),
            ]);
        }
    } else if !object.is_finished() {
        facts.extend(waiting(cluster, pod, object, plan, now));
    }
    facts
}

fn waiting(
    cluster: Cluster,
    pod: &Arc<Pod>,
    object: &PodObject,
    plan: Option<PlannedStart>,
    now: Time,
) -> Facts {
    let Waiting { word, text, reason } = queue::waiting(&cluster, pod, object);
    // Until the leader has said why, our own rules give the advice, as far as they go without a pool's usage.
    let is_published = reason.is_some();
    let by_rules = || {
        why::of_pod(&cluster, Pools::Ignored, pod, &|_| true, now).filter(|own| own.refusal.reason() == word)
    };
    let reason = reason.or_else(by_rules);
    let mut facts = vec![("Reason", vec![word.to_owned()])];
    let Some(reason) = reason else {
        let heading = if pod.constraints().gated { "Why" } else { "Scheduler said" };
        facts.push((heading, vec![if text.is_empty() { "nothing yet".into() } else { text }]));
        return facts;
    };
    let refusal = &reason.refusal;
    facts.push(("Why", vec![if is_published { text } else { refusal.to_string() }]));
    if matches!(refusal, Refusal::Unschedulable { .. } | Refusal::NoOpenNode) {
        facts.push(("Scheduler said", vec![diagnosis::scheduler_said(object).into()]));
    }
    let lacks_nodes = refusal.is_about_room() || *refusal == Refusal::NoOpenNode;
    if lacks_nodes {
        facts.push(("Nodes", obstacles(&cluster, pod, now)));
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
    if let Some(PlannedStart { start, node, .. }) = plan {
        let start = output::local(start);
        let text = format!(
            "{start} on {node}, or sooner if pods end early; a pod ahead of it, a reservation or a failure can delay that"
        );
        facts.push(("Planned start", vec![text]));
    } else if (lacks_nodes && pod.gang.is_none()) || matches!(refusal, Refusal::NotStarted { .. }) {
        facts.push(("Expected start", vec![expected_start(cluster, pod, now)]));
    }
    facts.push(("What would help", advice));
    facts
}

fn expected_start(cluster: Cluster, pod: &Arc<Pod>, now: Time) -> String {
    let unknown = if unschedulable::suitable_templates(&cluster, pod).next().is_some() {
        "when an autoscaler has added a node"
    } else if pod.constraints().reservation.is_some() {
        "unknown, as what is in the way has no time limit or outlasts the reservation; no GPU is kept idle for it"
    } else {
        "unknown, as what is in the way has no time limit; no GPU is kept idle for it"
    };
    let start = start_estimate::expected_start(cluster, pod, now);
    start.map_or(unknown.into(), |at| format!("{}, unless another pod comes first", output::local(at)))
}

/// What keeps the pod off each node, with the nodes that it is so for.
fn obstacles(cluster: &Cluster, pod: &Arc<Pod>, now: Time) -> Vec<String> {
    let Ok(pre_filter) = PreFilterState::with(cluster, pod, now, Pools::Ignored) else { return Vec::new() };
    let mut by_obstacle = BTreeMap::<String, Vec<&str>>::new();
    for node_info in cluster.node_infos() {
        let text = match start_estimate::obstacle(&pre_filter, node_info) {
            _ if node_info.node.health != Health::Up => "the node is down or cordoned".into(),
            _ if !start_estimate::is_candidate(pod, node_info) => {
                "the pod's selectors or tolerations rule the node out".into()
            }
            Some(Refusal::NoRoom(short)) if node_info.capacity(&short.resource) < short.needs => {
                format!("the node has less {} than the pod needs", short.resource)
            }
            Some(refusal) => refusal.to_string(),
            None => "there is room, but the scheduler or a pod ahead in the queue rules the node out".into(),
        };
        by_obstacle.entry(text).or_default().push(&node_info.node.name);
    }
    let mut obstacles: Vec<_> = by_obstacle.into_iter().collect();
    obstacles.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));
    let line = |(text, nodes): &(String, Vec<&str>)| match hostlist::compress(nodes.iter().copied()) {
        list if list.len() > 40 => format!("{} nodes: {text}", nodes.len()),
        list => format!("{list}: {text}"),
    };
    let mut lines: Vec<_> = obstacles.iter().take(MOST).map(line).collect();
    if obstacles.len() > MOST {
        lines.push(format!("and {} other obstacles", obstacles.len() - MOST));
    }
    lines
}
