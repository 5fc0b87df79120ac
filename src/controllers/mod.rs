//! The leader's loops. Each one decides under the state's lock, and then writes to the API server
//! without it.
//!
//! A pass looks at the whole of its concern and writes only what differs, so a failed write needs
//! no queue: the next pass finds it still to do.

mod advertise;
mod budgets;
mod definitions;
pub mod events;
mod evict;
mod evictions;
mod explain;
mod ledger;
mod marks;
mod published;
mod reservations;
mod room;
mod slipped;
mod status;
mod sweep;
mod wake;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;

pub use self::ledger::store as store_ledgers;
use crate::operator::Operator;

/// Writes in flight for one controller.
const PARALLEL: usize = 8;

trait Controller: Default {
    /// Whether it runs when the cluster changes, and not only once a second.
    const EAGER: bool;

    async fn pass(&mut self, operator: &Operator);
}

pub async fn run(operator: Arc<Operator>) {
    tokio::join!(
        drive::<reservations::Reservations>(&operator),
        drive::<wake::Wake>(&operator),
        drive::<explain::Explain>(&operator),
        drive::<room::Room>(&operator),
        drive::<evictions::Evictions>(&operator),
        drive::<definitions::Definitions>(&operator),
        drive::<marks::Marks>(&operator),
        drive::<published::Published>(&operator),
        drive::<slipped::Slipped>(&operator),
        drive::<advertise::Advertise>(&operator),
        drive::<budgets::Budgets>(&operator),
        drive::<ledger::Ledger>(&operator),
        sweep::run(&operator),
    );
}

async fn drive<C: Controller>(operator: &Operator) {
    let (mut controller, mut term) = (C::default(), 0);
    let mut changed = operator.changed.subscribe();
    loop {
        let leading = Some(&operator.lock().authority)
            .filter(|authority| authority.leads())
            .map(|authority| authority.term);
        let began = Instant::now();
        // Windows open on whole seconds, so that is when a pass is due.
        let due = (began + until_next_second()).into();
        if let Some(current) = leading {
            if std::mem::replace(&mut term, current) != current {
                controller = C::default();
            }
            controller.pass(operator).await;
        }
        // Under a flood of changes, leave the lock to the doors most of the time.
        let rest = (began.elapsed() * 2).clamp(Duration::from_millis(5), Duration::from_millis(100));
        let woken = async {
            tokio::time::sleep(rest).await;
            if C::EAGER { drop(changed.changed().await) } else { std::future::pending().await }
        };
        let _ = tokio::time::timeout_at(due, woken).await;
    }
}

fn until_next_second() -> Duration {
    Duration::from_millis(1001 - jiff::Timestamp::now().subsec_millisecond().unsigned_abs() as u64)
}

async fn each<T, F: Future<Output = ()>>(items: Vec<T>, act: impl FnMut(T) -> F) {
    futures::stream::iter(items).for_each_concurrent(PARALLEL, act).await;
}

/// Logs a failed write, unless the object has merely changed or gone. Says whether it succeeded.
fn succeeded<T>(what: &str, result: &kube::Result<T>) -> bool {
    match result {
        Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => {}
        Err(error) => tracing::warn!(%error, "cannot {what}"),
        Ok(_) => {}
    }
    result.is_ok()
}
