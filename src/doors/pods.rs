//! The pod webhook.

use serde_json::json;

use super::Mode;
use super::lookups::{administers_nodes, await_watch, catch_up};
use super::review::{Approval, Decision, Denial, Request};
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::grammar::Invalid;
use crate::grammar::time::{Seconds, Time};
use crate::operator::{Operator, now};
use crate::rules::admit::{self, Refused};
use crate::rules::pod::Pod;

/// A stamp that is older than a request can be belongs to a copy of the pod.
const ONE_REQUEST: Seconds = 35;

pub async fn review(operator: &Operator, request: &Request<'_>, mode: Mode) -> Decision {
    if request.kind.kind != "Pod" {
        return Err(request.wrong_kind());
    }
    let mut object: PodObject = request.object()?;
    object.metadata.namespace = Some(request.namespace.clone());
    let is_node_shell = object.node().is_some() && admit::is_node_shell(&operator.lock().cluster, &object);
    if is_node_shell
        && !request.user_info.username.starts_with("system:node:")
        && administers_nodes(operator, request).await?
    {
        let mut freed = object.clone();
        admit::let_go(&mut freed);
        return Ok(Approval::changing(&json!(object), &json!(freed)));
    }
    catch_up(operator, request).await;
    let mut looked_for = Vec::new();
    loop {
        match decide(operator, request, &object, mode) {
            Ok(decision) => return decision,
            Err(Refused { missing: Some(missing), .. }) if !looked_for.contains(&missing) => {
                await_watch(operator, &missing).await?;
                looked_for.push(missing);
            }
            Err(refused) => return Err(refused.invalid.into()),
        }
    }
}

fn decide(
    operator: &Operator,
    request: &Request,
    original: &PodObject,
    mode: Mode,
) -> Result<Decision, Refused> {
    let now = now();
    let earlier_pass = own_stamp(operator, original, now);
    let mut object = original.clone();
    let mut state = operator.lock();
    if let Some(nonce) = earlier_pass.filter(|_| !request.dry_run) {
        state.release_promise(nonce);
    }
    let context = admit::Request {
        user: &request.user_info,
        second_pass: earlier_pass.is_some(),
        waiting: state.waiting.len(),
        now,
    };
    let admitted = admit::admit(&state.cluster, &mut object, &context)?;
    // Only the leader knows what a pool holds. With no leader, the pod can as well wait at the gate.
    let is_for_the_leader = admitted.needs_promise || (admitted.is_queued && mode == Mode::WithLeader);
    if is_for_the_leader && !state.authority.leads() {
        return Ok(Err(if mode == Mode::Alone { Denial::no_leader() } else { Denial::NeedsLeader }));
    }
    if admitted.needs_promise && !state.has_room_for_promise() {
        return Ok(Err(Denial::busy()));
    }
    if admitted.needs_stamp {
        let nonce = earlier_pass.map_or_else(|| format!("{now}-{:x}", fastrand::u64(..)), str::to_owned);
        let signature = operator.peers.sign(&signed_text(&object, &nonce));
        object.annotate(keys::ADMISSION, format!("{nonce}.{signature}"));
    }
    // A pod that names its node is claimed by the guard, within this same request.
    if admitted.needs_promise && !request.dry_run && object.node().is_none() {
        let pod = Pod::parse(&object, &state.cluster);
        state.promise(&pod);
    }
    drop(state);
    admit::note_replaced(original, &mut object, earlier_pass.is_some());
    Ok(Ok(Approval {
        warnings: [admitted.changes, admitted.warnings].concat(),
        ..Approval::changing(&json!(original), &json!(object))
    }))
}

/// The nonce of a stamp that a replica put on this same pod a moment ago.
fn own_stamp<'a>(operator: &Operator, object: &'a PodObject, now: Time) -> Option<&'a str> {
    let (nonce, signature) = object.annotation(keys::ADMISSION)?.split_once('.')?;
    let made: Time = nonce.split_once('-')?.0.parse().ok()?;
    (now.abs_diff(made) <= ONE_REQUEST as u64
        && operator.peers.verify(&signed_text(object, nonce), signature.as_bytes()))
    .then_some(nonce)
}

fn signed_text(object: &PodObject, nonce: &str) -> String {
    let meta = &object.metadata;
    json!([nonce, meta.namespace, meta.name, meta.generate_name, object.annotation(keys::CHANGES)])
        .to_string()
}

/// Keeps what we made of a pod when its manifest is applied again.
pub fn review_update(operator: &Operator, request: &Request) -> Decision {
    let original: PodObject = request.object()?;
    let stored: PodObject =
        request.old_object()?.ok_or_else(|| Invalid::new("request.oldObject", "is missing"))?;
    let mut update = original.clone();
    admit::keep_replaced(&operator.lock().cluster.settings, &stored, &mut update);
    Ok(Approval::changing(&json!(original), &json!(update)))
}
