//! Finds out whether our scheduler runs. The only sign that it gives is its Lease, which it renews each second.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;

use super::controller::Controller;
use crate::runtime::context::Context;

/// The Lease's duration. After this long another replica's scheduler would have taken over.
const SILENT_FOR: Duration = Duration::from_secs(15);
/// How often we look while all is well.
const INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct SchedulerHealth {
    last_renew_time: Option<MicroTime>,
    /// When we saw the renewal time change. The time itself tells little, since the scheduler may run by another
    /// node's clock.
    renewed_at: Option<Instant>,
}

impl Controller for SchedulerHealth {
    const RUNS_ON_CHANGE: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        if self.renewed_at.is_some_and(|at| at.elapsed() < INTERVAL) {
            return;
        }
        let leases = Api::<Lease>::namespaced(ctx.client.clone(), &ctx.namespace);
        let read = leases.get_opt(&format!("{}-scheduler", ctx.name)).await;
        if let Ok(Some(lease)) = read
            && let Some(renew_time) = lease.spec.and_then(|spec| spec.renew_time)
        {
            if self.last_renew_time.as_ref().is_some_and(|last| *last != renew_time) {
                self.renewed_at = Some(Instant::now());
            }
            self.last_renew_time = Some(renew_time);
        }
        let is_up = self.renewed_at.is_some_and(|at| at.elapsed() < SILENT_FOR);
        ctx.is_scheduler_up.store(is_up, Ordering::Relaxed);
    }
}
