//! Chooses a node to clear for a waiting pod, and who must leave it. Nobody leaves for a pod that could not then start.

use std::sync::Arc;

use super::Cluster;
use super::affinity::Required;
use super::cluster::Entry;
use super::evictions::Cause;
use super::fit::Applicant;
use super::load::Seat;
use super::pod::Pod;
use super::site::{Site, Tenant};
use super::victims::{self, Shielded};
use crate::grammar::Name;
use crate::grammar::time::{Seconds, Time};

pub struct Request<'a> {
    pub pod: &'a Arc<Pod>,
    /// Nodes that passed the scheduler's own filters, and where only our rules were in the way.
    pub contested: &'a [Name],
    /// Nodes that were cleared for it before, each with what else the scheduler found in its way at the time.
    pub cleared: &'a [(Name, Option<u64>)],
    /// Where its bound volumes can be reached, once that has been looked up.
    pub volumes: Option<&'a [Required]>,
    /// An administrator made its DaemonSet.
    pub is_vouched_for: bool,
    pub shielded: &'a Shielded,
}

pub struct Clearing {
    pub node: Name,
    /// Empty if enough pods are leaving already.
    pub victims: Vec<Arc<Pod>>,
    pub cause: Cause,
    /// The pod as it will be on that node.
    pub placed: Pod,
    /// How long the last of those in its way may take to go.
    pub takes: Seconds,
    /// The scheduler has not said that the pod lacks only room. It may lack a volume, so ask before evicting.
    pub is_unconfirmed: bool,
}

struct Planner<'a> {
    cluster: &'a Cluster,
    request: &'a Request<'a>,
    applicant: Applicant<'a>,
    now: Time,
}

/// The pod's reservation, if that lends its idle capacity.
pub fn lender<'a>(cluster: &'a Cluster, pod: &Pod) -> Option<&'a Entry> {
    let entry = cluster.reservation(pod.wishes().reservation.as_ref()?);
    entry.filter(|entry| entry.reservation.max_start_delay.is_some())
}

pub fn plan(cluster: &Cluster, request: &Request, now: Time) -> Option<Clearing> {
    let planner =
        Planner { cluster, request, applicant: Applicant::new(cluster, request.pod, now).ok()?, now };
    if !request.pod.governed {
        return planner.for_system_pod();
    }
    match planner.recall() {
        Some(recall) if recall.is_unconfirmed => planner.preempt().or(Some(recall)),
        recall => recall.or_else(|| planner.preempt()),
    }
}

impl<'a> Planner<'a> {
    fn recall(&self) -> Option<Clearing> {
        let pod = self.request.pod;
        let entry = lender(self.cluster, pod)?;
        let booking = entry.booking.as_ref().filter(|booking| booking.schedule.is_open(self.now))?;
        let could_go = |tenant: &Tenant| tenant.pod.traits.preemptible || tenant.pod.leaving_by.is_some();
        let (volumes, diagnosis) = (self.request.volumes, pod.wishes().diagnosis);
        let sites = self.cluster.sites_of(booking).filter(|site| {
            site.tenants().iter().any(could_go)
                && volumes.unwrap_or_default().iter().all(|volume| volume.matches(&site.node))
        });
        let cause = Cause::Recall { reservation: entry.reservation.name.clone() };
        let clearing = self.cheapest(sites, &|seat| seat.is_borrower(), cause)?;
        // The node where it lacks only room may be another than ours.
        let is_confirmed = diagnosis.lacks_room && (diagnosis.unseen.is_none() || volumes.is_some());
        Some(Clearing { is_unconfirmed: !clearing.victims.is_empty() && !is_confirmed, ..clearing })
    }

    fn preempt(&self) -> Option<Clearing> {
        let pod = self.request.pod;
        let sites = self.request.contested.iter().filter_map(|node| self.cluster.site(node));
        self.cheapest(
            sites,
            &|seat| victims::may_preempt(pod, seat),
            Cause::Priority { priority: pod.priority },
        )
    }

    /// Its scheduler preempts by itself, unless its choice falls on an owner. Owners go only for a critical pod, and
    /// only if nobody else's leaving would do on any node.
    fn for_system_pod(&self) -> Option<Clearing> {
        let (pod, wishes) = (self.request.pod, self.request.pod.wishes());
        let nominated = wishes.nominated.as_ref().and_then(|node| self.cluster.site(node));
        // Where the scheduler knows more than we do, only the node that it chose is sure to suit.
        let sites: Vec<_> = match nominated {
            Some(site) if wishes.diagnosis.unseen.is_some() => vec![site],
            _ => self.cluster.sites().filter(|site| wishes.affinity.allows(&site.node)).collect(),
        };
        if !wishes.diagnosis.lacks_room
            || wishes.diagnosis.is_beyond_preemption
            || !sites.iter().any(|site| site.has_members())
            || (wishes.diagnosis.unseen.is_none() && sites.iter().any(|site| site.lacks(pod).is_none()))
        {
            return None;
        }
        let attempt = |eligible: &dyn Fn(&Seat) -> bool| {
            let full = sites.iter().copied().filter(|site| site.lacks(pod).is_some());
            self.cheapest(full, eligible, Cause::System { priority: pod.priority })
        };
        let is_critical = pod.priority >= victims::CRITICAL
            && (self.request.is_vouched_for || self.cluster.settings.exempts(&pod.namespace));
        attempt(&|seat| victims::may_preempt(pod, seat))
            .or_else(|| if is_critical { attempt(&|seat| seat.pod.priority < pod.priority) } else { None })
    }

    fn cheapest(
        &self,
        sites: impl Iterator<Item = &'a Site>,
        eligible: &dyn Fn(&Seat) -> bool,
        cause: Cause,
    ) -> Option<Clearing> {
        let Self { cluster, request, applicant, now } = self;
        let (pod, unseen) = (request.pod, request.pod.wishes().diagnosis.unseen);
        // If the pod did not come when a node was cleared, that is one of those that it cannot use.
        let was_no_use =
            |site: &Site| unseen.is_some() && request.cleared.contains(&(site.node.name.clone(), unseen));
        // What we cannot see is most often a sibling: its anti-affinity, its host port or its volume.
        let is_doubtful = |site: &Site| {
            unseen.is_some()
                && site
                    .tenants()
                    .iter()
                    .any(|tenant| tenant.pod.namespace == pod.namespace && !tenant.pod.traits.preemptible)
        };
        let (site, victims) = sites
            .filter(|site| !was_no_use(site))
            .filter_map(|site| {
                Some((site, victims::make_room(cluster, applicant, site, *now, request.shielded, eligible)?))
            })
            .min_by_key(|(site, victims)| {
                let owners = victims.iter().filter(|victim| victim.inside.is_some()).count();
                (is_doubtful(site), owners, victims.iter().map(|victim| victim.priority).max(), victims.len())
            })?;
        let is_leaving = |other: &Pod| {
            cluster.leaves_soon(other, *now) || victims.iter().any(|victim| victim.uid == other.uid)
        };
        let leaving = site.tenants().iter().filter(|tenant| is_leaving(&tenant.pod));
        // With nobody to wait for, the pod fits already and the scheduler will see to it.
        let takes = leaving.map(|tenant| cluster.eviction_grace(&tenant.pod)).max()?;
        let node = site.node.name.clone();
        let placed = applicant.fit(&site.without(is_leaving)).ok()?.on(cluster, &node, *now);
        Some(Clearing { node, victims, cause, placed, takes, is_unconfirmed: false })
    }
}
