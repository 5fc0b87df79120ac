//! Picks the best tier with room for each TieredResource that a pod asks for, or leaves the choice
//! until the pod gets its node.

use std::sync::Arc;

use super::{scratch, topology};
use crate::admission::containers::{move_amount, set_amount};
use crate::admission::draft::Draft;
use crate::admission::request::{Missing, Refused};
use crate::api::keys;
use crate::api::objects::{Container, PodSpec};
use crate::model::cluster::Cluster;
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

/// One tier for each ask, and the pod as it would be with those tiers.
struct Choice<'a> {
    tiers: Vec<&'a Tier>,
    pod: Arc<Pod>,
}

/// Undoes the tiers that an earlier admission chose, so that the pod requests the TieredResource again.
pub fn take_back(draft: &mut Draft) {
    let wanted = tres_pairs(draft.earlier(keys::WANTS));
    if !wanted.is_empty() {
        let target = draft.target;
        draft.edit_spec(|spec| request_again(spec, &wanted, target));
    }
    for tiered in draft.cluster.catalog.tiered.values() {
        let requested = match wanted.iter().find(|(tres, _)| tres.name == tiered.name) {
            Some((_, 0)) => tiered.shared_resource(),
            Some(_) => None,
            None => draft
                .earlier(&format!("{}{}", keys::TIER, tiered.name))
                .and_then(|name| Some(&tiered.tier(name)?.resource)),
        };
        let Some(resource) = requested else { continue };
        draft.edit_spec(|spec| {
            for container in spec.all_containers_mut() {
                move_amount(container, resource, Some(&tiered.resource()));
            }
        });
        draft.forget_notes(&rule(tiered));
    }
}

/// Puts back the requests that we took out to count them ourselves. Each goes to the container that was told to expect
/// its tier, or else to the `target` container.
fn request_again(spec: &mut PodSpec, wanted: &[(Tres, i64)], target: usize) {
    for (tres, amount) in wanted.iter().filter(|(_, amount)| *amount > 0) {
        let variable = scratch::variable(&tres.name);
        let has_variable =
            |container: &Container| container.env.iter().flatten().any(|entry| entry.name == variable);
        let index = spec.containers.iter().position(has_variable).unwrap_or(target);
        set_amount(&mut spec.containers[index], &format!("{}{}", keys::PREFIX, tres.name), *amount);
    }
}

fn rule(tiered: &Tiered) -> String {
    format!("(TieredResource {})", tiered.name)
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
    let combinations = combinations(asks.iter().map(|ask| ask.tiers.clone()));
    let mut choices: Vec<_> =
        combinations.into_iter().map(|tiers| choice_of(&draft.pod, &asks, tiers)).collect();
    topology::keep_choices_that_suit_domain(draft, &mut choices, |choice| &choice.pod, has_tiers_of);
    let with_room = choices.iter().find_map(|choice| Some((choice, node_with_room(draft, choice)?)));
    let (choice, why) = match with_room {
        Some((choice, node)) => {
            draft.promised_node = Some(node);
            (choice, "the best with room")
        }
        None => {
            (shortest_backlog(draft, &asks, &choices)?, "which has the shortest queue, as the pod must wait")
        }
    };
    for (ask, tier) in asks.iter().zip(&choice.tiers) {
        apply(draft, ask, tier)?;
        let Ask { tiered, amount, .. } = ask;
        let rule = rule(tiered);
        draft.note(format!(
            "gave {amount} {} as {} of tier {}, {why} {rule}",
            tiered.name, tier.resource, tier.name
        ));
    }
    Ok(true)
}

fn asks<'a>(draft: &Draft<'a>) -> Result<Vec<Ask<'a>>, Refused> {
    let cluster = draft.cluster;
    let mut asks = Vec::<Ask>::new();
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
                .needs()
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
    draft.edit_spec(|spec| {
        for container in spec.all_containers_mut() {
            if move_amount(container, resource, shared.as_deref()) {
                scratch::name_tier(container, tiered, None);
            }
        }
    });
    draft.drop_needs(|need| need.name == tiered.name);
    let named_tier = (tiers.len() < tiered.tiers.len()).then(|| tiers[0].name.as_str());
    let to_add = if shared.is_some() { 0 } else { *amount };
    draft.pod_mut().constraints_mut().wants.push((Tres::new(&tiered.name, named_tier), to_add));
    draft.note(format!(
        "will give {amount} {} of the best tier with room when the pod gets its node {}",
        tiered.name,
        rule(tiered)
    ));
    Ok(())
}

fn choice_of<'a>(pod: &Pod, asks: &[Ask], tiers: Vec<&'a Tier>) -> Choice<'a> {
    let mut pod = pod.clone();
    for (ask, tier) in asks.iter().zip(&tiers) {
        pod.amounts.set(&ask.resource, 0);
        pod.amounts.add_one(&tier.resource, ask.amount);
        pod.constraints_mut().needs.push((Tres::new(&ask.tiered.name, Some(&tier.name)), 0));
    }
    Choice { tiers, pod: Arc::new(pod) }
}

/// Whether a pod that was admitted earlier has the tiers that a choice gives this one.
fn has_tiers_of(earlier: &Pod, pod: &Pod) -> bool {
    let tiers = &earlier.constraints().tiers;
    !tiers.is_empty() && tiers.iter().all(|tier| pod.constraints().needs.iter().any(|(need, _)| need == tier))
}

fn node_with_room(draft: &Draft, Choice { pod, tiers }: &Choice) -> Option<Name> {
    let pre_filter = PreFilterState::new(draft.cluster, draft.request.usage, pod, draft.request.now).ok()?;
    let has_room = |node_info: &&NodeInfo| {
        tiers.iter().all(|tier| node_info.free_for(pod, &tier.resource) >= pod.amounts.get(&tier.resource))
            && node_info.has_unassumed_room(pod)
            && pre_filter.could_start_on(node_info)
    };
    draft.cluster.node_infos().find(has_room).map(|node_info| node_info.node.name.clone())
}

/// The choice with which the pod would wait least.
fn shortest_backlog<'a, 'b>(
    draft: &Draft,
    asks: &[Ask],
    choices: &'b [Choice<'a>],
) -> Result<&'b Choice<'a>, Invalid> {
    let cluster = draft.cluster;
    let is_within_limits = |choice: &&Choice| {
        let policies: Vec<_> = cluster.policies_for(&choice.pod).map(|(policy, _)| policy).collect();
        QuotaCheck::new(cluster, &choice.pod, &policies, Pools::Ignored, draft.request.now).is_ok()
    };
    let usable =
        |pod: &Pod, node_info: &NodeInfo, tier: &Tier| usable_room(draft, pod, node_info, tier, asks);
    if let Some(choice) = least_waiting(cluster, choices.iter().filter(is_within_limits), usable) {
        return Ok(choice);
    }
    // No node suits the pod today. One that is large enough may suit it later.
    let capacity = |_: &Pod, node_info: &NodeInfo, tier: &Tier| tier.capacity(&node_info.node);
    if let Some(choice) = least_waiting(cluster, choices.iter(), capacity) {
        return Ok(choice);
    }
    if draft.awaits_unknown_node
        && let Some(choice) = choices.first()
    {
        return Ok(choice);
    }
    let names = listed(asks.iter().map(|ask| &ask.tiered.name));
    Err(Invalid::new("resources", format!("no node has {names} together")))
}

/// The choice with the fewest waiting pods for each such pod that the nodes can run at once, given each node's
/// `room` in a tier. It is `None` if no node can run one.
fn least_waiting<'a, 'b>(
    cluster: &Cluster,
    choices: impl Iterator<Item = &'b Choice<'a>>,
    room: impl Fn(&Pod, &NodeInfo, &Tier) -> i64,
) -> Option<&'b Choice<'a>> {
    let turns_to_wait = |Choice { pod, tiers }: &Choice| {
        let asked = |tier: &Tier| pod.amounts.get(&tier.resource);
        let slots_on = |node_info: &NodeInfo| {
            let in_each_tier = tiers.iter().map(|tier| room(pod, node_info, tier) / asked(tier));
            in_each_tier.min().unwrap_or(0).max(0) as f64
        };
        let slots: f64 = cluster.nodes_and_templates().map(slots_on).sum();
        let backlog = |tier: &Tier| cluster.backlog.get(&tier.resource).map_or(0.0, |&sum| sum as f64);
        let pods_ahead = tiers.iter().map(|tier| backlog(tier) / asked(tier) as f64).fold(0.0, f64::max);
        (slots > 0.0).then(|| pods_ahead / slots)
    };
    let waits = choices.filter_map(|choice| Some((turns_to_wait(choice)?, choice)));
    waits.min_by(|(a, _), (b, _)| a.total_cmp(b)).map(|(_, choice)| choice)
}

/// How much of a tier the pod could get on a node, once other pods have left. If its reservation holds any tier of
/// this resource, that is the amount in the hold. Otherwise it is what the reservations leave.
fn usable_room(draft: &Draft, pod: &Pod, node_info: &NodeInfo, tier: &Tier, asks: &[Ask]) -> i64 {
    let cluster = draft.cluster;
    if !cluster.could_ever_take(pod, &node_info.node) || !cluster.is_open_to(pod, &node_info.node) {
        return 0;
    }
    if let Some(entry) = pod.constraints().reservation.as_ref().and_then(|name| cluster.reservation(name))
        && entry.assignment.is_some()
        && !entry.reservation.has(Flag::Flex)
    {
        let Some(hold) = node_info.hold(&entry.reservation.name) else { return 0 };
        let mut siblings = asks.iter().filter(|ask| ask.tiers.contains(&tier)).flat_map(|ask| &ask.tiers);
        if siblings.any(|sibling| hold.amounts.has(&sibling.resource)) {
            return hold.amounts.get(&tier.resource);
        }
    }
    let open_holds = node_info.holds().iter().filter(|hold| hold.is_open(draft.request.now));
    let held = open_holds.map(|hold| hold.amounts.get(&tier.resource));
    held.fold(tier.capacity(&node_info.node), i64::saturating_sub)
}

/// Gives the pod the chosen tier: its requests, its variable, its volume and its annotation.
fn apply(draft: &mut Draft, Ask { tiered, resource, amount, .. }: &Ask, tier: &Tier) -> Result<(), Invalid> {
    let requested = draft.name_to_request(&tier.resource, &tiered.resource())?;
    draft.edit_spec(|spec| {
        let mut askers = Vec::new();
        for container in spec.all_containers_mut() {
            if move_amount(container, resource, Some(&requested)) {
                scratch::name_tier(container, tiered, Some(tier));
                askers.push(container.name.clone());
            }
        }
        scratch::mount(spec, &askers, tiered, tier, *amount)
    })?;
    let chosen = Tres::new(&tiered.name, Some(&tier.name));
    if tiered.tiers.iter().any(|other| other.resource == tier.resource && !other.nodes.is_empty()) {
        draft.set_need(&chosen, 0);
    }
    let given = &mut draft.pod_mut().constraints_mut().tiers;
    given.push(chosen);
    given.sort();
    draft.annotate(format!("{}{}", keys::TIER, tiered.name), tier.name.as_str());
    Ok(())
}
