//! The leader's loops. Each one decides under the cache's lock, and then writes to the API server without it.
//!
//! A pass looks at everything that its controller is responsible for, and writes only what differs. So a
//! failed write needs no retry queue: the next pass finds it still to do.

mod accounting;
mod advertise;
mod audit;
mod autoscalers;
mod controller;
mod evict;
mod evictions;
mod expiry;
mod explain;
mod preemption;
mod published;
mod queue;
mod reservations;
mod scheduler_health;
mod status;
mod stray_claims;
mod tiered;
mod timed_out;

use std::sync::Arc;

use tokio::task::JoinSet;

pub use self::accounting::ledger::flush as flush_ledgers;
use self::controller::drive;
use crate::runtime::context::Context;

/// Runs every controller in a task of its own, so that a slow controller delays no other.
pub async fn run(ctx: Arc<Context>) {
    let mut tasks = JoinSet::new();
    tasks.spawn(drive::<reservations::Reservations>(ctx.clone()));
    tasks.spawn(drive::<queue::Queue>(ctx.clone()));
    tasks.spawn(drive::<explain::Explain>(ctx.clone()));
    tasks.spawn(drive::<preemption::Preemption>(ctx.clone()));
    tasks.spawn(drive::<evictions::Evictions>(ctx.clone()));
    tasks.spawn(drive::<tiered::Tiers>(ctx.clone()));
    tasks.spawn(drive::<autoscalers::scale_down_protection::ScaleDownProtection>(ctx.clone()));
    tasks.spawn(drive::<autoscalers::scale_up_delay::ScaleUpDelay>(ctx.clone()));
    tasks.spawn(drive::<published::Published>(ctx.clone()));
    tasks.spawn(drive::<audit::Audit>(ctx.clone()));
    tasks.spawn(drive::<advertise::Advertise>(ctx.clone()));
    tasks.spawn(drive::<accounting::budgets::Budgets>(ctx.clone()));
    tasks.spawn(drive::<accounting::ledger::Ledger>(ctx.clone()));
    tasks.spawn(drive::<accounting::history::History>(ctx.clone()));
    tasks.spawn(drive::<accounting::records::Records>(ctx.clone()));
    tasks.spawn(drive::<accounting::quotas::Quotas>(ctx.clone()));
    tasks.spawn(drive::<timed_out::TimedOut>(ctx.clone()));
    tasks.spawn(drive::<stray_claims::StrayClaims>(ctx.clone()));
    tasks.spawn(drive::<scheduler_health::SchedulerHealth>(ctx.clone()));
    tasks.spawn(async move { expiry::run(&ctx).await });
    tasks.join_next().await;
}
