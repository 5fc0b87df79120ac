//! The second stage of admission: applies each rule to the draft of a pod.

mod age;
mod arrays;
mod defaults;
pub(crate) mod exclusive;
mod feasibility;
mod gangs;
mod gres;
pub(crate) mod identity;
mod minimums;
mod policies;
mod reservation;
mod resolve;
pub(crate) mod routing;
mod scratch;
mod steering;
pub(crate) mod tiers;
mod topology;
mod visible_gpus;

use self::policies::Selected;
use self::routing::Route;
use super::draft::Draft;
use super::request::Refused;
use crate::model::policy::limits::Limits;
use crate::parse::time::Seconds;

/// What was decided, beside what the draft holds.
pub struct Decision {
    /// A new value for `activeDeadlineSeconds`.
    pub time_limit: Option<Seconds>,
    pub route: Route,
    /// Its tier or its exclusive requests were chosen from the room that nodes have now, so that room must be kept
    /// for it.
    pub needs_capacity: bool,
    /// It skips our gate because its pool has room, so it must count against that pool until the watch shows it.
    pub is_expected: bool,
    /// Some container is kept from seeing its node's GPUs.
    pub hides_gpus: bool,
    pub warning: Option<String>,
}

pub fn decide(draft: &mut Draft) -> Result<Decision, Refused> {
    // Whose pod it is, and which rules it comes under.
    policies::require_namespace(draft)?;
    identity::identify(draft)?;
    gangs::identify(draft)?;
    age::inherit(draft);
    arrays::name_task(draft)?;
    reservation::join(draft)?;
    let policies = policies::join(draft)?;

    // What it asks for.
    draft.awaits_unknown_node = !draft.cluster.knows_gpus() && gres::is_for_gpus(draft, &policies);
    let time_limit = defaults::set_time_limit(draft, &policies);
    defaults::set_grace_period(draft, &policies);
    add_requests(draft, &policies)?;
    let picked_tier = tiers::pick(draft)?;
    exclusive::take_a_node(draft)?;

    // Whether it could ever run.
    feasibility::check_limits(draft, &policies)?;
    feasibility::check_reservation(draft)?;
    gangs::check(draft)?;
    topology::check(draft)?;

    // How it gets its node.
    let mut route = Route::of(draft, &policies);
    routing::place_on_named_node(draft, &route)?;
    let warning = if route.concerns_us { feasibility::long_wait_warning(draft) } else { None };
    steering::add_affinity(draft);
    let hides_gpus = visible_gpus::hide_unrequested(draft, &policies, &route);
    route.gate = routing::gate(draft, &route);
    let is_pooled = policies.iter().any(|(policy, _)| policy.limits().is_some_and(Limits::is_pooled));
    let is_expected =
        is_pooled && route.waits_in_our_queue && route.gate.is_none() && !draft.pod.constraints().gated;

    let needs_capacity = picked_tier || draft.pod.traits.exclusive;
    Ok(Decision { time_limit, route, needs_capacity, is_expected, hides_gpus, warning })
}

/// Adds to the containers what `gres.dev/gres`, the minimums and the defaults call for.
fn add_requests(draft: &mut Draft, policies: &Selected) -> Result<(), Refused> {
    gres::spare_unconsumed(draft);
    gres::add_listed(draft)?;
    minimums::add(draft, policies)?;
    // An exclusive pod that was admitted before has its node's GPUs by now, and those bring no defaults.
    if !draft.pod.traits.exclusive || !draft.was_admitted_before() {
        defaults::per_gpu(draft, policies);
    }
    Ok(())
}
