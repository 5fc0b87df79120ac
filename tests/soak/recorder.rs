//! Keeps every change that the API server shows.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;

use crate::checker::history::{Change, Record};
use crate::checker::{Report, Tolerances, judge};

/// Group, version, kind and field selector.
const WATCHED: [[&str; 4]; 9] = [
    ["", "v1", "Pod", ""],
    ["", "v1", "Node", ""],
    ["", "v1", "Event", "reason=Evicted,source=gres-operator"],
    ["resource.k8s.io", "v1", "ResourceSlice", ""],
    ["resource.k8s.io", "v1", "ResourceClaim", ""],
    ["gres.dev", "v1alpha1", "GpuReservation", ""],
    ["gres.dev", "v1alpha1", "GpuBooking", ""],
    ["gres.dev", "v1alpha1", "GresPolicy", ""],
    ["coordination.k8s.io", "v1", "Lease", "metadata.namespace=gres-system"],
];

#[derive(Clone)]
struct Revision {
    /// That of etcd, which orders changes of every kind.
    number: u64,
    change: Change,
    /// What the checker does not read, but a reader of the history needs: a pod's reasons, and when it was woken.
    remarks: String,
}

pub struct Recorder {
    changes: Arc<Mutex<Vec<Revision>>>,
    _watches: JoinSet<()>,
}

impl Recorder {
    pub fn start(client: &Client) -> Self {
        let changes = Arc::<Mutex<_>>::default();
        let watches = WATCHED.map(|watched| record(client.clone(), watched, changes.clone()));
        Self { changes, _watches: watches.into_iter().collect() }
    }

    /// It leaves the history among the logs.
    pub fn judge(self, logs: &Path, unanswered: &[Range<f64>]) -> Report {
        let mut changes = std::mem::take(&mut *self.changes.lock());
        changes.sort_by_key(|revision| revision.number);
        let lines = Vec::from_iter(
            changes
                .iter()
                .map(|Revision { number, change, remarks }| format!("{number} {change:?} {remarks}")),
        );
        std::fs::write(logs.join("history.log"), lines.join("\n")).unwrap();
        judge(changes.into_iter().map(|revision| revision.change).collect(), unanswered, Tolerances::SOAK)
    }
}

pub fn now() -> f64 {
    jiff::Timestamp::now().as_duration().as_secs_f64()
}

fn remarks(object: &DynamicObject) -> String {
    let keys = ["gres.dev/woken", "queue.gres.dev/reason"];
    let mut remarks =
        Vec::from_iter(keys.iter().filter_map(|key| object.annotations().get(*key).map(String::as_str)));
    let conditions = object.data["status"]["conditions"].as_array().into_iter().flatten();
    let unscheduled = conditions.filter(|condition| condition["reason"] == "Unschedulable");
    remarks.extend(unscheduled.filter_map(|condition| condition["message"].as_str()));
    remarks.join(" | ")
}

async fn record(
    client: Client,
    [group, version, kind, fields]: [&str; 4],
    changes: Arc<Mutex<Vec<Revision>>>,
) {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    let api = Api::<DynamicObject>::all_with(client, &resource);
    let mut events = watcher::watcher(api, watcher::Config::default().fields(fields)).boxed();
    // The last change of each object, and the objects that a new list has not shown yet.
    let (mut known, mut unlisted) = (HashMap::<String, Revision>::new(), HashMap::new());
    let mut broke_at = 0;
    while let Some(event) = events.next().await {
        let at = now();
        let (object, is_gone) = match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => (object, false),
            Ok(Event::Delete(object)) => (object, true),
            Ok(Event::Init) => {
                unlisted = known.clone();
                broke_at = known.values().map(|last| last.number).max().unwrap_or(0);
                continue;
            }
            // They went while the watch was broken, and are taken to have gone first.
            Ok(Event::InitDone) => {
                for (name, last) in unlisted.drain().filter(|(_, last)| !last.change.is_gone) {
                    known.remove(&name);
                    changes.lock().push(Revision {
                        number: broke_at,
                        change: Change { at, is_gone: true, ..last.change },
                        remarks: last.remarks,
                    });
                }
                continue;
            }
            // With no back-off, little happens unseen after a restart of the API server.
            Err(_) => {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        let (name, revision) = (object.name_any(), object.resource_version().unwrap().parse().unwrap());
        unlisted.remove(&name);
        if known.get(&name).is_none_or(|last| last.number != revision) {
            let change =
                Change { at, name: name.clone(), is_gone, record: Record::read(kind, &json!(object)) };
            let revision = Revision { number: revision, change, remarks: remarks(&object) };
            known.insert(name, revision.clone());
            changes.lock().push(revision);
        }
    }
}
