//! `queue`: pods that run or wait.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use kube::Api;
use kube::api::ListParams;
use serde_json::json;

use super::connection::{Target, load_claims, load_namespace, snapshot};
use super::output::{self, Format, Table};
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::gangs::MemberState;
use crate::model::node::Node;
use crate::model::node_info::PodState;
use crate::model::pod::Pod;
use crate::model::pod::diagnosis::{Diagnosis, our_reasons, scheduler_said};
use crate::model::tres_list::show_tres;
use crate::parse::time::{NEVER, Time};
use crate::quota::ledger::key_of;
use crate::runtime::clock::now;
use crate::scheduling::unschedulable;
use crate::scheduling::why::Reason;

/// As text, waiting pods of one controller that are alike share the row of the first.
pub async fn run(target: &Target, format: Format) -> anyhow::Result<Table> {
    let folds = format == Format::Text;
    let client = target.connect().await?;
    let mut snapshot = snapshot(&client).await?;
    let mut cluster = std::mem::take(&mut snapshot.cluster);
    let now = now();
    let api = if target.all_namespaces {
        Api::<PodObject>::all(client.clone())
    } else {
        Api::default_namespaced(client.clone())
    };
    let objects =
        api.list(&ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed")).await?.items;
    load_claims(&client, &mut cluster, &objects).await?;
    let mut pods: Vec<_> =
        objects.iter().map(|object| (Arc::new(cluster.parse_pod(object)), object)).collect();
    if cluster.policies().next().is_some() {
        let unplaced = pods.iter().filter(|(pod, _)| pod.node.is_none());
        for name in unplaced.map(|(pod, _)| &pod.namespace).collect::<BTreeSet<_>>() {
            load_namespace(&client, &mut cluster, name).await?;
        }
    }
    for (pod, _) in &pods {
        if let Some(&used) = snapshot.usage_of_users.get(&key_of(&pod.uid)) {
            let standing = Arc::make_mut(&mut cluster.standings).entry(pod.namespace.clone()).or_default();
            standing.users.insert(pod.user.clone(), used);
        }
    }
    for (pod, _) in pods.iter().filter(|(pod, _)| pod.deletion_timestamp.is_none()) {
        cluster.gangs.set(pod, if pod.node.is_some() { MemberState::Placed } else { MemberState::Waiting });
    }
    // Only the leader knows the order of the pods that were made in one second, and its plans show it.
    let start = |pod: &Pod| snapshot.plan_of(&pod.uid).map_or(NEVER, |plan| plan.start);
    pods.sort_by_cached_key(|(pod, _)| (pod.node.is_some(), cluster.position(pod, now), start(pod)));
    let (mut rows, mut arrays) = (Vec::<Row>::new(), HashMap::new());
    for (index, (pod, object)) in pods.iter().enumerate() {
        let array =
            object.controller().filter(|_| folds && pod.node.is_none() && pod.deletion_timestamp.is_none());
        let first = array.map(|owner| *arrays.entry((&owner.uid, &pod.amounts)).or_insert(rows.len()));
        match first.and_then(|first| rows.get_mut(first)) {
            Some(row) => row.more += 1,
            None => {
                rows.push(Row { pod, object, position: pod.node.is_none().then_some(index + 1), more: 0 })
            }
        }
    }
    let row = |Row { pod, object, position, more }: &Row| {
        let reservation = pod.inside.as_ref().or(pod.constraints().reservation.as_ref());
        let reason = pod.node.is_none().then(|| waiting(&cluster, pod, object).word);
        let name = if *more > 0 { format!("{} (+{more})", pod.name) } else { pod.name.to_string() };
        let plan = if pod.node.is_none() { snapshot.plan_of(&pod.uid) } else { None };
        json!([
            pod.namespace,
            name,
            state(pod, object),
            tres(&cluster, pod, object),
            time_left(&cluster, pod, now),
            reservation,
            pod.node,
            reason,
            pod.opt_ins.as_ref().and_then(|opt_ins| opt_ins.partition.as_ref()),
            pod.priority,
            position,
            output::clock(now - pod.created),
            plan.map(|plan| output::time_for(format, plan.start))
        ])
    };
    let namespace = if target.all_namespaces { "namespace" } else { "+namespace" };
    let columns = vec![
        namespace,
        "name",
        "state",
        "tres",
        "timeLeft",
        "reservation",
        "node",
        "reason",
        "+partition",
        "+priority",
        "position",
        "age",
        "plannedStart",
    ];
    Ok(Table { name: "pods", columns, rows: rows.iter().map(row).collect() })
}

struct Row<'a> {
    pod: &'a Arc<Pod>,
    object: &'a PodObject,
    /// Among the waiting pods that are listed.
    position: Option<usize>,
    /// How many more pods the row stands for.
    more: usize,
}

pub fn state<'a>(pod: &Pod, object: &'a PodObject) -> &'a str {
    match object.status.phase.as_str() {
        _ if pod.deletion_timestamp.is_some() => "Terminating",
        "Pending" if pod.node.is_some() => "Starting",
        phase => phase,
    }
}

/// The TRES that the pod was given at its binding, or else what it asks for.
pub fn tres(cluster: &Cluster, pod: &Pod, object: &PodObject) -> String {
    object.annotation(keys::ALLOC_TRES).map(Into::into).unwrap_or_else(|| {
        let mut named = cluster.catalog.name_amounts(&pod.amounts, &Node::default());
        named.extend(pod.constraints().wants.iter().filter(|(_, amount)| *amount > 0).cloned());
        show_tres(named.iter().map(|(tres, amount)| (tres, *amount)))
    })
}

/// The time until the pod's own limit or, once it runs, the end of its reservation, whichever comes first.
pub fn time_left(cluster: &Cluster, pod: &Arc<Pod>, now: Time) -> String {
    let by_limit = pod.started.unwrap_or(now).min(now).saturating_add(pod.limit);
    let end = by_limit.min(TimedPod::new(pod, PodState::Bound, cluster.reservation_of(pod), now).due);
    output::clock(if end == NEVER { NEVER } else { end - now })
}

/// Why a pod waits, as every view gives it.
pub struct Waiting<'a> {
    /// Slurm's word.
    pub word: &'a str,
    pub text: String,
    /// `None` if the leader has not said why yet, or does not follow the pod. The text is then the scheduler's.
    pub reason: Option<Reason>,
}

pub fn waiting<'a>(cluster: &Cluster, pod: &Arc<Pod>, object: &'a PodObject) -> Waiting<'a> {
    if pod.constraints().gated && !pod.constraints().is_queued {
        let text = "it has scheduling gates, which whoever added them must remove".into();
        return Waiting { word: "SchedulingGated", text, reason: None };
    }
    // A scheduler's message does not tell a node that is too small from one that is full.
    let never = || unschedulable::never_fits(cluster, pod).map(Reason::from);
    match Reason::on(object).or_else(never) {
        Some(reason) => {
            Waiting { word: reason.refusal.reason(), text: reason.refusal.to_string(), reason: Some(reason) }
        }
        None => Waiting { word: schedulers_word(object), text: scheduler_said(object).into(), reason: None },
    }
}

/// Slurm's word for what the scheduler last said.
fn schedulers_word(object: &PodObject) -> &str {
    let Some(said) = object.condition("PodScheduled") else { return "None" };
    let lacks_room = Diagnosis::of(object).lacks_room.then_some("Resources");
    // Prefer any other reason to these two, which are about nodes that the pod could never use.
    let words = our_reasons(scheduler_said(object)).chain(lacks_room);
    let telling = words.min_by_key(|word| ["BadConstraints", "PartitionConfig"].contains(word));
    telling.unwrap_or(if said.reason == "Unschedulable" { "BadConstraints" } else { &said.reason })
}
