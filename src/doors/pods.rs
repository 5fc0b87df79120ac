//! The pod webhook.

use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use serde_json::json;

use super::Mode;
use super::resources::await_definitions;
use super::review::{Approval, Decision, Denial, Request};
use crate::api::objects::PodObject;
use crate::api::{GpuReservation, keys};
use crate::grammar::is_object_name;
use crate::grammar::time::{Seconds, Time};
use crate::operator::{Operator, now};
use crate::rules::admit::{self, Missing, Refused};
use crate::rules::pod::Pod;

/// A stamp that is older than a request can be belongs to a copy of the pod.
const ONE_REQUEST: Seconds = 35;

pub async fn review(operator: &Operator, request: &Request<'_>, mode: Mode) -> Decision {
    if request.kind.kind != "Pod" {
        return Err(request.wrong_kind());
    }
    let mut object: PodObject = request.object()?;
    object.metadata.namespace = Some(request.namespace.clone());
    operator.catch_up().await;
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
    Ok(Ok(Approval { warnings: admitted.changes, ..Approval::changing(&json!(original), &json!(object)) }))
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

/// Reads what a pod refers to. If it exists, waits for the watch, which alone writes the state.
async fn await_watch(operator: &Operator, missing: &Missing) -> kube::Result<()> {
    let (client, limit) = (operator.client.clone(), Duration::from_secs(2));
    match missing {
        Missing::Namespace(name) | Missing::Reservation(name) if !is_object_name(name) => {}
        Missing::Namespace(name) => {
            if Api::<Namespace>::all(client).get_metadata_opt(name).await?.is_some() {
                operator.wait_until(limit, |state| state.cluster.namespaces.contains_key(name)).await;
            }
        }
        Missing::Reservation(name) => {
            if Api::<GpuReservation>::all(client).get_metadata_opt(name).await?.is_some() {
                operator.wait_until(limit, |state| state.objects.reservations.contains_key(name)).await;
            }
        }
        Missing::Definition => await_definitions(operator).await?,
    }
    Ok(())
}
