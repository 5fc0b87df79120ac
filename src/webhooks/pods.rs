//! The pod webhook. It edits a new pod as [`admit`] says, and keeps those edits when the pod is updated.

use serde_json::json;

use super::lookups::{administers_nodes, await_claims, await_watch, catch_up};
use super::review::{Approval, Decision, Request};
use crate::admission::exemptions::{exempt, is_node_shell};
use crate::admission::pod::admit;
use crate::admission::replaced::{keep_replaced, note_replaced};
use crate::admission::request::{Admitted, Pass, Refused};
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::cache::Cache;
use crate::cache::denial::Denial;
use crate::parse::Invalid;
use crate::parse::time::{Seconds, Time};
use crate::runtime::clock::now;
use crate::runtime::context::Context;
use crate::runtime::endpoint::Mode;

/// The longest that one request to the API server can last. The *stamp* is the signed annotation
/// `gres.dev/admission`, by which we recognise a pod when the API server calls again for the same request. A
/// stamp that is older than this was copied from another pod.
const ONE_REQUEST: Seconds = 35;

pub async fn review(ctx: &Context, request: &Request<'_>, mode: Mode) -> Decision {
    if request.kind.kind != "Pod" {
        return Err(request.wrong_kind());
    }
    let mut object: PodObject = request.object()?;
    object.metadata.namespace = Some(request.namespace.clone());
    let is_shell = object.node().is_some() && is_node_shell(ctx.lock().cluster(), &object);
    if is_shell
        && !request.user_info.username.starts_with("system:node:")
        && administers_nodes(ctx, request).await?
    {
        let mut exempted = object.clone();
        exempt(&mut exempted);
        return Ok(Approval::changing(&json!(object), &json!(exempted)));
    }
    catch_up(ctx, request).await;
    await_claims(ctx, &request.namespace, &object).await?;
    // If the pod is refused for lack of an object, the watch may only be behind. Wait once for each such object.
    let mut looked_for = Vec::new();
    loop {
        match admit_under_lock(ctx, request, &object, mode) {
            Ok(decision) => return decision,
            Err(Refused { missing: Some(missing), .. }) if !looked_for.contains(&missing) => {
                await_watch(ctx, &missing).await?;
                looked_for.push(missing);
            }
            Err(refused) => return Err(refused.invalid.into()),
        }
    }
}

/// Admits the pod under the cache's lock. The outer error is a refusal by the rules, which a watch that catches up
/// may mend.
fn admit_under_lock(
    ctx: &Context,
    request: &Request,
    original: &PodObject,
    mode: Mode,
) -> Result<Decision, Refused> {
    let now = now();
    let earlier_nonce = own_stamp(ctx, original, now);
    let pass = if earlier_nonce.is_some() { Pass::Second } else { Pass::First };
    let mut object = original.clone();
    let mut cache = ctx.lock();
    if !request.dry_run
        && let Some(nonce) = earlier_nonce
    {
        cache.forget_admission(nonce);
    }
    cache.order_queue();
    let admission = cache.admission_request(&request.user_info, pass);
    let admitted = admit(cache.cluster(), &mut object, &admission)?;
    if let Err(denial) = check_may_admit(&cache, &admitted, mode) {
        return Ok(Err(denial));
    }
    if admitted.needs_stamp {
        let nonce = match earlier_nonce {
            Some(nonce) => nonce.to_owned(),
            None => format!("{now}-{:x}", fastrand::u64(..)),
        };
        let signature = ctx.peers.sign(&signed_text(&object, &nonce));
        object.annotate(keys::ADMISSION, format!("{nonce}.{signature}"));
    }
    if !request.dry_run {
        keep_room(&mut cache, &admitted, &object);
    }
    drop(cache);
    note_replaced(original, &mut object, pass);
    Ok(Ok(Approval {
        warnings: [admitted.changes, admitted.warnings].concat(),
        ..Approval::changing(&json!(original), &json!(object))
    }))
}

/// Refuses what this replica may not admit just now.
fn check_may_admit(cache: &Cache, admitted: &Admitted, mode: Mode) -> Result<(), Denial> {
    // Only the leader can assume capacity, and only it knows how much of a pool is in use. If no leader
    // answers, a pod that would be queued can just as well wait behind our scheduling gate.
    let is_for_the_leader = admitted.needs_capacity || (admitted.is_queued && mode == Mode::WithLeader);
    if is_for_the_leader && !cache.leadership().leads() {
        return Err(if mode == Mode::Alone { Denial::no_leader() } else { Denial::NeedsLeader });
    }
    if admitted.needs_capacity && cache.assumed_capacity().is_full() {
        return Err(Denial::busy());
    }
    Ok(())
}

/// Keeps from later pods the capacity, and the room in pools, that this pod's admission counted on.
fn keep_room(cache: &mut Cache, admitted: &Admitted, object: &PodObject) {
    // A pod that names its node needs no assumed capacity. The binding webhook assumes the pod itself, later
    // in this same request.
    if admitted.needs_capacity && object.node().is_none() {
        let pod = cache.cluster().parse_pod(object);
        cache.assume_capacity(&pod);
    }
    if admitted.is_expected
        && let Some(nonce) = object.nonce()
    {
        let pod = cache.cluster().parse_pod(object);
        cache.expect_pod(nonce, pod);
    }
}

/// The nonce in the pod's stamp, if a replica stamped this same pod earlier in this request.
fn own_stamp<'a>(ctx: &Context, object: &'a PodObject, now: Time) -> Option<&'a str> {
    let (nonce, signature) = object.annotation(keys::ADMISSION)?.split_once('.')?;
    let (made, _) = nonce.split_once('-')?;
    let made: Time = made.parse().ok()?;
    if now.abs_diff(made) > ONE_REQUEST as u64 {
        return None;
    }
    let is_signed = ctx.peers.verify(&signed_text(object, nonce), signature.as_bytes());
    is_signed.then_some(nonce)
}

fn signed_text(object: &PodObject, nonce: &str) -> String {
    let meta = &object.metadata;
    json!([nonce, meta.namespace, meta.name, meta.generate_name, object.annotation(keys::CHANGES)])
        .to_string()
}

/// Keeps our edits to a pod when its original manifest is applied again.
pub fn review_update(ctx: &Context, request: &Request) -> Decision {
    let original: PodObject = request.object()?;
    let stored: PodObject =
        request.old_object()?.ok_or_else(|| Invalid::new("request.oldObject", "is missing"))?;
    let mut update = original.clone();
    keep_replaced(&ctx.lock().cluster().settings, &stored, &mut update);
    Ok(Approval::changing(&json!(original), &json!(update)))
}
