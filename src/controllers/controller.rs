//! What a controller is, and the loop that runs its passes while this replica leads.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::runtime::context::Context;

/// The bounds of the pause between two passes of one controller.
const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(100);

/// Each term begins with the `Default`, so a controller remembers nothing from an earlier term.
pub(super) trait Controller: Default + Send + 'static {
    /// Whether it runs when the cluster changes, and not only once a second.
    const RUNS_ON_CHANGE: bool;

    fn pass(&mut self, ctx: &Arc<Context>) -> impl Future<Output = ()> + Send;
}

/// Runs a controller for ever.
pub(super) async fn drive<C: Controller>(ctx: Arc<Context>) {
    let mut controller = C::default();
    let mut controller_term = 0;
    let mut changed = ctx.changed.subscribe();
    loop {
        let running = ctx.passes.read().await;
        let leading_term = term_if_leading(&ctx);
        let began = Instant::now();
        // Reservations start and end on whole seconds, so that is when a pass is due.
        let next_pass_due = began + until_next_second();
        if let Some(term) = leading_term {
            if term != controller_term {
                controller_term = term;
                controller = C::default();
            }
            while_leading(&ctx, term, controller.pass(&ctx)).await;
        }
        drop(running);
        // Pause between passes, so that under a flood of changes the webhooks and the extender have the lock
        // most of the time.
        let pause = (began.elapsed() * 2).clamp(MIN_PAUSE, MAX_PAUSE);
        let woken = async {
            tokio::time::sleep(pause).await;
            if C::RUNS_ON_CHANGE {
                let _ = changed.changed().await;
            } else {
                std::future::pending::<()>().await;
            }
        };
        let _ = tokio::time::timeout_at(next_pass_due.into(), woken).await;
    }
}

/// Runs `work` only while this term lasts. The term is checked before each poll, so a leader that was frozen
/// and has lost its Lease does not finish an old write when it resumes.
pub(super) async fn while_leading(ctx: &Context, term: u64, work: impl Future<Output = ()>) {
    let mut work = pin!(work);
    poll_fn(|context| if ctx.is_in_term(term) { work.as_mut().poll(context) } else { Poll::Ready(()) }).await;
}

fn term_if_leading(ctx: &Context) -> Option<u64> {
    let cache = ctx.lock();
    let leadership = cache.leadership();
    leadership.leads().then_some(leadership.lease().term)
}

fn until_next_second() -> Duration {
    Duration::from_millis(1001 - jiff::Timestamp::now().subsec_millisecond().unsigned_abs() as u64)
}
