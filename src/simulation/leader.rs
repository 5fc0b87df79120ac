//! A change of leader: a fresh cache is filled from the objects and the stored ledger, within one second.

use serde_json::json;

use super::script::Handover;
use super::{Simulation, api_server, offline};
use crate::cache::Cache;
use crate::cache::leadership::{LeaseState, Stage, WRITE_WINDOW};
use crate::cache::ledger_store::name_of;

impl Simulation {
    pub(super) fn change_leader(&mut self, handover: Handover) {
        // Only a successor reads the ledger, so the writes before this last one are left out.
        for write in self.cache.all_writes() {
            self.api.ledger.insert(name_of(&write.id), write.text);
        }
        for stored in self.reservations.values_mut() {
            stored.forget_searches();
        }
        let mut cache = self.list_into_new_cache();
        offline::begin_term(&mut cache);
        if handover == Handover::Flagged {
            let settled_at = Some(cache.monotonic() + WRITE_WINDOW);
            let lease = LeaseState { settled_at, ..cache.leadership().lease().clone() };
            cache.leadership_mut().set_lease(lease, Stage::Serving);
        }
        for (name, text) in &self.api.ledger {
            cache.apply_ledger(name, Some("1".into()), text);
        }
        cache.update_usage();
        cache.reset_queue();
        self.cache = cache;
        self.api.writes += 1;
        self.history.changed(self.now, || {
            json!({"kind": "Handover", "metadata": {"name": "leader"}, "flagged": handover == Handover::Flagged})
        });
        self.restart_scheduler();
    }

    /// The cache of a replica whose watches have just listed every object.
    fn list_into_new_cache(&self) -> Cache {
        let mut cache = Cache::new(self.settings.clone());
        offline::set_time(&mut cache, self.now);
        cache.leadership_mut().require_watch("all");
        for object in self.api.objects.values() {
            // The first leader has read the same object.
            let _ = api_server::apply_to_cache(&mut cache, object);
        }
        for stored in self.reservations.values() {
            cache.apply_reservation(&stored.object);
        }
        for claim in self.devices.claims.values() {
            cache.apply_claim(claim);
        }
        for pod in self.api.pods.values() {
            cache.apply_pod(&pod.object);
        }
        cache
    }
}
