//! Threads for work that must go on whatever else is slow, and the ways in which a replica gives up.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;

use super::context::Context;

/// A cache that stays locked for this long is stuck. Real work keeps the lock for a few seconds at most, even
/// on the largest cluster.
const STUCK_SECONDS: u32 = 60;

/// Runs work on a thread and a runtime of its own. The returned future gives its result.
pub fn on_own_thread<W: Future<Output = anyhow::Result<()>>>(
    name: &'static str,
    work: impl FnOnce() -> W + Send + 'static,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (done, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name(name.into()).spawn(move || drop(done.send(runtime.block_on(work()))))?;
    Ok(async move { result.await.with_context(|| format!("the thread for {name} is gone"))? })
}

/// Makes a panic on any thread end the process. A panic may leave the cache half updated, and a replica that
/// restarts rebuilds it.
pub fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));
}

/// Ends the replica if its cache stays locked, as it would otherwise keep the Lease and answer nothing. This
/// counts failed tries and not elapsed time, so a process that was frozen is not mistaken for a stuck one.
pub fn exit_when_stuck(ctx: Arc<Context>) -> std::io::Result<()> {
    let watch = move || {
        while (0..STUCK_SECONDS).any(|_| ctx.cache.try_lock_for(Duration::from_secs(1)).is_some()) {
            std::thread::sleep(Duration::from_secs(5));
        }
        tracing::error!("the replica's cache has been locked for {STUCK_SECONDS} s");
        std::process::exit(1);
    };
    std::thread::Builder::new().name("watchdog".into()).spawn(watch).map(drop)
}

#[cfg(test)]
mod tests {
    /// The test runs itself again in a child process, which is the one that panics.
    #[test]
    fn a_panic_on_any_thread_ends_the_process() {
        if std::env::var_os("IS_CHILD").is_some() {
            super::exit_on_panic();
            return drop(std::thread::spawn(|| panic!("in a handler")).join());
        }
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        child.arg("a_panic_on_any_thread_ends_the_process").env("IS_CHILD", "1");
        assert_eq!(child.output().unwrap().status.code(), Some(101));
    }
}
