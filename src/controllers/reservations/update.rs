//! Writes one reservation's status, and the copy of its assignment for backups.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::api::keys;
use crate::api::reservation::ReservationStatus;
use crate::controllers::status;
use crate::reservation::backup::BackupRecord;
use crate::runtime::context::Context;
use crate::runtime::events::NewEvent;
use crate::runtime::writes::{api_of, succeeded};

pub(super) struct Update {
    /// The reservation at the resource version that the status was worked out for.
    pub(super) seen: ObjectReference,
    pub(super) status: ReservationStatus,
    /// The copy of the assignment for backups, if that has changed.
    pub(super) record: Option<BackupRecord>,
    pub(super) events: Vec<NewEvent>,
}

impl Update {
    /// Writes the copy for backups and then the status, in that order so that a backup never has a status without
    /// its copy. Says whether the status was written.
    pub(super) async fn write(&self, ctx: &Context) -> bool {
        let mut seen = self.seen.clone();
        if let Some(record) = &self.record {
            let annotations = json!({keys::BOOKING: record.to_annotation()});
            let patch =
                json!({"metadata": {"resourceVersion": seen.resource_version, "annotations": annotations}});
            let api =
                api_of(&ctx.client, seen.kind.as_deref().unwrap_or_default(), seen.namespace.as_deref());
            let name = seen.name.as_deref().unwrap_or_default();
            let result = api.patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch)).await;
            // A failure is only logged. An admission policy may forbid the annotation, and the status matters more.
            succeeded("copy a booking for backups", &result);
            if let Ok(written) = result {
                seen.resource_version = written.metadata.resource_version;
            }
        }
        status::write(ctx, &seen, &self.status).await
    }
}
