//! What all writes to the API server share.

use futures::StreamExt;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};

/// The most writes that one controller has in flight at once.
pub const PARALLEL: usize = 8;

pub async fn each<T, F: Future<Output = ()>>(items: Vec<T>, act: impl FnMut(T) -> F) {
    futures::stream::iter(items).for_each_concurrent(PARALLEL, act).await;
}

/// The API of one of our own kinds. Only a GpuBooking has a namespace.
pub fn api_of(client: &kube::Client, kind: &str, namespace: Option<&str>) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("gres.dev", "v1alpha1", kind));
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

/// Whether a call failed only because the object has changed or is gone. A watch will show how.
pub fn is_stale<T>(result: &kube::Result<T>) -> bool {
    matches!(result, Err(kube::Error::Api(status)) if [404, 409].contains(&status.code))
}

/// Says whether a call succeeded. Logs why not, unless it [`is_stale`].
pub fn succeeded<T>(what: &str, result: &kube::Result<T>) -> bool {
    if let Err(error) = result
        && !is_stale(result)
    {
        tracing::warn!(%error, "cannot {what}");
    }
    result.is_ok()
}
