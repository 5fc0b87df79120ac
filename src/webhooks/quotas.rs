//! Notes on a GpuQuota that its parent and its GRES exist. A backup carries the note, so a restore may bring the quota
//! back before them.

use serde_json::{Value, json};

use super::lookups::{await_definitions, await_quotas, catch_up};
use super::review::{Approval, Decision, Request};
use crate::api::{GpuQuota, keys};
use crate::cache::denial::Denial;
use crate::runtime::context::Context;
use crate::runtime::endpoint::Mode;
use crate::validation::quota::Proposal;

pub async fn review(ctx: &Context, request: &Request<'_>, mode: Mode) -> Decision {
    // The schema or the validating webhook says what is wrong with a spec.
    let parsed = request.object::<GpuQuota>().and_then(|object| Proposal::parse(&object));
    let Some(proposal) = parsed.ok().filter(|proposal| !proposal.has_seen_references) else {
        return Ok(Approval::default());
    };
    if mode == Mode::WithLeader && !ctx.leads().await {
        return Err(Denial::NeedsLeader);
    }
    catch_up(ctx, request).await;
    let finds_references = || proposal.finds_references(ctx.lock().cluster());
    if !finds_references() {
        await_definitions(ctx).await?;
        await_quotas(ctx).await?;
    }
    let seen = Some(proposal.references()).filter(|references| !references.is_empty() && finds_references());
    let original: Value = request.object()?;
    let mut object = original.clone();
    json_patch::merge(&mut object, &json!({"metadata": {"annotations": {keys::SEEN: seen}}}));
    Ok(Approval::changing(&original, &object))
}
