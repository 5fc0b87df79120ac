//! `queue`: pods that run or wait.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use kube::api::ListParams;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::connection::Target;
use super::connection::snapshot::{Snapshot, load_claims, load_namespace, snapshot};
use super::output::{Format, Table, times};
use super::pod_display;
use crate::api::objects::PodObject;
use crate::model::cluster::Cluster;
use crate::model::gangs::MemberState;
use crate::model::pod::Pod;
use crate::parse::digest;
use crate::parse::time::{NEVER, Time};
use crate::quota::ledger::key_of;
use crate::runtime::clock::now;

struct Row<'a> {
    pod: Arc<Pod>,
    object: &'a PodObject,
    /// The pod's place among the waiting pods that are listed, from 1.
    position: Option<usize>,
    /// How many more pods the row stands for.
    more: usize,
}

pub async fn run(target: &Target, format: Format) -> anyhow::Result<Table> {
    let client = target.connect().await?;
    let mut snapshot = snapshot(&client).await?;
    let now = now();
    let objects = list_unfinished_pods(&client, target).await?;
    load_claims(&client, &mut snapshot.cluster, &objects).await?;
    let mut rows: Vec<_> = objects.iter().map(|object| Row::new(&snapshot.cluster, object)).collect();
    load_namespaces_of_waiting_pods(&client, &mut snapshot.cluster, &rows).await?;
    record_usage_and_gangs(&mut snapshot, &rows);
    put_in_queue_order(&mut rows, &snapshot, now);
    if format == Format::Text {
        rows = fold_alike_pods(rows);
    }
    let columns = vec![
        if target.all_namespaces { "namespace" } else { "+namespace" },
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
    let rows = rows.iter().map(|row| row.cells(&snapshot, now, format)).collect();
    Ok(Table { name: "pods", columns, rows })
}

async fn list_unfinished_pods(client: &Client, target: &Target) -> anyhow::Result<Vec<PodObject>> {
    let api = if target.all_namespaces {
        Api::<PodObject>::all(client.clone())
    } else {
        Api::default_namespaced(client.clone())
    };
    let unfinished = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    Ok(api.list(&unfinished).await?.items)
}

/// A namespace's labels only select policies, so with no policies nothing is read.
async fn load_namespaces_of_waiting_pods(
    client: &Client,
    cluster: &mut Cluster,
    rows: &[Row<'_>],
) -> anyhow::Result<()> {
    if cluster.policies().next().is_none() {
        return Ok(());
    }
    let waiting = rows.iter().filter(|row| row.pod.node.is_none());
    let namespaces: BTreeSet<_> = waiting.map(|row| &row.pod.namespace).collect();
    for namespace in namespaces {
        load_namespace(client, cluster, namespace).await?;
    }
    Ok(())
}

/// Tells the cluster what the queue's order depends on: each user's usage, and the members of each gang.
fn record_usage_and_gangs(snapshot: &mut Snapshot, rows: &[Row]) {
    let cluster = &mut snapshot.cluster;
    for Row { pod, .. } in rows {
        if let Some(&used) = snapshot.usage_of_users.get(&key_of(&pod.uid)) {
            let standing = Arc::make_mut(&mut cluster.standings).entry(pod.namespace.clone()).or_default();
            standing.users.insert(pod.user.clone(), used);
        }
        if pod.deletion_timestamp.is_none() {
            let state = if pod.node.is_some() { MemberState::Placed } else { MemberState::Waiting };
            cluster.gangs.set(pod, state);
        }
    }
}

/// Puts the waiting pods first, and numbers them.
fn put_in_queue_order(rows: &mut [Row], snapshot: &Snapshot, now: Time) {
    // Only the leader knows who is within a guarantee. It says so for one pod of those that are alike.
    let kind_of = |pod: &Pod| {
        let gang = pod.gang.as_ref().map(|gang| gang.key.clone());
        (pod.namespace.clone(), digest((gang, &pod.amounts, pod.traits.preemptible)))
    };
    let mut classes = HashMap::new();
    for Row { pod, .. } in rows.iter() {
        if let Some(&class) = snapshot.classes.get(&key_of(&pod.uid)) {
            classes.insert(kind_of(pod), class);
        }
    }
    rows.sort_by_cached_key(|Row { pod, .. }| {
        let mut position = snapshot.cluster.position(pod, now);
        position.class =
            classes.get(&kind_of(pod)).map_or(position.class, |&class| class.min(position.class));
        // Only the leader knows the order of the pods that were made in one second, and its plans show that order.
        let planned_start = snapshot.plan_of(&pod.uid).map_or(NEVER, |plan| plan.start);
        (pod.node.is_some(), position, planned_start)
    });
    for (index, row) in rows.iter_mut().enumerate() {
        if row.pod.node.is_none() {
            row.position = Some(index + 1);
        }
    }
}

/// Waiting pods that have the same controller and the same requests share the row of the first of them.
fn fold_alike_pods(rows: Vec<Row>) -> Vec<Row> {
    let mut folded = Vec::<Row>::new();
    let mut first_rows = HashMap::<_, usize>::new();
    for row in rows {
        if row.pod.node.is_none()
            && row.pod.deletion_timestamp.is_none()
            && let Some(controller) = row.object.controller()
        {
            let key = (&controller.uid, row.pod.amounts.clone());
            if let Some(&first) = first_rows.get(&key) {
                folded[first].more += 1;
                continue;
            }
            first_rows.insert(key, folded.len());
        }
        folded.push(row);
    }
    folded
}

impl<'a> Row<'a> {
    fn new(cluster: &Cluster, object: &'a PodObject) -> Self {
        Self { pod: Arc::new(cluster.parse_pod(object)), object, position: None, more: 0 }
    }

    fn cells(&self, snapshot: &Snapshot, now: Time, format: Format) -> Value {
        let Self { pod, object, position, more } = self;
        let cluster = &snapshot.cluster;
        let name = if *more > 0 { format!("{} (+{more})", pod.name) } else { pod.name.to_string() };
        let reservation = pod.inside.as_ref().or(pod.constraints().reservation.as_ref());
        let partition = pod.opt_ins.as_ref().and_then(|opt_ins| opt_ins.partition.as_ref());
        let mut reason = None;
        let mut planned_start = None;
        if pod.node.is_none() {
            reason = Some(pod_display::waiting(cluster, pod, object).word);
            planned_start = snapshot.plan_of(&pod.uid).map(|plan| times::for_table(format, plan.start));
        }
        let since = if pod.node.is_none() { pod.age().created } else { pod.created };
        json!([
            pod.namespace,
            name,
            pod_display::state(pod, object),
            pod_display::tres(cluster, pod, object),
            pod_display::time_left(cluster, pod, now),
            reservation,
            pod.node,
            reason,
            partition,
            pod.priority,
            position,
            times::duration(now - since),
            planned_start
        ])
    }
}
