//! Picks the best tier with room for each TieredResource that a pod asks for.

use std::sync::Arc;

use super::draft::{Draft, set_amount, take_amount};
use super::{Missing, Refused};
use crate::api::keys;
use crate::api::objects::{Container, EnvVar};
use crate::grammar::tres::Tres;
use crate::grammar::{Invalid, Name, listed, quoted};
use crate::rules::catalog::{Tier, Tiered};
use crate::rules::fit::Applicant;
use crate::rules::pod::Pod;
use crate::rules::reservation::Flag;
use crate::rules::site::Site;

/// Each combination of tiers may cost a look at every node.
const MAX_COMBINATIONS: usize = 256;

struct Ask<'a> {
    tiered: &'a Tiered,
    /// The resource as the pod spells it.
    resource: Name,
    amount: i64,
    tiers: Vec<&'a Tier>,
}

/// Turns an earlier pick back into the request that it answered.
pub fn take_back(draft: &mut Draft) {
    for tiered in draft.cluster.catalog.tiered.values() {
        let earlier =
            draft.earlier(&format!("{}{}", keys::TIER, tiered.name)).and_then(|name| tiered.tier(name));
        if let Some(tier) = earlier {
            draft
                .containers()
                .for_each(|container| _ = rename(container, &tier.resource, &tiered.resource()));
            draft.forget_notes(&rule(tiered));
        }
    }
}

fn rule(tiered: &Tiered) -> String {
    format!("(TieredResource {})", tiered.name)
}

/// Moves a container's request to another resource, and says whether it had one.
fn rename(container: &mut Container, from: &str, to: &str) -> bool {
    let amount = take_amount(container, from);
    if amount > 0 {
        let total = take_amount(container, to).saturating_add(amount);
        set_amount(container, to, total);
    }
    amount > 0
}

/// Says whether the pod asks for any.
pub fn pick(draft: &mut Draft) -> Result<bool, Refused> {
    let base = draft.pod();
    let asks = asks(draft, &base)?;
    if asks.is_empty() {
        return Ok(false);
    }
    let choices: Vec<_> =
        combinations(&asks).into_iter().map(|tiers| (with_tiers(&base, &asks, &tiers), tiers)).collect();
    let with_room =
        choices.iter().find_map(|(pod, tiers)| Some((tiers, Some(node_with_room(draft, pod, tiers)?))));
    let (tiers, node) = match with_room {
        Some(found) => found,
        None => (shortest_backlog(draft, &asks, &choices)?, None),
    };
    for (ask, tier) in asks.iter().zip(tiers) {
        apply(draft, ask, tier, node.is_some());
    }
    if let Some(node) = node {
        draft.object.annotate(keys::PROMISED_NODE, node.as_str());
    }
    Ok(true)
}

fn asks<'a>(draft: &Draft<'a>, pod: &Pod) -> Result<Vec<Ask<'a>>, Refused> {
    let catalog = &draft.cluster.catalog;
    let mut asks = Vec::<Ask>::new();
    for (resource, amount) in pod.amounts.iter().filter(|(resource, _)| keys::is_ours(resource)) {
        let refuse = |cause: String| Invalid::new(format_args!("resources[{}]", quoted(resource)), cause);
        let Some(tiered) = catalog.asked_as(resource) else {
            let cause =
                format!("there is no such TieredResource; there are: {}", listed(catalog.tiered.keys()));
            return Err(Missing::Gres.because(refuse(cause)));
        };
        if asks.iter().any(|ask| ask.tiered.name == tiered.name) {
            return Err(refuse(format!("{} is asked for under two spellings", tiered.name)).into());
        }
        let is_allowed = |tier: &&Tier| {
            draft
                .needs
                .iter()
                .filter(|need| need.name == tiered.name)
                .all(|need| need.kind.as_ref() == Some(&tier.name))
        };
        let tiers: Vec<_> = tiered.tiers.iter().filter(is_allowed).collect();
        if tiers.is_empty() {
            return Err(refuse("a pod can have only one tier of it".into()).into());
        }
        asks.push(Ask { tiered, resource: resource.clone(), amount, tiers });
        if asks.iter().map(|ask| ask.tiers.len()).product::<usize>() > MAX_COMBINATIONS {
            return Err(
                refuse(format!("the pod's tiers make more than {MAX_COMBINATIONS} combinations")).into()
            );
        }
    }
    Ok(asks)
}

/// One tier for each ask, best first.
fn combinations<'a>(asks: &[Ask<'a>]) -> Vec<Vec<&'a Tier>> {
    asks.iter().fold(vec![vec![]], |so_far, ask| {
        so_far.iter().flat_map(|head| ask.tiers.iter().map(|tier| [&head[..], &[*tier]].concat())).collect()
    })
}

fn with_tiers(base: &Pod, asks: &[Ask], tiers: &[&Tier]) -> Arc<Pod> {
    let mut pod = base.clone();
    for (ask, tier) in asks.iter().zip(tiers) {
        pod.amounts.set(&ask.resource, 0);
        pod.amounts.add_one(&tier.resource, ask.amount);
    }
    Arc::new(pod)
}

fn node_with_room(draft: &Draft, pod: &Arc<Pod>, tiers: &[&Tier]) -> Option<Name> {
    let applicant = Applicant::new(draft.cluster, pod, draft.now).ok()?;
    let has_room = |site: &&Site| {
        tiers.iter().all(|tier| {
            tier.capacity(&site.node) - site.used().get(&tier.resource) >= pod.amounts.get(&tier.resource)
        }) && site.has_unpromised_room(pod)
            && applicant.could_start_on(site)
    };
    draft.cluster.sites().find(has_room).map(|site| site.node.name.clone())
}

/// The tiers on which the pod would have the fewest turns to wait.
fn shortest_backlog<'a, 'b>(
    draft: &Draft,
    asks: &[Ask],
    choices: &'b [(Arc<Pod>, Vec<&'a Tier>)],
) -> Result<&'b Vec<&'a Tier>, Invalid> {
    let cluster = draft.cluster;
    let turns = |pod: &Pod, tiers: &[&Tier], may_use: &dyn Fn(&Pod, &Site) -> bool| {
        let at_once = |site: &Site| {
            tiers.iter().map(|tier| tier.capacity(&site.node) / pod.amounts.get(&tier.resource)).min()
        };
        let slots: f64 = cluster
            .sites()
            .filter_map(|site| at_once(site).filter(|&slots| slots > 0 && may_use(pod, site)))
            .map(|slots| slots as f64)
            .sum();
        let ahead = |tier: &&Tier| {
            cluster.backlog.get(&tier.resource).map_or(0.0, |&sum| sum as f64)
                / pod.amounts.get(&tier.resource) as f64
        };
        (slots > 0.0).then(|| tiers.iter().map(ahead).fold(0.0, f64::max) / slots)
    };
    let could_ever_use = |pod: &Pod, site: &Site| {
        let entry = pod.wishes().reservation.as_ref().and_then(|name| cluster.reservation(name));
        let confined = entry.filter(|entry| entry.booking.is_some() && !entry.reservation.has(Flag::Flex));
        site.node.allocatable.covers(&pod.amounts)
            && pod.wishes().affinity.allows(&site.node)
            && pod.wishes().needs.iter().all(|need| cluster.catalog.supplies(need, &pod.amounts, &site.node))
            && confined.is_none_or(|entry| site.hold(&entry.reservation.name).is_some())
    };
    // If no node suits the pod today, any that is large enough may come to.
    let best =
        [&could_ever_use as &dyn Fn(&Pod, &Site) -> bool, &|_, _| true].into_iter().find_map(|may_use| {
            let waits = choices.iter().filter_map(|(pod, tiers)| Some((turns(pod, tiers, may_use)?, tiers)));
            waits.min_by(|(a, _), (b, _)| a.total_cmp(b))
        });
    best.map(|(_, tiers)| tiers).ok_or_else(|| too_large(draft, asks))
}

fn too_large(draft: &Draft, asks: &[Ask]) -> Invalid {
    for ask in asks {
        let sizes =
            draft.cluster.sites().flat_map(|site| ask.tiers.iter().map(|tier| tier.capacity(&site.node)));
        let largest = sizes.max().unwrap_or(0);
        if largest < ask.amount {
            let cause =
                format!("{} is more than any node has in one tier; the largest has {largest}", ask.amount);
            return Invalid::new(ask.tiered.resource(), cause);
        }
    }
    Invalid::new(
        "resources",
        format!("no node has {} together", listed(asks.iter().map(|ask| &ask.tiered.name))),
    )
}

fn apply(draft: &mut Draft, ask: &Ask, tier: &Tier, has_room: bool) {
    let name = &ask.tiered.name;
    let variable = format!("GRES_{}_TIER", name.to_ascii_uppercase().replace(['-', '.'], "_"));
    for container in draft.containers() {
        if rename(container, &ask.resource, &tier.resource) {
            let value =
                EnvVar { name: variable.clone(), value: Some(tier.name.to_string()), value_from: None };
            let env = container.env.get_or_insert_default();
            match env.iter_mut().rfind(|entry| entry.name == variable) {
                Some(entry) => *entry = value,
                None => env.push(value),
            }
        }
    }
    if !tier.nodes.is_empty() {
        draft.needs.insert(Tres::new(name, Some(&tier.name)));
    }
    draft.object.annotate(format!("{}{name}", keys::TIER), tier.name.as_str());
    let why = if has_room { "the best with room" } else { "which has the shortest queue, as none has room" };
    draft.note(format!(
        "gave {} {name} as {} of tier {}, {why} {}",
        ask.amount,
        tier.resource,
        tier.name,
        rule(ask.tiered)
    ));
}
