//! Follows the cluster by watches, so that an open page costs the API server little.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use anyhow::{Context, bail};
use futures::StreamExt;
use kube::api::ListParams;
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::api::booking::split;
use crate::api::dra::{ClassObject, SliceObject};
use crate::api::objects::NodeObject;
use crate::api::{GpuBooking, GpuReservation, GresPolicy, TieredResource};
use crate::plugin::connection::snapshot::{Listed, Snapshot, summary};

/// The kinds that the user may not watch, each with the API server's message.
type Refusals = Arc<Mutex<BTreeMap<String, String>>>;

pub struct Live {
    home: String,
    dra: Option<(Store<SliceObject>, Store<ClassObject>)>,
    nodes: Store<NodeObject>,
    policies: Store<GresPolicy>,
    tiered: Store<TieredResource>,
    reservations: Store<GpuReservation>,
    bookings: Store<GpuBooking>,
    refusals: Refusals,
}

impl Live {
    /// `home` is the operator's namespace.
    pub async fn start(client: &Client, home: String) -> anyhow::Result<Self> {
        let refusals = Refusals::default();
        let dra = async {
            match tokio::try_join!(follow(client, &refusals), follow(client, &refusals)) {
                Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404) => {
                    Ok(None)
                }
                stores => stores.map(Some),
            }
        };
        let (dra, nodes, policies, tiered, reservations, bookings) = tokio::try_join!(
            dra,
            follow(client, &refusals),
            follow(client, &refusals),
            follow(client, &refusals),
            follow(client, &refusals),
            follow(client, &refusals),
        )?;
        Ok(Self { home, dra, nodes, policies, tiered, reservations, bookings, refusals })
    }

    /// The summary of pods is read anew, so this fails while the API server is out of reach.
    pub async fn snapshot(&self, client: &Client) -> anyhow::Result<Snapshot> {
        let parts = summary(client, &self.home).await?;
        if let Some(message) = self.refusals.lock().values().next() {
            bail!("{message}");
        }
        let bookings =
            self.bookings.state().into_iter().map(|booking| Arc::new(GpuReservation::from(&*booking)));
        let listed = Listed {
            dra: self.dra.as_ref().map(|(slices, classes)| (slices.state(), classes.state())),
            nodes: self.nodes.state(),
            policies: self.policies.state(),
            tiered: self.tiered.state(),
            reservations: self.reservations.state().into_iter().chain(bookings).collect(),
        };
        Ok(Snapshot::of(&listed).with_pods(&parts))
    }

    /// The reservation or the booking that has this key.
    pub fn object(&self, key: &str) -> Option<GpuReservation> {
        match split(key) {
            (Some(namespace), name) => {
                Some((&*self.bookings.get(&reflector::ObjectRef::new(name).within(namespace))?).into())
            }
            (None, name) => self.reservations.get(&reflector::ObjectRef::new(name)).map(Arc::unwrap_or_clone),
        }
    }
}

async fn follow<K>(client: &Client, refusals: &Refusals) -> anyhow::Result<Store<K>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (api, kind, refusals) = (Api::<K>::all(client.clone()), K::plural(&()), refusals.clone());
    // A watcher would try again for ever, without saying why.
    api.list_metadata(&ListParams::default().limit(1))
        .await
        .with_context(|| format!("cannot list {kind}"))?;
    let (store, writer) = reflector::store();
    let events = watcher(api, watcher::Config::default()).default_backoff().reflect(writer);
    tokio::spawn(events.for_each(move |event| {
        match event {
            Ok(_) => drop(refusals.lock().remove(&*kind)),
            Err(
                watcher::Error::WatchStartFailed(kube::Error::Api(status))
                | watcher::Error::WatchError(status),
            ) if status.code == 403 => {
                refusals.lock().insert(kind.to_string(), status.message);
            }
            Err(_) => {}
        }
        std::future::ready(())
    }));
    store.wait_until_ready().await?;
    Ok(store)
}
