//! What the controllers that store usage in ConfigMaps share.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};

use crate::cache::ledger_store::{KEY, LABEL};
use crate::runtime::context::Context;
use crate::runtime::writes::succeeded;

pub(super) fn api(ctx: &Context) -> Api<ConfigMap> {
    Api::namespaced(ctx.client.clone(), &ctx.namespace)
}

/// `kind` is the value of the label [`LABEL`].
pub(super) fn config_map(name: String, kind: &str, text: String) -> ConfigMap {
    let metadata = ObjectMeta {
        name: Some(name),
        labels: Some([(LABEL.into(), kind.into())].into()),
        ..ObjectMeta::default()
    };
    ConfigMap { metadata, data: Some([(KEY.into(), text)].into()), ..ConfigMap::default() }
}

/// Creates a ConfigMap that never changes, and says whether it exists now. An earlier leader may have made it.
pub(super) async fn create_once(ctx: &Context, what: &str, map: &ConfigMap) -> bool {
    let result = api(ctx).create(&PostParams::default(), map).await;
    succeeded(what, &result) || matches!(result, Err(kube::Error::Api(status)) if status.is_already_exists())
}
