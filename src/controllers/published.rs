//! ConfigMaps that the leader keeps for others to read: the parameters of the fail-closed policy for the API
//! server, and the summary of pods for `kubectl gres`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};

use super::controller::Controller;
use crate::cache::Cache;
use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::parse::time::Time;
use crate::runtime::context::Context;
use crate::runtime::writes::succeeded;
use crate::status::summary;

const FAIL_CLOSED: &str = "gres-fence";
/// The least time between two summaries. The pause is longer on a cluster whose summary is slow to make.
const BATCH: Duration = Duration::from_millis(1900);
/// The next summary waits at least this many times as long as the last took to make.
const PAUSE_PER_SUMMARY: u32 = 50;
/// After this long, the next summary rewrites even an unchanged ConfigMap, in case someone has deleted it.
const FORGET_AFTER: Duration = Duration::from_secs(300);

type Data = BTreeMap<String, String>;

#[derive(Default)]
pub struct Published {
    /// What was last written to each ConfigMap, by its name.
    stored: HashMap<String, Written>,
    summarised: Option<Summarised>,
    /// The version of the fail-closed policy's parameters that was last put together.
    fail_closed_version: Option<u64>,
}

struct Written {
    digest: u64,
    at: Instant,
}

struct Summarised {
    /// The cluster's revision in the last summary.
    revision: u64,
    next_due: Instant,
}

/// What a summary is made from. It is a copy, so that the cache is not locked meanwhile.
struct Snapshot {
    cluster: Cluster,
    /// The first pod of each line of the queue.
    waiting: Vec<Arc<Pod>>,
    now: Time,
}

/// A ConfigMap as it should be.
struct Wanted {
    name: String,
    data: Data,
}

impl Controller for Published {
    const RUNS_ON_CHANGE: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let mut wanted = Vec::new();
        let snapshot = {
            let cache = ctx.lock();
            if let Some(data) = self.fail_closed_if_changed(&cache) {
                wanted.push(Wanted { name: FAIL_CLOSED.into(), data });
            }
            self.snapshot_if_due(&cache)
        };
        if let Some(snapshot) = snapshot {
            wanted.extend(self.summarise(snapshot).await);
        }
        for config_map in wanted {
            self.write_if_changed(ctx, config_map).await;
        }
    }
}

impl Published {
    /// The parameters of the fail-closed policy, unless they are stored as they are.
    fn fail_closed_if_changed(&mut self, cache: &Cache) -> Option<Data> {
        let waiting = || cache.queue().for_other_schedulers();
        let version = Some(cache.fail_closed().version(cache.cluster(), waiting()));
        if version == self.fail_closed_version && self.stored.contains_key(FAIL_CLOSED) {
            return None;
        }
        self.fail_closed_version = version;
        Some(cache.fail_closed().to_data(cache.cluster(), waiting()))
    }

    fn snapshot_if_due(&self, cache: &Cache) -> Option<Snapshot> {
        let is_due = self.summarised.as_ref().is_none_or(|last| {
            last.revision != summary::revision(cache.cluster()) && last.next_due <= Instant::now()
        });
        if !is_due {
            return None;
        }
        Some(Snapshot {
            cluster: cache.cluster().clone(),
            waiting: cache.queue().first_of_lines().cloned().collect(),
            now: cache.now(),
        })
    }

    /// Makes the parts of the summary, and notes when the next summary is due.
    async fn summarise(&mut self, Snapshot { cluster, waiting, now }: Snapshot) -> Vec<Wanted> {
        let began = Instant::now();
        let revision = summary::revision(&cluster);
        self.stored.retain(|_, written| written.at.elapsed() < FORGET_AFTER);
        let write = move || summary::write(&cluster, &waiting, now);
        let parts = tokio::task::spawn_blocking(write).await.unwrap_or_default();
        let mut wanted = Vec::new();
        for (name, text) in parts {
            wanted.push(Wanted { name, data: Data::from([(summary::KEY.into(), text)]) });
        }
        let pause = BATCH.max(began.elapsed() * PAUSE_PER_SUMMARY);
        self.summarised = Some(Summarised { revision, next_due: began + pause });
        wanted
    }

    async fn write_if_changed(&mut self, ctx: &Context, Wanted { name, data }: Wanted) {
        let digest = crate::parse::digest(&data);
        if self.stored.get(&name).is_some_and(|written| written.digest == digest) {
            return;
        }
        if replace_or_create(ctx, &name, data).await {
            self.stored.insert(name, Written { digest, at: Instant::now() });
        } else {
            // Have the next pass put everything together again.
            self.summarised = None;
            self.fail_closed_version = None;
        }
    }
}

async fn replace_or_create(ctx: &Context, name: &str, data: Data) -> bool {
    let api = Api::namespaced(ctx.client.clone(), &ctx.namespace);
    let params = PostParams::default();
    let metadata = ObjectMeta {
        name: Some(name.into()),
        labels: Some([("gres.dev/published".into(), "true".into())].into()),
        ..ObjectMeta::default()
    };
    let map = ConfigMap { metadata, data: Some(data), ..ConfigMap::default() };
    let result = match api.replace(name, &params, &map).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => api.create(&params, &map).await,
        result => result,
    };
    succeeded("publish a ConfigMap", &result)
}
