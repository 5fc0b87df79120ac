//! Logs each pod that has ended, and stores the use of each reservation.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;

use super::config_maps::{api, config_map};
use crate::cache::Cache;
use crate::cache::ledger_store::RESERVATIONS;
use crate::controllers::controller::Controller;
use crate::parse::Name;
use crate::parse::time::{self, MINUTE, Time};
use crate::runtime::clock::now;
use crate::runtime::context::Context;
use crate::runtime::writes::succeeded;
use crate::status::pod_record::PodRecord;
use crate::status::reservation_use::ReservationUse;

#[derive(Default)]
pub struct Records {
    next_look: Time,
    /// What was last queued for writing of each reservation.
    queued: HashMap<ReservationId, Figures>,
    /// What is yet to be written, by ConfigMap and key.
    unwritten: BTreeMap<String, BTreeMap<String, String>>,
}

/// Tells a reservation from others that have had its name.
#[derive(PartialEq, Eq, Hash)]
struct ReservationId {
    name: Name,
    made: Time,
}

/// The figures whose change is worth a write. Idle time alone is no reason to write.
#[derive(PartialEq)]
struct Figures {
    gpus: i64,
    used_gpu_seconds: i64,
}

impl Controller for Records {
    const RUNS_ON_CHANGE: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        log_finished(ctx);
        let is_time_to_look = now() >= self.next_look;
        let due = self.due(&mut ctx.lock());
        // A write that failed is tried again at the next look.
        if due.is_empty() && !is_time_to_look {
            return;
        }
        for reservation_use in &due {
            if reservation_use.held_gpu_seconds > 0 {
                let (name, key) = reservation_use.place();
                self.unwritten.entry(name).or_default().insert(key, json!(reservation_use).to_string());
            }
        }
        for (name, data) in self.unwritten.clone() {
            if write(ctx, &name, data).await {
                self.unwritten.remove(&name);
            }
        }
    }
}

impl Records {
    /// The use of the reservations that were deleted and, once a minute, of the reservations that have changed.
    fn due(&mut self, cache: &mut Cache) -> Vec<ReservationUse> {
        let mut due = cache.take_deleted_reservations();
        let now = cache.now();
        if now < self.next_look {
            return due;
        }
        let queued_earlier = std::mem::take(&mut self.queued);
        let uses = cache.cluster().reservations().filter_map(|entry| cache.objects().use_of(entry, now));
        for reservation_use in uses.filter(|reservation_use| reservation_use.held_gpu_seconds > 0) {
            let id = ReservationId { name: reservation_use.name.clone(), made: reservation_use.made };
            let figures =
                Figures { gpus: reservation_use.gpus, used_gpu_seconds: reservation_use.used_gpu_seconds };
            if queued_earlier.get(&id) != Some(&figures) {
                due.push(reservation_use);
            }
            self.queued.insert(id, figures);
        }
        self.next_look = now + MINUTE;
        due
    }
}

/// Adds the data to a ConfigMap, which is created if need be.
async fn write(ctx: &Context, name: &str, data: BTreeMap<String, String>) -> bool {
    let patch = Patch::Merge(json!({"data": data}));
    let result = match api(ctx).patch(name, &PatchParams::default(), &patch).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => {
            let map = ConfigMap { data: Some(data), ..config_map(name.into(), RESERVATIONS, String::new()) };
            api(ctx).create(&PostParams::default(), &map).await
        }
        result => result,
    };
    succeeded("store the use of reservations", &result)
}

pub fn log_finished(ctx: &Context) {
    let finished = ctx.lock().take_finished();
    for PodRecord {
        uid,
        namespace,
        name,
        user,
        node,
        reservation,
        policies,
        tres,
        start,
        end,
        charge,
        state,
    } in finished
    {
        tracing::info!(
            namespace = namespace.as_str(),
            pod = name.as_str(),
            uid = uid.as_str(),
            user = user.as_str(),
            tres,
            node = node.as_str(),
            reservation = reservation.as_str(),
            policies,
            start = time::show(start),
            end = time::show(end),
            charge,
            state,
            "a pod has finished"
        );
    }
}
