//! ConfigMaps that the leader keeps for others to read: the parameters of the fail-closed policy for the API
//! server, and the summary of pods for `kubectl gres`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};

use super::Controller;
use crate::runtime::context::Context;
use crate::runtime::writes::succeeded;
use crate::status::summary;

const FAIL_CLOSED: &str = "gres-fence";
/// The least time between two summaries. The pause is longer on a cluster whose summary is slow to make.
const BATCH: Duration = Duration::from_millis(1900);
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

impl Controller for Published {
    const EAGER: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let mut wanted = Vec::new();
        let snapshot = {
            let cache = ctx.lock();
            let waiting = || cache.queue().for_other_schedulers();
            let version = Some(cache.fail_closed().version(cache.cluster(), waiting()));
            if version != self.fail_closed_version || !self.stored.contains_key(FAIL_CLOSED) {
                self.fail_closed_version = version;
                wanted.push((FAIL_CLOSED.into(), cache.fail_closed().to_data(cache.cluster(), waiting())));
            }
            let is_due = self.summarised.as_ref().is_none_or(|last| {
                last.revision != summary::revision(cache.cluster()) && last.next_due <= Instant::now()
            });
            is_due.then(|| {
                (cache.cluster().clone(), cache.queue().first_of_lines().cloned().collect::<Vec<_>>())
            })
        };
        if let Some((cluster, waiting)) = snapshot {
            let (began, revision) = (Instant::now(), summary::revision(&cluster));
            self.stored.retain(|_, written| written.at.elapsed() < FORGET_AFTER);
            let parts = tokio::task::spawn_blocking(move || summary::write(&cluster, &waiting))
                .await
                .unwrap_or_default();
            wanted.extend(
                parts.into_iter().map(|(name, text)| (name, Data::from([(summary::KEY.into(), text)]))),
            );
            self.summarised =
                Some(Summarised { revision, next_due: began + BATCH.max(began.elapsed() * 50) });
        }
        for (name, data) in wanted {
            let digest = crate::parse::digest(&data);
            if self.stored.get(&name).is_none_or(|written| written.digest != digest) {
                if put(ctx, &name, data).await {
                    self.stored.insert(name, Written { digest, at: Instant::now() });
                } else {
                    self.summarised = None;
                    self.fail_closed_version = None;
                }
            }
        }
    }
}

async fn put(ctx: &Context, name: &str, data: Data) -> bool {
    let (api, params) = (Api::namespaced(ctx.client.clone(), &ctx.namespace), PostParams::default());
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
