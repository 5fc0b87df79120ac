//! Announces the evictions that reservations and budgets will need, and carries them out when they are due.

use std::collections::HashMap;
use std::sync::Arc;

use super::events::Notice;
use super::{Controller, evict};
use crate::grammar::Name;
use crate::operator::Operator;
use crate::rules::budget::spending;
use crate::rules::evictions::{self, Cause};

/// So many are announced ahead in one pass, which leaves room in the outbox for other Events.
const MAX_ANNOUNCEMENTS: usize = 200;

#[derive(Default)]
pub struct Evictions {
    /// By the pod's UID.
    announced: HashMap<Name, Cause>,
}

impl Controller for Evictions {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Arc<Operator>) {
        let mut state = operator.lock();
        state.keep_books();
        let (cluster, now) = (&state.cluster, state.now);
        let sites = cluster.sites().take_while(|_| cluster.reservations().next().is_some());
        let mut all: Vec<_> = sites
            .flat_map(|site| evictions::foresee(cluster, site, now, &state.shielded))
            .chain(spending::foresee(cluster))
            .collect();
        // Of two for one pod, the earlier comes last and stays.
        all.sort_by_key(|eviction| std::cmp::Reverse(eviction.at));
        let plan: HashMap<_, _> =
            all.into_iter().map(|eviction| (eviction.pod.uid.clone(), eviction)).collect();
        for (uid, cause) in self.announced.extract_if(|uid, _| !plan.contains_key(uid)) {
            if let Some(pod) =
                state.pod(&uid).filter(|pod| pod.leaving_by.is_none() && !state.evicting.contains(&uid))
            {
                let message = format!("the pod may stay; it was told that {cause}");
                operator.outbox.post(Notice::to_pod(pod, false, "EvictionCancelled", message));
            }
        }
        let mut announcements = 0;
        for (uid, eviction) in plan {
            let is_due = eviction.at <= now;
            if (is_due || announcements < MAX_ANNOUNCEMENTS)
                && self.announced.get(&uid) != Some(&eviction.cause)
            {
                self.announced.insert(uid, eviction.cause.clone());
                evict::announce(operator, &eviction);
                announcements += 1;
            }
            if is_due {
                if let (Cause::Start { at, .. }, Some(node)) = (&eviction.cause, &eviction.pod.node) {
                    state.cluster.edit_site(node, |site| site.clearing_for = site.clearing_for.max(*at));
                }
                evict::begin(operator, &mut state, eviction);
            }
        }
    }
}
