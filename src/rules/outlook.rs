//! What stands between a waiting pod and each node, and when that should change.

use std::sync::Arc;

use super::Cluster;
use super::fit::{Applicant, Pools};
use super::node::Health;
use super::pod::Pod;
use super::refusal::Refusal;
use super::site::Site;
use crate::grammar::time::{NEVER, Time};

/// How many occurrences of a series are looked at.
const OCCURRENCES: usize = 16;

/// Whether the scheduler would offer the node to the pod at all.
pub fn is_candidate(pod: &Pod, site: &Site) -> bool {
    site.node.health == Health::Up && pod.wishes().affinity.allows(&site.node)
}

/// Our rules, and then the room that the scheduler checks itself.
pub fn obstacle(applicant: &Applicant, site: &Site) -> Option<Refusal> {
    applicant.fit(site).err().or_else(|| site.lacks(applicant.pod()).map(Refusal::NoRoom))
}

/// When the pod could start if no other came first. It plays the cluster forward, as pods reach
/// their ends and bookings open and close. Shared limits are not counted.
pub fn expected_start(mut cluster: Cluster, pod: &Arc<Pod>, now: Time) -> Option<Time> {
    let mut events = Vec::new();
    for site in cluster.sites().filter(|site| is_candidate(pod, site)) {
        let ends = cluster.seats(site, now).map(|seat| (seat.until, Some(seat.pod.uid.clone())));
        let windows =
            site.holds().iter().flat_map(|hold| hold.booking.schedule.windows(now).take(OCCURRENCES));
        let turns = windows.flat_map(|window| [(window.start, None), (window.released, None)]);
        let ahead = ends.chain(turns).filter(|(at, _)| (now + 1..NEVER).contains(at));
        events.extend(ahead.map(|(at, leaver)| (at, site.node.name.clone(), leaver)));
    }
    events.sort();
    events.chunk_by(|a, b| a.0 == b.0).find_map(|events| {
        let at = events[0].0;
        for (_, node, leaver) in events {
            leaver.iter().for_each(|uid| cluster.set_tenant(node, uid, None));
        }
        cluster.advance(at);
        let applicant = Applicant::with(&cluster, pod, at, Pools::Ignored).ok()?;
        let mut sites = events.iter().filter_map(|(_, node, _)| cluster.site(node));
        sites.any(|site| obstacle(&applicant, site).is_none()).then_some(at)
    })
}
