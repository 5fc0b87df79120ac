//! Leader election through a Lease.
//!
//! Every write carries the resource version that was read, and every deadline is on this
//! replica's own monotonic clock. A leader that cannot renew stops granting well before a
//! follower may take over.
//!
//! It has a thread and a connection of its own, and waits at most 50 ms for the state's lock, so no slow work
//! can cost the Lease.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};

use super::{Operator, Options, now};
use crate::grammar::Name;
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
    /// The Lease's count of transitions when this process last wrote it.
    written: Option<i32>,
}

/// Runs until the replica stops, and then hands the Lease back.
pub async fn hold(operator: Arc<Operator>, options: Options, config: kube::Config) -> anyhow::Result<()> {
    let api = Api::namespaced(Client::try_from(config)?, &options.namespace);
    let mut elector = Elector { operator: operator.clone(), options, api, seen: None, written: None };
    loop {
        let is_leaving = operator.vitals.lock().is_leaving;
        match tokio::time::timeout(LEADS_FOR / 2, elector.step(is_leaving)).await {
            Ok(Ok(())) => {}
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
            Ok(Err(error)) => tracing::warn!(%error, "cannot read or write the Lease"),
            Err(_) => tracing::warn!("the API server is slow to answer about the Lease"),
        }
        if is_leaving {
            return Ok(());
        }
        let pause = if operator.vitals.lock().lease.is_held() { RENEW_EVERY } else { LOOK_EVERY };
        let _ = tokio::time::timeout(pause, operator.renew.notified()).await;
    }
}

impl Elector {
    async fn step(&mut self, is_leaving: bool) -> kube::Result<()> {
        let found = self.api.get_opt(&self.options.name).await?;
        self.operator.vitals.lock().heard_at = Instant::now();
        let spec = found.as_ref().and_then(|lease| lease.spec.as_ref());
        let holder = spec.and_then(|spec| spec.holder_identity.as_deref());
        // Others may have come and gone while this replica was frozen or cut off.
        let is_as_we_left_it = holder == Some(&self.options.identity)
            && self.written.is_some()
            && spec.and_then(|spec| spec.lease_transitions) == self.written;
        if !is_as_we_left_it {
            self.step_down();
        }
        match &found {
            Some(lease) if holder.is_some_and(|holder| holder != self.options.identity) => self.follow(lease),
            // It was handed back, or it is ours: an earlier process of this pod is surely gone.
            Some(_) => self.seen = None,
            None => {}
        }
        if self.seen.as_ref().is_some_and(|(_, since)| since.elapsed() < LEASE)
            || (is_leaving && !is_as_we_left_it)
        {
            return Ok(());
        }
        self.write(found.unwrap_or_default(), is_leaving).await
    }

    fn step_down(&mut self) {
        if self.written.take().is_some() {
            tracing::warn!("the Lease is not as this replica left it, so it no longer leads");
        }
        let lease = &mut self.operator.vitals.lock().lease;
        (lease.until, lease.marked) = (None, false);
    }

    fn follow(&mut self, found: &Lease) {
        let version = found.resource_version().unwrap_or_default();
        if self.seen.as_ref().is_none_or(|(seen, _)| *seen != version) {
            self.seen = Some((version, Instant::now()));
        }
        let lease = &mut self.operator.vitals.lock().lease;
        (lease.leader, lease.followed_at) = (found.annotations().get(ADDRESS).map(Name::from), now());
    }

    async fn write(&mut self, mut found: Lease, release: bool) -> kube::Result<()> {
        let began = Instant::now();
        // After a lapse its watches may be far behind, even if nobody else has led.
        let mut is_new_term = !release && !self.operator.vitals.lock().lease.is_held();
        let inherits_claims = self.written.is_none() && found.annotations().contains_key(OPEN_CLAIMS);
        let marked = inherits_claims || self.needs_mark(release);
        let now = MicroTime(jiff::Timestamp::now());
        let old = found.spec.take().unwrap_or_default();
        let transitions = old.lease_transitions.unwrap_or(0).wrapping_add(is_new_term.into());
        found.spec = Some(LeaseSpec {
            holder_identity: (!release).then(|| self.options.identity.clone()),
            lease_duration_seconds: Some(LEASE.as_secs() as i32),
            acquire_time: if is_new_term { Some(now.clone()) } else { old.acquire_time },
            renew_time: Some(now),
            lease_transitions: Some(transitions),
            ..LeaseSpec::default()
        });
        let mut annotations =
            BTreeMap::from([(ADDRESS.to_owned(), self.options.webhook_address().to_string())]);
        annotations.extend(marked.then(|| (OPEN_CLAIMS.to_owned(), "true".to_owned())));
        found.metadata.annotations = Some(annotations);
        found.metadata.name = Some(self.options.name.clone());
        match found.metadata.resource_version {
            Some(_) => self.api.replace(&self.options.name, &PostParams::default(), &found).await?,
            None => self.api.create(&PostParams::default(), &found).await?,
        };
        (self.seen, self.written) = (None, Some(transitions));
        let term = {
            let lease = &mut self.operator.vitals.lock().lease;
            // It may have lapsed during the write, and then its controllers have dropped their work.
            is_new_term |= !release && !lease.is_held();
            (lease.until, lease.marked, lease.leader) =
                ((!release).then_some(began + LEADS_FOR), marked, None);
            if inherits_claims {
                lease.settled_at = Some(Instant::now() + WRITE_WINDOW);
            }
            lease.term += u64::from(is_new_term);
            lease.term
        };
        if is_new_term {
            tracing::info!(inherits_claims, "this replica is now the leader");
            self.operator.term.send_replace(term);
        }
        Ok(())
    }

    /// Doors must stop granting before the mark is taken off, so that happens under the state's lock. If the lock
    /// is busy, the mark stays as it is.
    fn needs_mark(&self, release: bool) -> bool {
        let state = self.operator.state.try_lock_for(Duration::from_millis(50));
        let mut vitals = self.operator.vitals.lock();
        let needed = state.as_ref().map_or(vitals.lease.marked, |state| state.has_open_claims())
            || vitals.lease.settled_at.is_some_and(|at| Instant::now() < at)
            || (!release && vitals.wanted.is_some_and(|at| at.elapsed() < MARK_LINGERS));
        vitals.lease.marked &= needed;
        needed
    }
}
