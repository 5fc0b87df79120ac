//! The `preempt` verb: on which of these nodes may the scheduler evict the victims that it has chosen?

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::require_leader;
use crate::api::objects::PodObject;
use crate::parse::Name;
use crate::runtime::context::Context;
use crate::runtime::endpoint::{Answer, Mode, Unanswered, parse};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PreemptArgs {
    pod: PodObject,
    node_name_to_meta_victims: BTreeMap<Name, Victims>,
}

#[derive(Deserialize, Serialize)]
struct Victims {
    #[serde(rename = "Pods")]
    pods: Vec<Victim>,
    #[serde(rename = "NumPDBViolations", default)]
    violations: i64,
}

#[derive(Deserialize, Serialize)]
struct Victim {
    #[serde(rename = "UID")]
    uid: Name,
}

pub async fn answer(ctx: &Context, body: &[u8], mode: Mode) -> Answer {
    let PreemptArgs { pod, node_name_to_meta_victims: by_node } =
        parse(body, "ExtenderPreemptionArgs").map_err(Unanswered::Malformed)?;
    require_leader(ctx, mode).await?;
    let uids = |victims: &Victims| victims.pods.iter().map(|victim| victim.uid.clone()).collect();
    let victims: Vec<_> = by_node.iter().map(|(node, victims)| (node.as_str(), uids(victims))).collect();
    let allowed = {
        let mut cache = ctx.lock();
        let pod = Arc::new(cache.cluster().parse_unplaced_pod(&pod));
        cache.allow_victims(&pod, &victims)
    };
    let allowed: BTreeMap<_, _> = allowed.into_iter().map(|node| (node, &by_node[node])).collect();
    Ok(json!({"NodeNameToMetaVictims": allowed}).to_string().into())
}
