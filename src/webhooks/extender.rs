//! The extender that our kube-scheduler asks which nodes a pod may take. It only advises: the binding webhook decides.

use std::sync::Arc;

use serde::ser::{Error, SerializeMap};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::to_raw_value;

use crate::api::objects::PodObject;
use crate::cache::Cache;
use crate::model::gpu::gpu_count;
use crate::parse::Invalid;
use crate::runtime::context::Context;
use crate::runtime::endpoint::{Answer, Mode, Unanswered, WATCH_LEAD, parse};
use crate::scheduling::filter::{Filtered, Refused};
use crate::scheduling::refusal::Refusal;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Filter<'a> {
    pod: PodObject,
    #[serde(borrow)]
    node_names: Vec<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct FilterResult<'a> {
    node_names: Vec<&'a str>,
    #[serde(serialize_with = "by_node")]
    failed_and_unresolvable_nodes: Refused<'a>,
}

/// Serializes the refusals as a map from node to message. Thousands of nodes may share a message, so each
/// message is formatted and escaped only once.
fn by_node<S: Serializer>(refused: &Refused, serializer: S) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    for (refusal, nodes) in refused {
        let text = to_raw_value(&refusal.to_string()).map_err(S::Error::custom)?;
        for node in nodes {
            map.serialize_entry(node, &text)?;
        }
    }
    map.end()
}

pub async fn answer(ctx: &Context, body: &[u8], mode: Mode) -> Answer {
    let filter = Filter::parse(body).map_err(Unanswered::Malformed)?;
    if mode == Mode::WithLeader && !ctx.leads().await {
        return Err(Unanswered::NeedsLeader);
    }
    let uid = filter.pod.metadata.uid.as_deref().unwrap_or_default();
    // The scheduler checks no room for a pod that has volumes or minds other pods, and we keep room only for a pod
    // that the watch has shown.
    if filter.pod.spec.has_volumes() || filter.pod.spec.minds_other_pods() {
        ctx.wait_until(WATCH_LEAD, |cache| cache.pod(uid).is_some()).await;
    }
    let (answer, reason) = filter.answer(&mut ctx.lock());
    if let Some(reason) = reason {
        ctx.count_refusal(uid, reason);
    }
    Ok(answer)
}

impl<'a> Filter<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Invalid> {
        parse(body, "ExtenderArgs")
    }

    /// The answer in JSON. If no node is left, also the reason that refused the most nodes, for the metrics.
    pub fn answer(&self, cache: &mut Cache) -> (Vec<u8>, Option<&'static str>) {
        let pod = Arc::new(cache.cluster().parse_unplaced_pod(&self.pod));
        // Only the first of equally good nodes are offered. The watch may not have shown the last pod's offer yet, so
        // pods that pack must agree on the first. For other pods, each node should get its turn.
        let mut nodes = self.node_names.clone();
        if gpu_count(&pod.amounts) > 0 && !cache.cluster().spreads_anywhere() {
            nodes.sort_unstable();
        } else {
            nodes.rotate_left(fastrand::usize(..=self.node_names.len()));
        }
        let filtered = cache.filter(&pod, nodes.into_iter());
        let reason = filtered.commonest_refusal().map(Refusal::reason);
        let Filtered { best, refused, .. } = filtered;
        let node_names = best.into_iter().map(|feasible| feasible.node).collect();
        let result = FilterResult { node_names, failed_and_unresolvable_nodes: refused };
        (serde_json::to_vec(&result).unwrap_or_default(), reason)
    }
}
