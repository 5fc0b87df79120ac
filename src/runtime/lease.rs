//! Reads and writes the Lease, as [`crate::cache::election`] says.
//!
//! This runs on a thread and a connection of its own, so no slow work can cost the Lease.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};

use super::clock;
use super::context::Context;
use super::options::Options;
use crate::cache::election::{LEASE_DURATION, LeaseRecord, Proposal, RENEW_DEADLINE};
use crate::cache::leadership::Stage;
use crate::parse::Name;

/// This gives a leader five tries before [`RENEW_DEADLINE`].
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// How often a follower reads the Lease. It is short because, after a leader stops cleanly, nobody leads
/// until a follower's next read.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// The longest that a renewal waits for the cache's lock.
const LOCK_WAIT: Duration = Duration::from_millis(50);

const ADDRESS: &str = "gres.dev/address";
/// The annotation that says the leader may have assumed pods. Replicas of other releases read it, so its name
/// must not change.
const FLAG: &str = "gres.dev/open-claims";

/// Runs until the replica stops, and then hands the Lease back.
pub async fn run(ctx: Arc<Context>, options: Options, config: kube::Config) -> anyhow::Result<()> {
    let api = Api::namespaced(Client::try_from(config)?, &options.namespace);
    loop {
        let stage = ctx.health.lock().stage;
        match tokio::time::timeout(RENEW_DEADLINE / 2, round(&ctx, &api, &options, stage)).await {
            Ok(Ok(())) => {}
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
            Ok(Err(error)) => tracing::warn!(%error, "cannot read or write the Lease"),
            Err(_) => tracing::warn!("the API server is slow to answer about the Lease"),
        }
        if stage == Stage::Leaving {
            return Ok(());
        }
        let is_held = ctx.health.lock().election.lease().is_held(clock::monotonic());
        let pause = if is_held { RENEW_EVERY } else { LOOK_EVERY };
        let _ = tokio::time::timeout(pause, ctx.renew.notified()).await;
    }
}

async fn round(ctx: &Context, api: &Api<Lease>, options: &Options, stage: Stage) -> kube::Result<()> {
    let found = api.get_opt(&options.name).await?;
    let record = found.as_ref().map(record_of);
    if !observe(ctx, record.as_ref(), stage) {
        return Ok(());
    }
    let proposal = {
        let mut cache = ctx.cache.try_lock_for(LOCK_WAIT);
        let has_open_approvals = cache.as_mut().map(|cache| cache.has_open_approvals());
        ctx.health.lock().election.propose(
            &record.unwrap_or_default(),
            has_open_approvals,
            stage,
            clock::monotonic(),
        )
    };
    let lease = with_proposal(found.unwrap_or_default(), &proposal, options);
    match lease.metadata.resource_version {
        Some(_) => api.replace(&options.name, &PostParams::default(), &lease).await?,
        None => api.create(&PostParams::default(), &lease).await?,
    };
    let new_term = ctx.health.lock().election.confirm(&proposal, clock::monotonic());
    if let Some(term) = new_term {
        tracing::info!(inherits_claims = proposal.inherits_flag, "this replica is now the leader");
        ctx.term.send_replace(term);
    }
    Ok(())
}

fn observe(ctx: &Context, record: Option<&LeaseRecord>, stage: Stage) -> bool {
    let mut health = ctx.health.lock();
    health.heard_at = Instant::now();
    let was_leader = health.election.lease().until.is_some();
    let should_write = health.election.observe(record, stage, clock::read());
    let has_lost = was_leader && health.election.lease().until.is_none();
    // A log that blocks must not keep the lock.
    drop(health);
    if has_lost {
        tracing::warn!("the Lease is not as this replica left it, so it no longer leads");
    }
    should_write
}

fn record_of(lease: &Lease) -> LeaseRecord {
    let spec = lease.spec.as_ref();
    LeaseRecord {
        resource_version: lease.resource_version().unwrap_or_default(),
        holder: spec.and_then(|spec| spec.holder_identity.as_ref()).map(Name::from),
        transitions: spec.and_then(|spec| spec.lease_transitions),
        address: lease.annotations().get(ADDRESS).map(Name::from),
        is_flagged: lease.annotations().contains_key(FLAG),
    }
}

fn with_proposal(mut lease: Lease, proposal: &Proposal, options: &Options) -> Lease {
    let now = Some(MicroTime(jiff::Timestamp::now()));
    let old = lease.spec.take().unwrap_or_default();
    lease.spec = Some(LeaseSpec {
        holder_identity: proposal.holder.as_ref().map(Name::to_string),
        lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
        acquire_time: if proposal.is_new_term { now.clone() } else { old.acquire_time },
        renew_time: now,
        lease_transitions: Some(proposal.transitions),
        ..LeaseSpec::default()
    });
    let mut annotations = BTreeMap::from([(ADDRESS.to_owned(), options.webhook_address().to_string())]);
    if proposal.is_flagged {
        annotations.insert(FLAG.into(), "true".into());
    }
    lease.metadata.name = Some(options.name.clone());
    lease.metadata.annotations = Some(annotations);
    lease
}
