//! Follows the cluster by watches, so that an open page costs the API server little.
//!
//! A connection that has gone silent looks just like a cluster in which nothing happens. So each watch lasts only a
//! few seconds, and what it has shown counts as live only while such watches keep ending in good order.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use futures::{StreamExt, TryStreamExt};
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::api::booking::key;
use crate::api::dra::{ClassObject, SliceObject};
use crate::api::objects::NodeObject;
use crate::api::{GpuBooking, GpuReservation, GresPolicy, TieredResource, keys};
use crate::parse::Name;
use crate::plugin::connection::snapshot::{Listed, Snapshot, summary};

const WATCH_SECONDS: u32 = 4;
/// A watch that has not ended by then has lost its connection.
const WATCH_DEADLINE: Duration = Duration::from_secs(7);
const LIST_DEADLINE: Duration = Duration::from_secs(60);
/// Objects count as live for so long after they were last known to be current.
const LIVE_FOR: Duration = Duration::from_secs(10);

pub struct Live {
    home: String,
    dra: Option<(Followed<SliceObject>, Followed<ClassObject>)>,
    nodes: Followed<NodeObject>,
    policies: Followed<GresPolicy>,
    tiered: Followed<TieredResource>,
    reservations: Followed<GpuReservation>,
    bookings: Followed<GpuBooking>,
}

impl Live {
    /// `home` is the operator's namespace.
    pub async fn start(client: &Client, home: String) -> anyhow::Result<Self> {
        let dra = async {
            match tokio::try_join!(Followed::start(client), Followed::start(client)) {
                Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404) => {
                    Ok(None)
                }
                both => both.map(Some),
            }
        };
        let (dra, nodes, policies, tiered, reservations, bookings) = tokio::try_join!(
            dra,
            Followed::start(client),
            Followed::start(client),
            Followed::start(client),
            Followed::start(client),
            Followed::start(client),
        )?;
        Ok(Self { home, dra, nodes, policies, tiered, reservations, bookings })
    }

    /// The cluster as it is now. It is an error if any part may be out of date.
    pub async fn snapshot(&self, client: &Client) -> anyhow::Result<Snapshot> {
        let parts = summary(client, &self.home).await?;
        let dra = match &self.dra {
            Some((slices, classes)) => Some((slices.all()?, classes.all()?)),
            None => None,
        };
        let bookings =
            self.bookings.all()?.into_iter().map(|booking| Arc::new(GpuReservation::from(&*booking)));
        let listed = Listed {
            dra,
            nodes: self.nodes.all()?,
            policies: self.policies.all()?,
            tiered: self.tiered.all()?,
            reservations: self.reservations.all()?.into_iter().chain(bookings).collect(),
        };
        Ok(Snapshot::of(&listed).with_pods(&parts))
    }

    /// The reservation or the booking that has this key, as it was last seen.
    pub fn object(&self, key: &str) -> Option<GpuReservation> {
        let booking = self.bookings.0.lock().objects.get(key).map(|booking| GpuReservation::from(&**booking));
        booking.or_else(|| self.reservations.0.lock().objects.get(key).cloned().map(Arc::unwrap_or_clone))
    }

    /// The reservation or the booking that this request of the form has made.
    pub fn made_by(&self, request: &str) -> Option<GpuReservation> {
        self.object(&self.bookings.key_made_by(request).or_else(|| self.reservations.key_made_by(request))?)
    }
}

/// The objects of one kind.
#[derive(Clone)]
struct Followed<K>(Arc<Mutex<Seen<K>>>);

struct Seen<K> {
    /// By name, or by `NAMESPACE/NAME`.
    objects: BTreeMap<Name, Arc<K>>,
    /// The resource version from which the next watch goes on. `None` if the objects must be listed again.
    version: Option<String>,
    /// By the wall clock, which unlike the monotonic one runs on while a laptop sleeps.
    current_at: SystemTime,
    /// Why the API server last refused to show them.
    refusal: Option<String>,
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Followed<K> {
    async fn start(client: &Client) -> anyhow::Result<Self> {
        let api = Api::<K>::all(client.clone());
        let seen =
            Seen { objects: BTreeMap::new(), version: None, current_at: SystemTime::now(), refusal: None };
        let followed = Self(Arc::new(Mutex::new(seen)));
        followed.list(&api).await.with_context(|| format!("cannot list {}", K::plural(&())))?;
        tokio::spawn(followed.clone().follow(api));
        Ok(followed)
    }

    fn all(&self) -> anyhow::Result<Vec<Arc<K>>> {
        let seen = self.0.lock();
        if seen.current_at.elapsed().unwrap_or_default() > LIVE_FOR {
            bail!(seen.refusal.clone().unwrap_or("the connection to the cluster was interrupted".into()));
        }
        Ok(seen.objects.values().cloned().collect())
    }

    fn key_made_by(&self, request: &str) -> Option<Name> {
        let seen = self.0.lock();
        let is_made_by =
            |object: &K| object.annotations().get(keys::REQUEST).is_some_and(|own| own == request);
        seen.objects.iter().find(|(_, object)| is_made_by(object)).map(|(key, _)| key.clone())
    }

    async fn follow(self, api: Api<K>) {
        loop {
            let version = self.0.lock().version.clone();
            let outcome = match version {
                Some(version) => tokio::time::timeout(WATCH_DEADLINE, self.watch(&api, &version)).await,
                None => tokio::time::timeout(LIST_DEADLINE, self.list(&api)).await,
            };
            let Ok(Err(error)) = outcome else { continue };
            if let kube::Error::Api(status) = error {
                let mut seen = self.0.lock();
                seen.version = None;
                seen.refusal = (status.code == 403).then_some(status.message);
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn list(&self, api: &Api<K>) -> kube::Result<()> {
        let list = api.list(&ListParams::default()).await?;
        let objects = list.items.into_iter().map(|object| (key_of(&object), Arc::new(object))).collect();
        let version = list.metadata.resource_version;
        *self.0.lock() = Seen { objects, version, current_at: SystemTime::now(), refusal: None };
        Ok(())
    }

    async fn watch(&self, api: &Api<K>, version: &str) -> kube::Result<()> {
        let began = SystemTime::now();
        let mut events = api.watch(&WatchParams::default().timeout(WATCH_SECONDS), version).await?.boxed();
        while let Some(event) = events.try_next().await? {
            let mut seen = self.0.lock();
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    seen.version = object.resource_version();
                    seen.objects.insert(key_of(&object), Arc::new(object));
                }
                WatchEvent::Deleted(object) => {
                    seen.version = object.resource_version();
                    seen.objects.remove(&key_of(&object));
                }
                WatchEvent::Bookmark(bookmark) => seen.version = Some(bookmark.metadata.resource_version),
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            }
        }
        // The client also ends the stream if the connection is cut, so a watch that ends early proves nothing.
        let length = Duration::from_secs(WATCH_SECONDS.into());
        match length.checked_sub(began.elapsed().unwrap_or_default()) {
            Some(early) if early > Duration::from_secs(1) => tokio::time::sleep(Duration::from_secs(1)).await,
            _ => self.0.lock().current_at = began + length,
        }
        Ok(())
    }
}

fn key_of(object: &impl ResourceExt) -> Name {
    match object.namespace() {
        Some(namespace) => key(&namespace, &object.name_any()),
        None => object.name_any().into(),
    }
}
