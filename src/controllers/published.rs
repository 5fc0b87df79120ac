//! ConfigMaps that the leader keeps for others to read: the fence for the API server, and the
//! summary for `kubectl gres`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};

use super::{Controller, succeeded};
use crate::operator::Operator;
use crate::rules::{fence, summary};

const FENCE: &str = "gres-fence";
/// The summary is published at most so often, and less often where it is slow to make.
const BATCH: Duration = Duration::from_millis(1900);
/// All is written again so often if a pod has changed, in case someone deleted it.
const FORGET_AFTER: Duration = Duration::from_secs(300);

type Data = BTreeMap<String, String>;

#[derive(Default)]
pub struct Published {
    /// A digest of what each ConfigMap holds, and since when.
    stored: HashMap<String, (u64, Instant)>,
    /// The cluster's revision in the last summary, and when the next may be made.
    summarised: Option<(u64, Instant)>,
}

impl Controller for Published {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Arc<Operator>) {
        let mut wanted = Vec::new();
        let (fence, snapshot) = {
            let mut state = operator.lock();
            let is_due = self.summarised.is_none_or(|(revision, next)| {
                revision != state.cluster.revision() && next <= Instant::now()
            });
            let waiting = state.waiting_elsewhere.values().map(Arc::as_ref);
            (fence::to_data(&state.cluster, waiting), is_due.then(|| state.cluster.snapshot()))
        };
        wanted.push((FENCE.into(), fence));
        if let Some(cluster) = snapshot {
            let (began, revision) = (Instant::now(), cluster.revision());
            self.stored.retain(|_, (_, since)| since.elapsed() < FORGET_AFTER);
            let parts =
                tokio::task::spawn_blocking(move || summary::write(&cluster)).await.unwrap_or_default();
            wanted.extend(
                parts.into_iter().map(|(name, text)| (name, Data::from([(summary::KEY.into(), text)]))),
            );
            self.summarised = Some((revision, began + BATCH.max(began.elapsed() * 50)));
        }
        for (name, data) in wanted {
            let digest = crate::digest(&data);
            if self.stored.get(&name).is_none_or(|(stored, _)| *stored != digest) {
                match put(operator, &name, data).await {
                    true => drop(self.stored.insert(name, (digest, Instant::now()))),
                    false => self.summarised = None,
                }
            }
        }
    }
}

async fn put(operator: &Operator, name: &str, data: Data) -> bool {
    let (api, params) =
        (Api::namespaced(operator.client.clone(), &operator.namespace), PostParams::default());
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
