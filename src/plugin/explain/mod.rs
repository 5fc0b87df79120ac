//! `explain`: why a pod or a workload waits, what it was given, or what it cost.

mod fact;
mod waiting;
mod workload;

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::{Api, Client};

use self::fact::Fact;
use self::workload::Workload;
use super::connection::review::{may_read_ledger, own_username};
use super::connection::snapshot::{Snapshot, load_claims, load_namespace, snapshot_at};
use super::connection::{Target, operator_namespace};
use super::output::{Format, times};
use super::pod_display;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::PodState;
use crate::model::pod::Pod;
use crate::parse::time::Time;
use crate::quota::charge_end::recorded_end;
use crate::runtime::clock::now;
use crate::status::pod_record::PodRecord;

/// Our record of a pod, and the object that it was parsed from.
struct ParsedPod<'a> {
    pod: Arc<Pod>,
    object: &'a PodObject,
}

impl ParsedPod<'_> {
    fn is_waiting(&self) -> bool {
        self.pod.node.is_none() && !self.object.is_finished()
    }
}

/// `subject` is a pod's name, or `KIND/NAME`.
pub async fn run(target: &Target, subject: &str, format: Format) -> anyhow::Result<String> {
    let client = target.connect().await?;
    let subject = subject.trim();
    let (kind, name) = subject.split_once('/').unwrap_or(("pod", subject));
    let mut workload = None;
    let objects = if ["pod", "pods", "po"].contains(&kind.to_lowercase().as_str()) {
        vec![Api::<PodObject>::default_namespaced(client.clone()).get(name).await?]
    } else {
        let (found, pods) = workload::find(&client, kind, name).await?;
        workload = Some(found);
        pods
    };
    let operator_namespace = operator_namespace(&client).await?;
    let mut snapshot = snapshot_at(&client, &operator_namespace).await?;
    load_namespace(&client, &mut snapshot.cluster, client.default_namespace()).await?;
    load_claims(&client, &mut snapshot.cluster, &objects).await?;
    let parse = |object| ParsedPod { pod: Arc::new(snapshot.cluster.parse_pod(object)), object };
    let pods: Vec<_> = objects.iter().map(parse).collect();

    let mut facts = Vec::new();
    if let Some(Workload { kind, why_pods_are_missing }) = workload {
        facts.push(Fact::line(kind, format!("{}/{name}", client.default_namespace())));
        facts.push(Fact::lines("Pods", counts_by_state(&snapshot.cluster, &pods)));
        if let Some(why) = why_pods_are_missing {
            facts.push(Fact::line("Why", why));
        }
    }
    if let Some(parsed) = pod_to_explain(&pods) {
        let user = user_to_show(&client, &operator_namespace, &parsed.pod).await?;
        facts.extend(pod_facts(snapshot, parsed, user));
    }
    fact::render(facts, format)
}

/// Of a workload's pods, the oldest that waits says the most. If no pod waits, the newest does.
fn pod_to_explain<'a>(pods: &'a [ParsedPod<'a>]) -> Option<&'a ParsedPod<'a>> {
    let oldest_waiting =
        pods.iter().filter(|parsed| parsed.is_waiting()).min_by_key(|parsed| parsed.pod.created);
    oldest_waiting.or_else(|| pods.iter().max_by_key(|parsed| parsed.pod.created))
}

/// Another user's name is shown only to a caller who could read it in the ledger.
async fn user_to_show<'a>(
    client: &Client,
    operator_namespace: &str,
    pod: &'a Pod,
) -> anyhow::Result<&'a str> {
    let may_see_name = pod.user.is_empty()
        || pod.user == own_username(client).await?
        || may_read_ledger(client, operator_namespace).await?;
    Ok(if may_see_name { &pod.user } else { "(another user)" })
}

/// How many of a workload's pods are in each state, and wait for each reason.
fn counts_by_state(cluster: &Cluster, pods: &[ParsedPod]) -> Vec<String> {
    if pods.is_empty() {
        return vec!["none".into()];
    }
    let mut counts = BTreeMap::<_, usize>::new();
    for parsed @ ParsedPod { pod, object } in pods {
        let state = pod_display::state(pod, object);
        let reason =
            if parsed.is_waiting() { Some(pod_display::waiting(cluster, pod, object).word) } else { None };
        *counts.entry((state, reason)).or_default() += 1;
    }
    let lines = counts.into_iter().map(|((state, reason), count)| match reason {
        Some(reason) => format!("{count} {state} ({reason})"),
        None => format!("{count} {state}"),
    });
    lines.collect()
}

fn pod_facts(snapshot: Snapshot, parsed: &ParsedPod, user: &str) -> Vec<Fact> {
    let ParsedPod { pod, object } = parsed;
    let plan = snapshot.plan_of(&pod.uid).cloned();
    let cluster = snapshot.cluster;
    let now = now();
    let mut facts = vec![
        Fact::line("Pod", format!("{}/{}", pod.namespace, pod.name)),
        Fact::line("User", user),
        Fact::line("State", pod_display::state(pod, object)),
        Fact::line("TRES", pod_display::tres(&cluster, pod, object)),
        Fact::lines("Changes", annotation_items(object, keys::CHANGES)),
    ];
    if let Some(node) = &pod.node {
        facts.push(Fact::line("Node", node.as_str()));
        facts.extend(bound_pod_facts(&cluster, parsed, now));
    } else if !object.is_finished() {
        facts.extend(waiting::facts(cluster, pod, object, plan, now));
    }
    facts
}

/// The items of an annotation that separates them with `; `.
fn annotation_items(object: &PodObject, key: &str) -> Vec<String> {
    let Some(text) = object.annotation(key) else { return Vec::new() };
    text.split("; ").map(String::from).collect()
}

fn bound_pod_facts(cluster: &Cluster, ParsedPod { pod, object }: &ParsedPod, now: Time) -> Vec<Fact> {
    let mut facts = Vec::new();
    if let Some(name) = &pod.inside {
        let reservation = cluster.reservation_of(pod);
        let mut text = name.to_string();
        if reservation.is_some() {
            let due = TimedPod::new(pod, PodState::Bound, reservation, now).due;
            text += &format!(", until {}", times::local(due));
        }
        facts.push(Fact::line("Reservation", text));
    }
    if !object.is_finished() {
        facts.push(Fact::line("Time left", pod_display::time_left(cluster, pod, now)));
    }
    let charged_to = annotation_items(object, keys::CHARGED_TO);
    let billed_to = charged_to.iter().map(|policies| format!("GresPolicy {policies}, for its TRES"));
    facts.push(Fact::lines("Billed to", billed_to.collect()));
    if object.is_finished()
        && let Some(end) = recorded_end(object)
        && let Some(record) = PodRecord::of(cluster, pod, Some(object), end)
    {
        facts.extend([
            Fact::line("Start", times::local(record.start)),
            Fact::line("End", times::local(record.end)),
            Fact::line("Ended as", record.state),
            Fact::line("Charge", format!("{} (TRES-minutes)", record.charge)),
        ]);
    }
    facts
}
