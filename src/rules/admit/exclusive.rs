//! Gives an exclusive pod all of a node's GRES.
//!
//! Requests cannot change after creation, so among unlike nodes the shape is chosen now: that of
//! the lightest and smallest node that is free, or else the one with the shortest queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::draft::Draft;
use crate::api::keys;
use crate::grammar::{Invalid, Name};
use crate::rules::amounts::CPU;
use crate::rules::budget::allowance::Allowance;
use crate::rules::fit::{self, Applicant, Pools};
use crate::rules::node::gpu_count;
use crate::rules::pod::{Pod, show_pairs};
use crate::rules::reservation::Flag;
use crate::rules::site::Site;
use crate::rules::{Amounts, Cluster};

const RULE: &str = "an exclusive pod has the whole node";

/// The name under which exclusive pods of these amounts are counted in the backlog.
pub fn backlog_key(amounts: &Amounts) -> Name {
    format!("exclusive/{}", show_pairs(amounts.extended())).into()
}

/// Nodes that would make the same of the pod, and cost it the same.
#[derive(Default)]
struct Kind<'a> {
    sites: Vec<&'a Site>,
    free: Option<&'a Site>,
}

pub fn take_a_node(draft: &mut Draft) -> Result<(), Invalid> {
    if !draft.traits.exclusive {
        return Ok(());
    }
    let cluster = draft.cluster;
    // A tier was picked for the room on one node, so that is the one.
    let promised = draft.object.annotation(keys::PROMISED_NODE).and_then(|node| cluster.site(node));
    let (site, is_free) = promised.map_or_else(|| choose(draft), |site| Ok((site, true)))?;
    for (resource, amount) in cluster.catalog.shape(site).iter() {
        draft.raise(resource, amount, RULE)?;
    }
    if is_free {
        draft.object.annotate(keys::PROMISED_NODE, site.node.name.as_str());
    }
    draft.is_shaped = true;
    Ok(())
}

fn choose<'a>(draft: &Draft<'a>) -> Result<(&'a Site, bool), Invalid> {
    let (cluster, pod) = (draft.cluster, Arc::new(draft.pod()));
    let applicant = Applicant::with(cluster, &pod, draft.now, Pools::Ignored).ok();
    let policies: Vec<_> = cluster.policies_for(&pod).map(|(policy, _)| policy).collect();
    let variants = fit::with_tiers(cluster, &pod).unwrap_or_default();
    let mut kinds = BTreeMap::<_, Kind>::new();
    for site in cluster.sites().filter(|site| policies.iter().all(|policy| policy.has_node(&site.node))) {
        if variants.iter().any(|variant| could_ever_have(cluster, variant, site)) {
            let shape = cluster.catalog.shape(site);
            let size = (
                gpu_count(&shape),
                shape.iter().fold(0i64, |sum, (_, amount)| sum.saturating_add(amount)),
                site.node.allocatable.get(CPU),
            );
            let kind = kinds
                .entry((site.terms.weight, size, show_pairs(shape.iter()), site.node.gpu_type(&shape)))
                .or_default();
            let is_free = || {
                site.node.allocatable.covers(&shape)
                    && site.has_unpromised_room(&pod)
                    && applicant.as_ref().is_some_and(|applicant| applicant.could_start_on(site))
            };
            kind.free = kind.free.or_else(|| is_free().then_some(site));
            kind.sites.push(site);
        }
    }
    let mut over_limit = None;
    let mut turns = |kind: &Kind| {
        let (mut raised, node) = (Pod::clone(&pod), &kind.sites[0].node);
        raised.amounts.raise_to(&cluster.catalog.shape(kind.sites[0]));
        let within = Allowance::new(cluster, &raised, &policies, Pools::Ignored, draft.now)
            .and_then(|allowance| allowance.check_on(&raised, node));
        within.map_err(|refusal| over_limit = Some(refusal)).ok()?;
        let usable = |site: &&&Site| {
            pod.wishes().affinity.allows(&site.node)
                && (site.holds().is_empty() || pod.wishes().reservation.is_some())
        };
        let ahead = cluster.backlog.get(&backlog_key(&raised.amounts)).map_or(0.0, |&count| count as f64);
        Some(if kind.free.is_some() {
            0.0
        } else {
            (ahead + 1.0) / kind.sites.iter().filter(usable).count() as f64
        })
    };
    let best =
        kinds.values().filter_map(|kind| Some((turns(kind)?, kind))).min_by(|(a, _), (b, _)| a.total_cmp(b));
    best.map(|(_, kind)| (kind.free.unwrap_or(kind.sites[0]), kind.free.is_some())).ok_or_else(|| {
        let cause = match (over_limit, &pod.wishes().reservation) {
            (Some(refusal), _) => format!("a whole node is more than the pod may have: {refusal}"),
            (None, Some(name)) => {
                format!("reservation {name} holds no node whole that has what the pod asks for")
            }
            (None, None) => "no node that the pod may use has what it asks for".into(),
        };
        Invalid::new(keys::EXCLUSIVE, cause)
    })
}

/// Whether the pod could have this node to itself once it is empty and up.
fn could_ever_have(cluster: &Cluster, pod: &Pod, site: &Site) -> bool {
    let (node, wishes) = (&site.node, pod.wishes());
    let entry = wishes
        .reservation
        .as_ref()
        .and_then(|name| cluster.reservation(name))
        .filter(|entry| !entry.reservation.has(Flag::Flex));
    let is_reserved_whole =
        entry.is_none_or(|entry| match (&entry.booking, site.hold(&entry.reservation.name)) {
            (_, Some(hold)) => cluster
                .catalog
                .shape(site)
                .iter()
                .all(|(resource, all)| fit::cap(&hold.amounts, resource).is_none_or(|cap| cap >= all)),
            (Some(_), None) => entry.reservation.lets_go(),
            (None, None) => entry.reservation.demand.selects(cluster, node),
        });
    cluster.could_ever_take(pod, node) && wishes.affinity.selects(node) && is_reserved_whole
}
