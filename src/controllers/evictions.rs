//! Announces the evictions that reservations and budgets will need, and carries them out when they are due.

use std::collections::HashMap;

use super::events::Notice;
use super::{Controller, each, evict};
use crate::grammar::Name;
use crate::operator::{Operator, now};
use crate::rules::budget::spending;
use crate::rules::evictions::{self, Cause, Eviction};

/// So many are announced in one pass, to leave time for those that fall due.
const MAX_ANNOUNCEMENTS: usize = 200;

#[derive(Default)]
pub struct Evictions {
    /// By the pod's UID.
    announced: HashMap<Name, Cause>,
}

impl Controller for Evictions {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Operator) {
        let now = now();
        let (plan, withdrawn) = {
            let mut state = operator.lock();
            state.keep_books();
            let cluster = &state.cluster;
            let sites = cluster.sites().take_while(|_| cluster.reservations().next().is_some());
            let mut all: Vec<_> = sites
                .flat_map(|site| evictions::foresee(cluster, site, now, &state.shielded))
                .chain(spending::foresee(cluster))
                .collect();
            // Of two for one pod, the earlier comes last and stays.
            all.sort_by_key(|eviction| std::cmp::Reverse(eviction.at));
            let plan: HashMap<_, _> =
                all.into_iter().map(|eviction| (eviction.pod.uid.clone(), eviction)).collect();
            for eviction in plan.values().filter(|eviction| eviction.at <= now) {
                if let (Cause::Start { at, .. }, Some(node)) = (&eviction.cause, &eviction.pod.node) {
                    state.cluster.edit_site(node, |site| site.clearing_for = site.clearing_for.max(*at));
                }
            }
            let withdrawn: Vec<_> = (self.announced.extract_if(|uid, _| !plan.contains_key(uid)))
                .filter_map(|(uid, cause)| {
                    Some((state.pod(&uid).filter(|pod| pod.leaving_by.is_none())?, cause))
                })
                .map(|(pod, cause)| {
                    Notice::to_pod(
                        pod,
                        false,
                        "EvictionCancelled",
                        format!("the pod may stay; it was told that {cause}"),
                    )
                })
                .collect();
            (plan, withdrawn)
        };
        let (due, later): (Vec<Eviction>, Vec<_>) =
            plan.into_values().partition(|eviction| eviction.at <= now);
        let mut is_news = |eviction: &Eviction| {
            self.announced.insert(eviction.pod.uid.clone(), eviction.cause.clone()).as_ref()
                != Some(&eviction.cause)
        };
        let due: Vec<_> = due.into_iter().map(|eviction| (is_news(&eviction), eviction)).collect();
        let later: Vec<_> = later.into_iter().filter(is_news).take(MAX_ANNOUNCEMENTS).collect();
        each(due, |(is_news, eviction)| async move {
            if is_news {
                evict::announce(operator, &eviction).await;
            }
            evict::carry_out(operator, &eviction).await;
        })
        .await;
        each(later, |eviction| async move { evict::announce(operator, &eviction).await }).await;
        each(withdrawn, |notice| notice.publish(operator)).await;
    }
}
