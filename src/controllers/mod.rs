//! The leader's loops. Each one decides under the state's lock, and then writes to the API server
//! without it.
//!
//! A pass looks at the whole of its concern and writes only what differs, so a failed write needs
//! no queue: the next pass finds it still to do.

mod advertise;
mod budgets;
pub mod events;
mod evict;
mod evictions;
mod explain;
mod ledger;
mod marks;
mod policies;
mod published;
mod reservations;
mod room;
mod slipped;
mod status;
mod sweep;
mod tiered;
mod timed_out;
mod wake;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::StreamExt;
use tokio::task::JoinSet;

pub use self::ledger::flush as flush_ledgers;
use crate::operator::Operator;

/// Writes in flight for one controller.
const PARALLEL: usize = 8;

trait Controller: Default + Send + 'static {
    /// Whether it runs when the cluster changes, and not only once a second.
    const EAGER: bool;

    fn pass(&mut self, operator: &Arc<Operator>) -> impl Future<Output = ()> + Send;
}

/// Each has a task of its own, so that a slow one holds up no other.
pub async fn run(operator: Arc<Operator>) {
    let mut tasks = JoinSet::new();
    tasks.spawn(drive::<reservations::Reservations>(operator.clone()));
    tasks.spawn(drive::<wake::Wake>(operator.clone()));
    tasks.spawn(drive::<explain::Explain>(operator.clone()));
    tasks.spawn(drive::<room::Room>(operator.clone()));
    tasks.spawn(drive::<evictions::Evictions>(operator.clone()));
    tasks.spawn(drive::<tiered::Tiers>(operator.clone()));
    tasks.spawn(drive::<marks::Marks>(operator.clone()));
    tasks.spawn(drive::<published::Published>(operator.clone()));
    tasks.spawn(drive::<slipped::Slipped>(operator.clone()));
    tasks.spawn(drive::<advertise::Advertise>(operator.clone()));
    tasks.spawn(drive::<budgets::Budgets>(operator.clone()));
    tasks.spawn(drive::<ledger::Ledger>(operator.clone()));
    tasks.spawn(drive::<timed_out::TimedOut>(operator.clone()));
    tasks.spawn(async move { sweep::run(&operator).await });
    tasks.join_next().await;
}

/// Drops the work if the term is over whenever it could go on, so that a leader that thaws finishes no old write.
async fn while_leading(operator: &Operator, term: u64, work: impl Future<Output = ()>) {
    let mut work = pin!(work);
    poll_fn(|context| if operator.is_in_term(term) { work.as_mut().poll(context) } else { Poll::Ready(()) })
        .await;
}

async fn drive<C: Controller>(operator: Arc<Operator>) {
    let (mut controller, mut term) = (C::default(), 0);
    let mut changed = operator.changed.subscribe();
    loop {
        let running = operator.passes.read().await;
        let leading = Some(&operator.lock().authority)
            .filter(|authority| authority.leads())
            .map(|authority| authority.lease.term);
        let began = Instant::now();
        // Windows open on whole seconds, so that is when a pass is due.
        let due = (began + until_next_second()).into();
        if let Some(current) = leading {
            if std::mem::replace(&mut term, current) != current {
                controller = C::default();
            }
            while_leading(&operator, term, controller.pass(&operator)).await;
        }
        drop(running);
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
