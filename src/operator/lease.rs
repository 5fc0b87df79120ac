//! Leader election through a Lease.
//!
//! Every write carries the resource version that was read, and every deadline is on this
//! replica's own monotonic clock. A leader that cannot renew stops granting well before a
//! follower may take over.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, ResourceExt};

use super::{Operator, Options};
use crate::state::authority::WRITE_WINDOW;

const LEASE: Duration = Duration::from_secs(15);
const LEADS_FOR: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// The mark stays so long after the last claim, so that a stream of pods costs no extra writes.
const MARK_LINGERS: Duration = Duration::from_secs(2);

const ADDRESS: &str = "gres.dev/address";
const OPEN_CLAIMS: &str = "gres.dev/open-claims";

struct Elector {
    operator: Arc<Operator>,
    options: Options,
    api: Api<Lease>,
    /// The last version that another replica wrote, and when we first saw it.
    seen: Option<(String, Instant)>,
    holding: bool,
}

/// Runs until the replica stops, and then hands the Lease back.
pub async fn hold(operator: Arc<Operator>, options: Options) {
    let api = Api::namespaced(operator.client.clone(), &options.namespace);
    let mut elector = Elector { operator: operator.clone(), options, api, seen: None, holding: false };
    loop {
        let stopping = operator.lock().authority.is_leaving;
        match tokio::time::timeout(LEADS_FOR / 2, elector.step(stopping)).await {
            Ok(Ok(())) => {}
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
            Ok(Err(error)) => tracing::warn!(%error, "cannot read or write the Lease"),
            Err(_) => tracing::warn!("the API server is slow to answer about the Lease"),
        }
        if stopping {
            return;
        }
        let pause = if elector.holding { RENEW_EVERY } else { LOOK_EVERY };
        let _ = tokio::time::timeout(pause, operator.renew.notified()).await;
    }
}

impl Elector {
    async fn step(&mut self, stopping: bool) -> kube::Result<()> {
        let found = self.api.get_opt(&self.options.name).await?;
        let holder = found.as_ref().and_then(|lease| lease.spec.as_ref()?.holder_identity.as_deref());
        if let Some(lease) =
            found.as_ref().filter(|_| holder.is_some_and(|holder| holder != self.options.identity))
        {
            self.follow(lease);
        } else if found.is_some() {
            // It was handed back, or it is ours: an earlier process of this pod is surely gone.
            self.seen = None;
        }
        if self.seen.as_ref().is_some_and(|(_, since)| since.elapsed() < LEASE) || (stopping && !self.holding)
        {
            return Ok(());
        }
        self.write(found.unwrap_or_default(), stopping).await
    }

    fn follow(&mut self, lease: &Lease) {
        let version = lease.resource_version().unwrap_or_default();
        if self.seen.as_ref().is_none_or(|(seen, _)| *seen != version) {
            self.seen = Some((version, Instant::now()));
        }
        if std::mem::take(&mut self.holding) {
            tracing::warn!("another replica has become leader");
        }
        let authority = &mut self.operator.lock().authority;
        (authority.until, authority.marked) = (None, false);
        authority.leader = lease.annotations().get(ADDRESS).cloned();
    }

    async fn write(&mut self, mut lease: Lease, release: bool) -> kube::Result<()> {
        let began = Instant::now();
        let inherits_claims = !self.holding && lease.annotations().contains_key(OPEN_CLAIMS);
        let marked = inherits_claims || self.needs_mark(release);
        let now = MicroTime(jiff::Timestamp::now());
        let old = lease.spec.take().unwrap_or_default();
        lease.spec = Some(LeaseSpec {
            holder_identity: (!release).then(|| self.options.identity.clone()),
            lease_duration_seconds: Some(LEASE.as_secs() as i32),
            acquire_time: old.acquire_time.filter(|_| self.holding).or(Some(now.clone())),
            renew_time: Some(now),
            lease_transitions: Some(
                old.lease_transitions.unwrap_or(0).wrapping_add(i32::from(!self.holding)),
            ),
            ..LeaseSpec::default()
        });
        let mut annotations =
            BTreeMap::from([(ADDRESS.to_owned(), self.options.webhook_address().to_string())]);
        annotations.extend(marked.then(|| (OPEN_CLAIMS.to_owned(), "true".to_owned())));
        lease.metadata.annotations = Some(annotations);
        lease.metadata.name = Some(self.options.name.clone());
        match lease.metadata.resource_version {
            Some(_) => self.api.replace(&self.options.name, &PostParams::default(), &lease).await?,
            None => self.api.create(&PostParams::default(), &lease).await?,
        };
        let authority = &mut self.operator.lock().authority;
        (authority.until, authority.marked, authority.leader) =
            ((!release).then_some(began + LEADS_FOR), marked, None);
        if !std::mem::replace(&mut self.holding, true) {
            tracing::info!(inherits_claims, "this replica is now the leader");
            self.seen = None;
            authority.settled_at = inherits_claims.then(|| Instant::now() + WRITE_WINDOW);
            authority.term += 1;
            self.operator.term.send_replace(authority.term);
        }
        Ok(())
    }

    /// Doors must stop granting before the mark is taken off, so both happen under one lock.
    fn needs_mark(&self, release: bool) -> bool {
        let mut state = self.operator.lock();
        let needed = state.has_open_claims()
            || state.authority.settled_at.is_some_and(|at| Instant::now() < at)
            || (!release && state.authority.wanted.is_some_and(|at| at.elapsed() < MARK_LINGERS));
        state.authority.marked &= needed;
        needed
    }
}
