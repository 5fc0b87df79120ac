//! Picks the best tier with room for each TieredResource that a pod asks for, or leaves the choice
//! until the pod gets its node.

use std::sync::Arc;

use super::draft::{Draft, set_amount, take_amount};
use super::request::{Missing, Refused};
use super::scratch;
use crate::api::keys;
use crate::api::objects::Container;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::pod::pairs::tres_pairs;
use crate::model::reservation::Flag;
use crate::model::tiered::{MAX_COMBINATIONS, Pick, Tier, Tiered, combinations};
use crate::parse::tres::Tres;
use crate::parse::{Invalid, Name, listed, quoted};
use crate::quota::check::{Pools, QuotaCheck};
use crate::scheduling::fit::PreFilterState;

/// A pod's request for one TieredResource, with the tiers that it may get.
struct Ask<'a> {
    tiered: &'a Tiered,
    /// The resource as the pod spells it.
    resource: Name,
    amount: i64,
    tiers: Vec<&'a Tier>,
}

/// The pod with one tier for each ask.
type Choice<'a> = (Arc<Pod>, Vec<&'a Tier>);

/// Undoes the tiers that an earlier admission chose, so that the pod requests the TieredResource again.
pub fn take_back(draft: &mut Draft) {
    let wanted = tres_pairs(draft.earlier(keys::WANTS));
    for (tres, amount) in wanted.iter().filter(|(_, amount)| *amount > 0) {
        let (variable, resource) = (scratch::variable(&tres.name), format!("{}{}", keys::PREFIX, tres.name));
        let is_told =
            |container: &Container| container.env.iter().flatten().any(|entry| entry.name == variable);
        let index = draft.object.spec.containers.iter().position(is_told).unwrap_or(draft.target);
        set_amount(&mut draft.object.spec.containers[index], &resource, *amount);
    }
    for tiered in draft.cluster.catalog.tiered.values() {
        let requested = match wanted.iter().find(|(tres, _)| tres.name == tiered.name) {
            Some((_, 0)) => tiered.shared_resource(),
            Some(_) => None,
            None => draft
                .earlier(&format!("{}{}", keys::TIER, tiered.name))
                .and_then(|name| Some(&tiered.tier(name)?.resource)),
        };
        if let Some(resource) = requested {
            for container in draft.containers() {
                rename(container, resource, Some(&tiered.resource()));
            }
            draft.forget_notes(&rule(tiered));
        }
    }
}

fn rule(tiered: &Tiered) -> String {
    format!("(TieredResource {})", tiered.name)
}

/// Moves a container's request to another resource or to none, and says whether it had one.
fn rename(container: &mut Container, from: &str, to: Option<&str>) -> bool {
    let amount = take_amount(container, from);
    if amount > 0
        && let Some(to) = to
    {
        let total = take_amount(container, to).saturating_add(amount);
        set_amount(container, to, total);
    }
    amount > 0
}

/// Picks a tier for each TieredResource that the pod asks for, except where the choice is left until
/// placement. Says whether it picked any.
pub fn pick(draft: &mut Draft) -> Result<bool, Refused> {
    let (later, asks): (Vec<_>, Vec<_>) =
        asks(draft)?.into_iter().partition(|ask| ask.tiered.pick == Pick::AtPlacement);
    for ask in &later {
        defer(draft, ask)?;
    }
    if asks.is_empty() {
        return Ok(false);
    }
    let base = draft.pod();
    let choices = combinations(asks.iter().map(|ask| ask.tiers.clone())).into_iter();
    let choices: Vec<Choice> = choices.map(|tiers| (with_chosen(&base, &asks, &tiers), tiers)).collect();
    let (tiers, node) =
        match choices.iter().find_map(|choice| Some((&choice.1, Some(node_with_room(draft, choice)?)))) {
            Some(found) => found,
            None => (shortest_backlog(draft, &asks, &choices)?, None),
        };
    for (ask, tier) in asks.iter().zip(tiers) {
        apply(draft, ask, tier, node.is_some())?;
    }
    if let Some(node) = node {
        draft.object.annotate(keys::PROMISED_NODE, node.as_str());
    }
    Ok(true)
}

fn asks<'a>(draft: &Draft<'a>) -> Result<Vec<Ask<'a>>, Refused> {
    let (cluster, mut asks) = (draft.cluster, Vec::<Ask>::new());
    for (resource, amount) in draft.amounts().iter().filter(|(resource, _)| keys::is_ours(resource)) {
        let refuse = |cause: String| Invalid::new(format_args!("resources[{}]", quoted(resource)), cause);
        let Some(tiered) = cluster.catalog.asked_as(resource) else {
            let cause = format!(
                "there is no such TieredResource; there are: {}",
                listed(cluster.catalog.tiered.keys())
            );
            return Err(Missing::Definition.because(refuse(cause)));
        };
        if asks.iter().any(|ask| ask.tiered.name == tiered.name) {
            return Err(refuse(format!("{} is asked for under two spellings", tiered.name)).into());
        }
        let is_allowed = |tier: &&Tier| {
            draft
                .needs
                .keys()
                .filter(|need| need.name == tiered.name)
                .all(|need| need.kind.as_ref() == Some(&tier.name))
        };
        let tiers: Vec<_> = tiered.tiers.iter().filter(is_allowed).collect();
        if tiers.is_empty() {
            return Err(refuse("a pod can have only one tier of it".into()).into());
        }
        let sizes = || {
            cluster
                .nodes_and_templates()
                .flat_map(|node_info| tiers.iter().map(|tier| tier.capacity(&node_info.node)))
        };
        if !draft.awaits_unknown_node && !sizes().any(|size| size >= amount) {
            let cause = format!(
                "{amount} is more than any node has in one tier; the largest has {}",
                sizes().max().unwrap_or(0)
            );
            return Err(Invalid::new(tiered.resource(), cause).into());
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

/// Leaves the choice of tier until the pod gets its node. If all tiers share one resource, that is requested
/// now. Otherwise nothing is requested, and we count the tier's resource in place of the scheduler.
fn defer(draft: &mut Draft, Ask { tiered, resource, amount, tiers }: &Ask) -> Result<(), Invalid> {
    let shared = tiered
        .shared_resource()
        .map(|shared| draft.name_to_request(shared, &tiered.resource()))
        .transpose()?;
    let shared = shared.as_deref();
    for container in draft.containers() {
        if rename(container, resource, shared) {
            scratch::tell(container, tiered, None);
        }
    }
    draft.needs.retain(|need, _| need.name != tiered.name);
    let only = (tiers.len() < tiered.tiers.len()).then(|| tiers[0].name.as_str());
    draft.wants.push((Tres::new(&tiered.name, only), if shared.is_some() { 0 } else { *amount }));
    draft.note(format!(
        "will give {amount} {} of the best tier with room when the pod gets its node {}",
        tiered.name,
        rule(tiered)
    ));
    Ok(())
}

fn with_chosen(base: &Pod, asks: &[Ask], tiers: &[&Tier]) -> Arc<Pod> {
    let mut pod = base.clone();
    for (ask, tier) in asks.iter().zip(tiers) {
        pod.amounts.set(&ask.resource, 0);
        pod.amounts.add_one(&tier.resource, ask.amount);
        pod.constraints_mut().needs.push((Tres::new(&ask.tiered.name, Some(&tier.name)), 0));
    }
    Arc::new(pod)
}

fn node_with_room(draft: &Draft, (pod, tiers): &Choice) -> Option<Name> {
    let pre_filter = PreFilterState::new(draft.cluster, draft.usage, pod, draft.now).ok()?;
    let has_room = |node_info: &&NodeInfo| {
        tiers.iter().all(|tier| node_info.free_for(pod, &tier.resource) >= pod.amounts.get(&tier.resource))
            && node_info.has_unassumed_room(pod)
            && pre_filter.could_start_on(node_info)
    };
    draft.cluster.node_infos().find(has_room).map(|node_info| node_info.node.name.clone())
}

/// The tiers with which the pod would wait least: those with the fewest waiting pods for each pod that they
/// can run at once.
fn shortest_backlog<'a, 'b>(
    draft: &Draft,
    asks: &[Ask],
    choices: &'b [Choice<'a>],
) -> Result<&'b Vec<&'a Tier>, Invalid> {
    let cluster = draft.cluster;
    let turns = |(pod, tiers): &Choice, room: &dyn Fn(&Pod, &NodeInfo, &Tier) -> i64| {
        let at_once = |node_info: &NodeInfo| {
            tiers
                .iter()
                .map(|tier| room(pod, node_info, tier) / pod.amounts.get(&tier.resource))
                .min()
                .unwrap_or(0)
        };
        let slots: f64 =
            cluster.nodes_and_templates().map(|node_info| at_once(node_info).max(0) as f64).sum();
        let ahead = |tier: &&Tier| {
            cluster.backlog.get(&tier.resource).map_or(0.0, |&sum| sum as f64)
                / pod.amounts.get(&tier.resource) as f64
        };
        (slots > 0.0).then(|| tiers.iter().map(ahead).fold(0.0, f64::max) / slots)
    };
    let usable = |pod: &Pod, node_info: &NodeInfo, tier: &Tier| {
        let suits = cluster.could_ever_take(pod, &node_info.node) && cluster.is_open_to(pod, &node_info.node);
        if suits { room_of_its_own(draft, pod, node_info, tier, asks) } else { 0 }
    };
    let within_limits = |(pod, _): &&Choice| {
        let policies: Vec<_> = cluster.policies_for(pod).map(|(policy, _)| policy).collect();
        QuotaCheck::new(cluster, pod, &policies, Pools::Ignored, draft.now).is_ok()
    };
    let best = |choices: Vec<&'b Choice<'a>>, room: &dyn Fn(&Pod, &NodeInfo, &Tier) -> i64| {
        choices
            .into_iter()
            .filter_map(|choice| Some((turns(choice, room)?, &choice.1)))
            .min_by(|(a, _), (b, _)| a.total_cmp(b))
    };
    // If no node suits the pod today, consider every node that is large enough, since one may suit it later.
    let best = best(choices.iter().filter(within_limits).collect(), &usable)
        .or_else(|| best(choices.iter().collect(), &|_, node_info, tier| tier.capacity(&node_info.node)));
    let first = if draft.awaits_unknown_node { choices.first() } else { None };
    best.map(|(_, tiers)| tiers).or(first.map(|(_, tiers)| tiers)).ok_or_else(|| {
        Invalid::new(
            "resources",
            format!("no node has {} together", listed(asks.iter().map(|ask| &ask.tiered.name))),
        )
    })
}

/// How much of a tier the pod can hope for on a node. If its reservation holds any tier of this resource,
/// that is the amount in the hold. Otherwise it is what other reservations leave.
fn room_of_its_own(draft: &Draft, pod: &Pod, node_info: &NodeInfo, tier: &Tier, asks: &[Ask]) -> i64 {
    let entry = pod.constraints().reservation.as_ref().and_then(|name| draft.cluster.reservation(name));
    let confined = entry.filter(|entry| entry.assignment.is_some() && !entry.reservation.has(Flag::Flex));
    let siblings = asks.iter().filter(|ask| ask.tiers.contains(&tier)).flat_map(|ask| &ask.tiers);
    let held_by_others = node_info
        .holds()
        .iter()
        .filter(|hold| hold.is_open(draft.now))
        .map(|hold| hold.amounts.get(&tier.resource));
    match confined.map(|entry| node_info.hold(&entry.reservation.name)) {
        Some(None) => 0,
        Some(Some(hold)) if siblings.into_iter().any(|sibling| hold.amounts.has(&sibling.resource)) => {
            hold.amounts.get(&tier.resource)
        }
        _ => held_by_others.fold(tier.capacity(&node_info.node), i64::saturating_sub),
    }
}

/// Edits the pod for the chosen tier: its requests, its variable, its volume and its annotation.
fn apply(
    draft: &mut Draft,
    Ask { tiered, resource, amount, .. }: &Ask,
    tier: &Tier,
    has_room: bool,
) -> Result<(), Invalid> {
    let (mut users, requested) = (Vec::new(), draft.name_to_request(&tier.resource, &tiered.resource())?);
    for container in draft.containers() {
        if rename(container, resource, Some(&requested)) {
            scratch::tell(container, tiered, Some(tier));
            users.push(container.name.clone());
        }
    }
    scratch::mount(&mut draft.object.spec, &users, tiered, tier, *amount)?;
    if tiered.tiers.iter().any(|other| other.resource == tier.resource && !other.nodes.is_empty()) {
        draft.needs.insert(Tres::new(&tiered.name, Some(&tier.name)), 0);
    }
    draft.object.annotate(format!("{}{}", keys::TIER, tiered.name), tier.name.as_str());
    let why =
        if has_room { "the best with room" } else { "which has the shortest queue, as the pod must wait" };
    draft.note(format!(
        "gave {amount} {} as {} of tier {}, {why} {}",
        tiered.name,
        tier.resource,
        tier.name,
        rule(tiered)
    ));
    Ok(())
}
