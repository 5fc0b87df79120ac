//! Records what the API server shows, and judges it afterwards. Nothing here uses the operator's code.

mod bindings;
mod history;
mod usage;
mod waiting;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use self::history::{Booking, Change, Node, Pod, Record};
pub use self::waiting::LONGEST_WAIT;

pub const RULES: [&str; 11] = [
    "node capacity",
    "double booking",
    "reserved capacity",
    "backfill",
    "owners' cap",
    "headroom",
    "minimum",
    "grpTres",
    "budget",
    "usage",
    "waiting",
];

/// A status follows the leader's decision, so a booking is relied on only this far from a change.
const LAG: f64 = 2.0;

pub struct Recorder {
    changes: Arc<Mutex<Vec<Change>>>,
    _watches: JoinSet<()>,
}

#[derive(Default)]
pub struct Report {
    /// How often each rule was put to the test.
    pub judged: BTreeMap<&'static str, usize>,
    pub faults: Vec<String>,
}

impl Report {
    fn check(&mut self, rule: &'static str, holds: bool, fault: impl FnOnce() -> String) {
        *self.judged.entry(rule).or_default() += 1;
        self.faults.extend((!holds).then(|| format!("{rule}: {}", fault())));
    }
}

/// The cluster at one point of its history.
#[derive(Default)]
struct View<'a> {
    at: f64,
    /// Those that are not finished.
    pods: BTreeMap<&'a str, &'a Pod>,
    nodes: BTreeMap<&'a str, &'a Node>,
    /// With the times from and until which each was as it is.
    bookings: BTreeMap<&'a str, (&'a Booking, f64, f64)>,
}

impl<'a> View<'a> {
    fn on(&self, node: &str) -> impl Iterator<Item = &'a Pod> + Clone {
        self.pods.values().copied().filter(move |pod| pod.node.as_deref() == Some(node))
    }

    /// The bookings that surely hold part of a node.
    fn sure_of(&self, node: &str) -> Vec<(&'a str, &'a Booking)> {
        let sure = self.bookings.iter().filter(|(_, (booking, from, until))| {
            booking.is_settled
                && booking.shares.contains_key(node)
                && (from + LAG..until - LAG).contains(&self.at)
        });
        sure.map(|(name, (booking, ..))| (*name, *booking)).collect()
    }
}

impl Recorder {
    pub fn start(client: &Client) -> Self {
        let (changes, mut watches) = (Arc::new(Mutex::new(Vec::new())), JoinSet::new());
        let mut watch = |group, version, kind, fields, read: fn(&Value) -> Record| {
            let api = Api::<DynamicObject>::all_with(
                client.clone(),
                &ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)),
            );
            let (events, changes) =
                (watcher(api, watcher::Config::default().fields(fields)).default_backoff(), changes.clone());
            watches.spawn(events.for_each(move |event| {
                let is_gone = matches!(event, Ok(watcher::Event::Delete(_)));
                if let Ok(
                    watcher::Event::Apply(object)
                    | watcher::Event::InitApply(object)
                    | watcher::Event::Delete(object),
                ) = event
                {
                    let (revision, at) = (
                        object.resource_version().unwrap().parse().unwrap(),
                        jiff::Timestamp::now().as_duration().as_secs_f64(),
                    );
                    changes.lock().push(Change {
                        revision,
                        at,
                        name: object.name_any(),
                        is_gone,
                        record: read(&json!(object)),
                    });
                }
                std::future::ready(())
            }));
        };
        watch("", "v1", "Pod", "", Pod::read);
        watch("", "v1", "Node", "", Node::read);
        watch("gres.dev", "v1alpha1", "GpuReservation", "", Booking::read);
        watch("gres.dev", "v1alpha1", "GresPolicy", "", |policy| {
            Record::Policy(json!({"spec": policy["spec"], "status": policy["status"]}))
        });
        watch("coordination.k8s.io", "v1", "Lease", "metadata.name=gres-operator", |lease| {
            Record::Lease(lease["spec"]["leaseTransitions"].as_i64().unwrap())
        });
        Self { changes, _watches: watches }
    }

    pub fn judge(self) -> Report {
        let mut changes = std::mem::take(&mut *self.changes.lock());
        changes.sort_by_key(|change| change.revision);
        let (mut view, mut report, gaps) = (View::default(), Report::default(), leaderless(&changes));
        let mut waiting = waiting::Waiting::default();
        for (index, change @ Change { name, is_gone, .. }) in changes.iter().enumerate() {
            // Once for each second that has passed.
            while view.at > 0.0 && view.at.floor() + 1.0 <= change.at {
                view.at = view.at.floor() + 1.0;
                waiting.sample(&view, &gaps, &mut report);
                bindings::check_bookings(&view, &mut report);
            }
            view.at = view.at.max(change.at);
            match &change.record {
                Record::Pod(pod) if *is_gone || pod.is_finished => drop(view.pods.remove(name.as_str())),
                Record::Pod(pod) => {
                    let was_unbound = view.pods.insert(name, pod).is_none_or(|old| old.node.is_none());
                    pod.node
                        .iter()
                        .filter(|_| was_unbound)
                        .for_each(|node| bindings::check(&view, pod, node, &mut report));
                }
                Record::Node(node) => drop(view.nodes.insert(name, node)),
                Record::Booking(_) if *is_gone => drop(view.bookings.remove(name.as_str())),
                Record::Booking(booking)
                    if view.bookings.get(name.as_str()).is_none_or(|(old, ..)| *old != booking) =>
                {
                    let differs = |later: &&Change| {
                        later.name == *name
                            && (later.is_gone
                                || !matches!(&later.record, Record::Booking(same) if same == booking))
                    };
                    let until = changes[index..].iter().find(differs).map_or(f64::MAX, |later| later.at);
                    view.bookings.insert(name, (booking, change.at, until));
                }
                _ => {}
            }
        }
        usage::check(&changes, &gaps, &mut report);
        report
    }
}

/// From each leader's last word until the next one's first.
fn leaderless(changes: &[Change]) -> Vec<(f64, f64)> {
    let terms = changes.iter().filter_map(|change| {
        if let Record::Lease(term) = change.record { Some((term, change.at)) } else { None }
    });
    Vec::from_iter(terms)
        .windows(2)
        .filter(|pair| pair[0].0 != pair[1].0)
        .map(|pair| (pair[0].1, pair[1].1))
        .collect()
}
