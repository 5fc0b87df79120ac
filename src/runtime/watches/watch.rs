//! Follows one kind of object, and applies its changes to the cache.
//!
//! Each object is reduced to a record as it arrives. A relist updates records in place and then removes those
//! that it did not see, so there are never two copies of the cluster in memory.

use std::collections::HashSet;
use std::fmt::Debug;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use kube::runtime::watcher;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::cache::Cache;
use crate::parse::Name;
use crate::runtime::context::Context;

/// The first pause before a failed watch is retried. It is shorter than usual, because every decision depends
/// on what the watches show.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// We ask the API server to end each watch after this long, and then resume it. So a connection that is
/// silent for longer must be dead.
pub const WATCH_SECONDS: u32 = 20;

/// How often we ask again for the kinds of DRA, if the API server does not have them. They come with an
/// upgrade of the cluster, and until we notice, no GPU that DRA serves is counted.
const LOOK_FOR_DRA_EVERY: Duration = Duration::from_secs(10);

/// How one kind of object enters and leaves the cache.
pub struct Watch<K> {
    pub(super) name: &'static str,
    pub(super) labels: Option<&'static str>,
    /// The kind is one of DRA's, which the API server may not have.
    pub(super) is_dra: bool,
    pub(super) key: fn(&K) -> String,
    pub(super) keys: fn(&Cache) -> HashSet<Name>,
    pub(super) apply: fn(&mut Cache, &K),
    pub(super) remove: fn(&mut Cache, &Name),
}

impl<K> Watch<K> {
    /// Applies one watch event to the cache. During a list, `unseen` has the cached keys that the list has
    /// not shown yet. Those that remain at its end are removed.
    pub fn take(&self, cache: &mut Cache, unseen: &mut HashSet<Name>, event: watcher::Event<K>) {
        match event {
            watcher::Event::Init => *unseen = (self.keys)(cache),
            watcher::Event::InitApply(object) | watcher::Event::Apply(object) => {
                unseen.remove((self.key)(&object).as_str());
                (self.apply)(cache, &object);
            }
            watcher::Event::Delete(object) => (self.remove)(cache, &(self.key)(&object).into()),
            watcher::Event::InitDone => {
                for key in &std::mem::take(unseen) {
                    (self.remove)(cache, key);
                }
                if self.is_dra {
                    cache.note_dra_listed();
                }
            }
        }
    }
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static> Watch<K> {
    pub(super) fn by_name(
        name: &'static str,
        keys: fn(&Cache) -> HashSet<Name>,
        apply: fn(&mut Cache, &K),
        remove: fn(&mut Cache, &Name),
    ) -> Self {
        Self { name, labels: None, is_dra: false, key: K::name_any, keys, apply, remove }
    }

    /// The future that runs the watch. A replica waits for its first list, at its start and when it becomes leader.
    pub(super) fn require(self, ctx: &Context, api: Api<K>) -> BoxFuture<'_, ()> {
        ctx.lock().leadership_mut().require_watch(self.name);
        self.follow(ctx, api).boxed()
    }

    /// Runs the watch, and restarts it with a fresh list whenever this replica becomes leader, because the
    /// old watch may be behind what the last leader knew.
    async fn follow(self, ctx: &Context, api: Api<K>) {
        let mut terms = ctx.term.subscribe();
        loop {
            let term = *terms.borrow_and_update();
            tokio::select! {
                () = self.follow_in(term, ctx, api.clone()) => {}
                _ = terms.changed() => {}
            }
        }
    }

    fn note_listed(&self, ctx: &Context, cache: &mut Cache, term: u64) {
        if cache.leadership_mut().note_list(self.name, term) {
            cache.reset_queue();
            ctx.health.lock().is_synced = cache.leadership().is_synced();
        }
    }

    async fn follow_in(&self, term: u64, ctx: &Context, api: Api<K>) {
        // A ResourceSlice is several times the size of a node.
        let page_size = if self.is_dra { 100 } else { 250 };
        let config = watcher::Config {
            label_selector: self.labels.map(Into::into),
            ..watcher::Config::default().page_size(page_size).timeout(WATCH_SECONDS)
        };
        let mut events = watcher(api, config).boxed();
        let mut pause = FIRST_PAUSE;
        let mut unseen = HashSet::new();
        while let Some(event) = events.next().await {
            let event = match event {
                Ok(event) => event,
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                    if self.is_dra && status.code == 404 =>
                {
                    self.note_listed(ctx, &mut ctx.lock(), term);
                    tokio::time::sleep(LOOK_FOR_DRA_EVERY).await;
                    continue;
                }
                Err(error) => {
                    tracing::warn!(watch = self.name, %error, "a watch failed and will be retried");
                    tokio::time::sleep(pause).await;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                    continue;
                }
            };
            // Each attempt at a list begins with `Init`, even one that then fails. kube's own backoff would
            // count that as a success and never slow down.
            if !matches!(event, watcher::Event::Init) {
                pause = FIRST_PAUSE;
            }
            let mut cache = ctx.lock();
            let changes = cache.cluster().changes();
            let is_listed = matches!(event, watcher::Event::InitDone);
            self.take(&mut cache, &mut unseen, event);
            if is_listed {
                self.note_listed(ctx, &mut cache, term);
            }
            if cache.cluster().changes() != changes {
                ctx.changed.send_replace(());
            }
        }
    }
}
