//! Kills and freezes the programs that keep the cluster's promises, one each minute.

use std::ops::Range;
use std::time::Duration;

use gres_operator::api::GpuReservation;
use gres_operator::sandbox::Sandbox;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use rustix::process::Signal;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{recorder, world};

/// Longer than a Lease.
const AWAY: Duration = Duration::from_secs(20);

/// Returns the times in which a call to a webhook may have gone unanswered.
pub async fn run(sandbox: &Sandbox, seconds: u64, seed: u64) -> Vec<Range<f64>> {
    let mut unanswered = Vec::new();
    let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
    for turn in 0..seconds.div_ceil(60) {
        sleep_until(began + Duration::from_secs(60 * turn + 25)).await;
        let lease =
            Api::<Lease>::namespaced(sandbox.client.clone(), "gres-system").get("gres-operator").await;
        let leader =
            usize::from(lease.unwrap().spec.unwrap().holder_identity.as_deref() == Some("operator-1"));
        let signal = |signal| sandbox.replicas.signal(leader, signal).unwrap();
        let mut edit = async || edit_bookings(sandbox, &mut random).await;
        let from = recorder::now();
        match turn % 8 {
            0 => drop(tokio::join!(edit(), async { signal(Signal::KILL) })),
            1 => drop(tokio::join!(edit(), async { signal(Signal::TERM) })),
            2 => {
                signal(Signal::STOP);
                tokio::join!(edit(), sleep(AWAY));
                signal(Signal::CONT);
            }
            3 => sandbox.restart_api_server().await.unwrap(),
            4 => {
                sandbox.replicas.hold(true);
                signal(Signal::KILL);
                tokio::join!(edit(), sleep(AWAY));
                sandbox.replicas.hold(false);
            }
            5 => sandbox.replicas.signal(1 - leader, Signal::KILL).unwrap(),
            6 => {
                sandbox.signal("gres-scheduler", Signal::STOP).unwrap();
                sleep(AWAY).await;
                sandbox.signal("gres-scheduler", Signal::KILL).unwrap();
            }
            _ => sandbox.signal("kube-scheduler", Signal::KILL).unwrap(),
        }
        // A call that has reached a replica is lost if that is killed, and for as long as it is frozen.
        match turn % 8 {
            0 | 4 | 5 => unanswered.push(from - 1.0..from + 2.0),
            2 | 3 => unanswered.push(from - 1.0..recorder::now() + 3.0),
            _ => {}
        }
    }
    unanswered
}

/// Any of the edits may be refused.
async fn edit_bookings(sandbox: &Sandbox, random: &mut fastrand::Rng) {
    let api = Api::<GpuReservation>::all(sandbox.client.clone());
    let bookings = api.list(&ListParams::default()).await.unwrap().items;
    let edits = Vec::from_iter(
        bookings.iter().map(|booking| (booking.name_any(), Patch::Merge(world::edit(random)))),
    );
    let params = PatchParams::default();
    futures::future::join_all(edits.iter().map(|(name, patch)| api.patch(name, &params, patch))).await;
}
