//! Edits a new pod: turns its keys into real requests, adds what policies demand, picks its tiers and sends it
//! to our scheduler.
//!
//! Every rule raises the pod to a target rather than adding to it, and what we wrote before is discarded first.
//! So a second pass, or a copy of an admitted pod, gains nothing twice.

use super::request::{Admitted, Refused, Request};
use super::{claims, decide, exemptions, read, write};
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::cluster::Cluster;
use crate::model::pod::user_keys::PodKeys;

/// Admits a new pod and edits it in place, or refuses it.
pub fn admit(cluster: &Cluster, object: &mut PodObject, request: &Request) -> Result<Admitted, Refused> {
    if exemptions::is_let_alone(cluster, object, request.user) {
        return Ok(Admitted::default());
    }
    let user_keys = PodKeys::parse(&object.metadata)?;
    let mut draft = read::draft(cluster, object, &user_keys, request)?;
    if exemptions::is_plain_daemon(&draft) {
        return Ok(Admitted::default());
    }
    let decision = decide::decide(&mut draft)?;
    Ok(write::write(draft, decision))
}

/// Whether a pod that needs the pod webhook has missed it, because the API server gave up on the call.
pub fn was_missed(cluster: &Cluster, object: &PodObject) -> bool {
    object.label(keys::VIA).is_none() && (object.has_our_keys() || claims::asks_for_gres(cluster, object))
}
