//! The watches that feed the state.
//!
//! Each object is reduced to a record as it arrives. A relist updates records in place and then
//! removes those that it did not see, so it never holds two copies of the cluster.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{self, BoxFuture};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, LimitRange, Namespace};
use kube::api::{ApiResource, GroupVersionKind, NotUsed, Object};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher;
use kube::{Api, Resource, ResourceExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{State, ledgers};
use crate::api::objects::{NodeObject, PodObject, text_of};
use crate::api::{GpuReservation, GresPolicy, TieredResource};
use crate::grammar::Name;
use crate::operator::{Operator, now};
use crate::rules::Amounts;
use crate::rules::labels::Labels;
use crate::rules::node::Node;

/// Rules are judged by what the watches show, so a failed one is retried sooner than is usual.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// The API server ends each watch after so long, and it is resumed. Silence for longer means a dead connection.
pub const WATCH_SECONDS: u32 = 20;

/// How one kind of object enters the state.
pub struct Feed<K> {
    name: &'static str,
    labels: Option<&'static str>,
    key: fn(&K) -> String,
    keys: fn(&State) -> HashSet<Name>,
    apply: fn(&mut State, &K),
    remove: fn(&mut State, &Name),
}

pub fn pods() -> Feed<PodObject> {
    Feed {
        name: "pods",
        labels: None,
        key: |pod| pod.uid().unwrap_or_default(),
        keys: |state| state.pods.keys().cloned().collect(),
        apply: State::apply_pod,
        remove: State::remove_pod,
    }
}

pub fn nodes() -> Feed<NodeObject> {
    Feed::by_name(
        "nodes",
        |state| state.cluster.sites().map(|site| site.node.name.clone()).collect(),
        |state, node| state.cluster.observe_node(Node::parse(node), state.now),
        |state, name| state.cluster.set_node(Node { name: name.clone(), ..Node::default() }),
    )
}

pub async fn run(operator: Arc<Operator>) {
    let client = || operator.watch_client.clone();
    let (pods, nodes) = (pods(), nodes());
    let namespaces = Feed::<PartialObjectMeta<Namespace>>::by_name(
        "namespaces",
        |state| state.cluster.namespaces.keys().cloned().collect(),
        |state, space| state.set_namespace(space.name_any().into(), Some(Labels::new(Some(space.labels())))),
        |state, name| state.set_namespace(name.clone(), None),
    );
    let reservations = Feed::<GpuReservation>::by_name(
        "reservations",
        |state| state.objects.reservations.keys().cloned().collect(),
        |state, object| state.apply_reservation(object, now()),
        |state, name| state.remove_reservation(name, now()),
    );
    let policies = Feed::<GresPolicy>::by_name(
        "policies",
        |state| state.objects.policies.keys().cloned().collect(),
        State::apply_policy,
        State::remove_policy,
    );
    let tiered = Feed::<TieredResource>::by_name(
        "tiered resources",
        |state| state.objects.tiered.keys().cloned().collect(),
        State::apply_tiered,
        State::remove_tiered,
    );
    let ledgers = Feed::<ConfigMap> {
        labels: Some("gres.dev/ledger!=past,!gres.dev/published"),
        ..Feed::by_name(
            "ledgers",
            State::ledger_names,
            |state, map| {
                state.apply_ledger(&map.name_any(), map.resource_version(), text_of(map, ledgers::KEY));
            },
            State::remove_ledger,
        )
    };
    let limit_ranges = Feed::<LimitRange> {
        key: |range| format!("{}/{}", range.namespace().unwrap_or_default(), range.name_any()),
        ..Feed::by_name(
            "limit ranges",
            |state| {
                state
                    .cluster
                    .pod_ceilings
                    .keys()
                    .map(|(namespace, name)| format!("{namespace}/{name}").into())
                    .collect()
            },
            apply_limit_range,
            |state, key| {
                key.split_once('/').iter().for_each(|&(namespace, name)| {
                    _ = state.cluster.pod_ceilings.remove(&(namespace.into(), name.into()))
                })
            },
        )
    };
    // A replica waits for each of these, at its start and when it becomes leader.
    let required = [
        ledgers.require(&operator, Api::namespaced(client(), &operator.namespace)),
        limit_ranges.require(&operator, Api::all(client())),
        pods.require(&operator, Api::all(client())),
        nodes.require(&operator, Api::all(client())),
        namespaces.require(&operator, Api::all(client())),
        reservations.require(&operator, Api::all(client())),
        policies.require(&operator, Api::all(client())),
        tiered.require(&operator, Api::all(client())),
    ];
    tokio::join!(future::join_all(required), follow_dra(&operator));
}

fn apply_limit_range(state: &mut State, range: &LimitRange) {
    let key = (range.namespace().unwrap_or_default().into(), range.name_any().into());
    let for_pods = range.spec.iter().flat_map(|spec| &spec.limits).filter(|item| item.type_ == "Pod");
    let most = Amounts::parse(
        &for_pods
            .flat_map(|item| item.max.iter().flatten())
            .map(|(name, most)| (name.clone(), most.0.clone()))
            .collect(),
    );
    if most.is_empty() {
        state.cluster.pod_ceilings.remove(&key)
    } else {
        state.cluster.pod_ceilings.insert(key, most)
    };
}

impl<K> Feed<K> {
    /// `unseen` holds the keys that the present list has yet to show.
    pub fn take(&self, state: &mut State, unseen: &mut HashSet<Name>, event: watcher::Event<K>) {
        match event {
            watcher::Event::Init => *unseen = (self.keys)(state),
            watcher::Event::InitApply(object) | watcher::Event::Apply(object) => {
                unseen.remove((self.key)(&object).as_str());
                (self.apply)(state, &object);
            }
            watcher::Event::Delete(object) => (self.remove)(state, &(self.key)(&object).into()),
            watcher::Event::InitDone => {
                std::mem::take(unseen).iter().for_each(|key| (self.remove)(state, key))
            }
        }
    }
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static> Feed<K> {
    fn by_name(
        name: &'static str,
        keys: fn(&State) -> HashSet<Name>,
        apply: fn(&mut State, &K),
        remove: fn(&mut State, &Name),
    ) -> Self {
        Self { name, labels: None, key: K::name_any, keys, apply, remove }
    }

    fn require<'a>(&'a self, operator: &'a Operator, api: Api<K>) -> BoxFuture<'a, ()> {
        operator.lock().authority.listed.insert(self.name, None);
        self.follow(operator, api).boxed()
    }

    /// A new leader lists again, as its watch may be behind what its predecessor knew.
    async fn follow(&self, operator: &Operator, api: Api<K>) {
        let mut terms = operator.term.subscribe();
        loop {
            let term = *terms.borrow_and_update();
            tokio::select! {
                () = self.follow_in(term, operator, api.clone()) => {}
                _ = terms.changed() => {}
            }
        }
    }

    async fn follow_in(&self, term: u64, operator: &Operator, api: Api<K>) {
        let config = watcher::Config {
            label_selector: self.labels.map(Into::into),
            ..watcher::Config::default().page_size(250).timeout(WATCH_SECONDS)
        };
        let mut events = watcher(api, config).boxed();
        let mut pause = FIRST_PAUSE;
        let mut unseen = HashSet::new();
        while let Some(event) = events.next().await {
            let event = match event {
                Ok(event) => event,
                Err(error) => {
                    tracing::warn!(watch = self.name, %error, "a watch failed and will be retried");
                    tokio::time::sleep(pause).await;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                    continue;
                }
            };
            if !matches!(event, watcher::Event::Init) {
                pause = FIRST_PAUSE;
            }
            let mut state = operator.lock();
            let changes = state.cluster.changes();
            let is_listed = matches!(event, watcher::Event::InitDone);
            self.take(&mut state, &mut unseen, event);
            let listed = state.authority.listed.get_mut(self.name).filter(|_| is_listed);
            if listed.is_some_and(|listed| listed.replace(term) != Some(term)) {
                state.reconsider_all();
                operator.set_synced(state.authority.is_synced());
            }
            if state.cluster.changes() != changes {
                operator.changed.send_replace(());
            }
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
struct SliceSpec {
    driver: Name,
}

/// Notices GPUs that are served through DRA, in whichever version the cluster has.
async fn follow_dra(operator: &Operator) {
    const GROUP: &str = "resource.k8s.io";
    let version = loop {
        let groups = operator.client.list_api_groups().await.map(|list| list.groups).unwrap_or_default();
        let preferred =
            groups.into_iter().find(|group| group.name == GROUP).and_then(|group| group.preferred_version);
        match preferred.filter(|preferred| !preferred.version.contains("alpha")) {
            Some(preferred) => break preferred.version,
            None => tokio::time::sleep(Duration::from_secs(300)).await,
        }
    };
    let slices = Feed::<Object<SliceSpec, NotUsed>>::by_name(
        "resource slices",
        |state| state.cluster.dra_gpus.keys().cloned().collect(),
        |state, slice| state.cluster.set_dra_slice(slice.name_any().into(), Some(&slice.spec.driver)),
        |state, name| state.cluster.set_dra_slice(name.clone(), None),
    );
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, &version, "ResourceSlice"));
    slices.follow(operator, Api::all_with(operator.watch_client.clone(), &resource)).await;
}
