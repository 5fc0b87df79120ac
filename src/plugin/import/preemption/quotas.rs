//! Turns the owners' claims into GpuQuotas that can be in force together. A namespace may be in only one, and no two may
//! name the same GPU differently.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::owners::Claim;
use super::scene::Namespaces;
use crate::api::GpuQuota;
use crate::model::gpu::matching::type_matches;
use crate::model::teams::quota::DEFAULT_RECLAIM_WITHIN;
use crate::parse::time::Seconds;
use crate::parse::tres::Tres;
use crate::parse::{Name, duration, listed, slug};
use crate::plugin::import::manifests::Manifests;
use crate::plugin::import::nodes::gpus::{Gpus, GpusByNode};
use crate::plugin::import::notes::Notes;
use crate::plugin::import::setting::Place;

struct Quota {
    name: Name,
    place: Place,
    /// The namespaces that own its GPUs in Slurm.
    team: Namespaces,
    /// Those of them that are in no other quota.
    namespaces: Namespaces,
    parent: Option<Name>,
    /// It includes its children's.
    guarantee: Guarantee,
}

/// The sum of some claims, which may be to the same GPUs.
#[derive(Default)]
struct Guarantee {
    gpus: Gpus,
    nodes: BTreeSet<Name>,
}

impl Guarantee {
    /// Adds only as many as the nodes of both have left, if slurm.conf gives those nodes any GPUs.
    fn add_up_to_nodes(&mut self, gpus: &Gpus, nodes: &BTreeSet<Name>, by_node: &GpusByNode) {
        self.nodes.extend(nodes.iter().cloned());
        let present = by_node.on(&self.nodes);
        for (tres, &count) in &gpus.0 {
            let left = if present.is_empty() { count } else { present.count(tres) - self.gpus.count(tres) };
            self.gpus.add(tres, count.min(left));
        }
    }
}

/// `reclaim_time` is the longest that a scavenger's pod can take to leave.
pub fn write(
    mut claims: Vec<Claim>,
    by_node: &GpusByNode,
    reclaim_time: Seconds,
    out: &mut Manifests,
) -> anyhow::Result<()> {
    name_gpus_alike(&mut claims, &by_node.all(), &mut out.notes);
    drop_excess(&mut claims, by_node, &mut out.notes);
    let quotas = nest(merge(&claims, by_node), by_node, &mut out.notes);
    let reclaim_within = (reclaim_time > DEFAULT_RECLAIM_WITHIN).then(|| duration::show(reclaim_time));
    // A parent comes before its children.
    for quota in quotas.iter().rev() {
        note_differences(quota, &quotas, &mut out.notes);
        if let Some(time) = &reclaim_within {
            out.notes.differs(&quota.place, format_args!("reclaimWithin is {time}, to cover PreemptExemptTime and GraceTime, so any pod that ends within that time may borrow too, and an owner may wait that long for it"));
        }
        let guarantee: BTreeMap<_, _> =
            quota.guarantee.gpus.0.iter().map(|(tres, count)| (tres.to_string(), count)).collect();
        let namespaces = Some(&quota.namespaces).filter(|namespaces| !namespaces.is_empty());
        let spec = json!({"namespaces": namespaces, "parent": quota.parent, "guarantee": guarantee, "reclaimWithin": reclaim_within});
        out.add(&GpuQuota::new(&quota.name, serde_json::from_value(spec)?))?;
    }
    Ok(())
}

/// Drops the types from all claims, if one name in them may stand for GPUs that the site also has under another.
fn name_gpus_alike(claims: &mut [Claim], all: &Gpus, notes: &mut Notes) {
    let claimed: BTreeSet<_> = claims.iter().flat_map(|claim| claim.gpus.0.keys()).cloned().collect();
    let includes = |wide: &Tres, narrow: &Tres| match (&wide.kind, &narrow.kind) {
        (Some(wide), Some(narrow)) => wide != narrow && type_matches(wide, narrow),
        (None, Some(_)) => claimed.contains(narrow),
        (_, None) => false,
    };
    let is_wide = |tres: &&Tres| claimed.iter().chain(all.0.keys()).any(|other| includes(tres, other));
    let Some(wide) = claimed.iter().find(is_wide) else { return };
    for claim in claims {
        notes.differs(&claim.place, format_args!("{wide} stands for several types, so every guarantee counts GPUs of any type; give each owner's GPUs a type that is no part of another's name"));
        claim.gpus = claim.gpus.without_types();
    }
}

/// Ceilings that add up to more than the site has do not say what anyone owns.
fn drop_excess(claims: &mut Vec<Claim>, by_node: &GpusByNode, notes: &mut Notes) {
    let all = by_node.all();
    let mut sum = Gpus::default();
    for quota in merge(claims, by_node) {
        sum.add_all(&quota.guarantee.gpus);
    }
    let is_short = |tres: &&Tres| !all.is_empty() && sum.count(tres) > all.count(tres);
    let mut kept = Vec::new();
    for claim in claims.drain(..) {
        let Claim { name, place, .. } = &claim;
        if !claim.is_ceiling {
            kept.push(claim);
        } else if let Some(tres) = claim.gpus.0.keys().find(is_short) {
            let wanted = sum.count(tres);
            let present = all.count(tres);
            notes.left_out(place, format_args!("preemption by {name}: with GrpTRES as guarantees, owners would have {wanted} {tres} of {present}, so its pods evict nobody; write a GpuQuota with what it owns"));
        } else {
            notes.differs(place, "the GPUs in GrpTRES become a guarantee, which is closed to others' long pods that are not preemptible; lower it if GrpTRES was only a ceiling");
            kept.push(claim);
        }
    }
    *claims = kept;
}

/// One quota for each team, with the smallest team first.
fn merge(claims: &[Claim], by_node: &GpusByNode) -> Vec<Quota> {
    let mut quotas = Vec::<Quota>::new();
    for Claim { name, place, team, gpus, nodes, .. } in claims {
        if let Some(quota) = quotas.iter_mut().find(|quota| quota.team == *team) {
            quota.guarantee.add_up_to_nodes(gpus, nodes, by_node);
            continue;
        }
        quotas.push(Quota {
            name: free_name(&slug(name), &quotas),
            place: place.clone(),
            team: team.clone(),
            namespaces: Namespaces::new(),
            parent: None,
            guarantee: Guarantee { gpus: gpus.clone(), nodes: nodes.clone() },
        });
    }
    quotas.sort_by_key(|quota| quota.team.len());
    quotas
}

/// A partition and a QOS may have the same name.
fn free_name(stem: &str, quotas: &[Quota]) -> Name {
    let mut name = Name::from(stem);
    let mut number = 1;
    while quotas.iter().any(|quota| quota.name == name) {
        number += 1;
        name = format!("{stem}.{number}").into();
    }
    name
}

/// Gives each namespace to the first quota whose team has it, and makes a team the parent of those that it includes.
fn nest(smallest_first: Vec<Quota>, by_node: &GpusByNode, notes: &mut Notes) -> Vec<Quota> {
    let mut quotas = Vec::<Quota>::new();
    for quota in smallest_first {
        let Quota { name, place, team, guarantee: own, .. } = &quota;
        let mut guarantee = Guarantee::default();
        let mut namespaces = team.clone();
        let mut has_children = false;
        for other in quotas.iter_mut().filter(|other| !other.team.is_disjoint(team)) {
            namespaces = &namespaces - &other.namespaces;
            let is_part = other.team.is_subset(team);
            if is_part && other.parent.is_none() {
                other.parent = Some(name.clone());
                guarantee.gpus.add_all(&other.guarantee.gpus);
                guarantee.nodes.extend(other.guarantee.nodes.iter().cloned());
                has_children = true;
            } else if !is_part && !other.namespaces.is_disjoint(team) {
                let both = listed(other.namespaces.intersection(team));
                notes.differs(place, format_args!("a namespace is in only one GpuQuota, so {both} is in {} and can only borrow the GPUs of {name}; give it a second namespace to own both", other.name));
            }
        }
        if namespaces.is_empty() && !has_children {
            notes.left_out(
                place,
                format_args!(
                    "preemption by {name}: all of its accounts are in other GpuQuotas; add its GPUs to theirs"
                ),
            );
        } else {
            guarantee.add_up_to_nodes(&own.gpus, &own.nodes, by_node);
            quotas.push(Quota { namespaces, guarantee, ..quota });
        }
    }
    quotas
}

fn note_differences(quota: &Quota, quotas: &[Quota], notes: &mut Notes) {
    notes.differs(&quota.place, "an owner gets a GpuQuota, which is a count and is tied to no node, partition or QOS: all GPU pods of its accounts count against it, and may evict any scavenger until it is full");
    let own = &quota.guarantee.gpus.0;
    let has_same_gpus = |other: &Quota| other.guarantee.gpus.0.keys().any(|tres| own.contains_key(tres));
    if quotas.iter().any(|other| other.name != quota.name && has_same_gpus(other)) {
        notes.differs(&quota.place, "an owner's preemptible pods are not evicted while they fit in its own guarantee, even from another owner's nodes; if each has a partition, give both all of their nodes in nodes.names");
    }
}
