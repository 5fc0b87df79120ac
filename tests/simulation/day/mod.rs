//! Draws one day from a seed: which features are on, and then the site, the work and the failures.

mod careless;
mod failures;
mod racks;
mod site;
mod teams;
mod work;

use std::collections::BTreeSet;

use fastrand::Rng;
use gres_operator::parse::time::Seconds;
use gres_operator::simulation::script::Step;

pub use self::racks::with_affinity_to_its_like;
pub use self::work::{with_anti_affinity, with_host_port, with_unseen_anti_affinity, with_volume};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    Reservations,
    Bookings,
    PolicyPool,
    NamespacePools,
    UserPools,
    Budgets,
    FairShare,
    Priorities,
    Quotas,
    MinRuntime,
    Gangs,
    Tiers,
    Headroom,
    Minimum,
    Exclusive,
    Dra,
    /// Some pods have no time limit.
    Endless,
    /// Local volumes and anti-affinity.
    Unseen,
    HostPorts,
    Careless,
    FailingMembers,
    FailingNodes,
    FailingLeaders,
    Topology,
}

const FEATURES: [Feature; 24] = {
    use Feature::*;
    [
        Reservations,
        Bookings,
        PolicyPool,
        NamespacePools,
        UserPools,
        Budgets,
        FairShare,
        Priorities,
        Quotas,
        MinRuntime,
        Gangs,
        Tiers,
        Headroom,
        Minimum,
        Exclusive,
        Dra,
        Endless,
        Unseen,
        HostPorts,
        Careless,
        FailingMembers,
        FailingNodes,
        FailingLeaders,
        Topology,
    ]
};
const NAMESPACES: [&str; 3] = ["lab", "other", "course"];
const USERS: [&str; 3] = ["alice", "bob", "carol"];

pub struct Timed {
    pub at: Seconds,
    pub step: Step,
}

pub struct Day {
    pub features: BTreeSet<Feature>,
    pub steps: Vec<Timed>,
    random: Rng,
    /// The GPUs of the nodes `n0`, `n1` and so on.
    nodes: Vec<i64>,
    /// How many names have been given out.
    names: usize,
}

impl Day {
    pub fn draw(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        // Some days have few features, so that one cannot hide the faults of another.
        let percent = random.u8(20..65);
        let features = FEATURES.into_iter().filter(|_| random.u8(..100) < percent).collect();
        let mut day = Self { features, steps: Vec::new(), random, nodes: Vec::new(), names: 0 };
        day.draw_nodes();
        day.draw_levels();
        day.draw_policies();
        day.draw_teams();
        day.draw_reservations();
        day.draw_work();
        day.draw_careless_users();
        day.draw_failures();
        day
    }

    fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.random.u32(..times) == 0
    }

    /// Whether to use a feature this once.
    fn uses(&mut self, feature: Feature, one_in: u32) -> bool {
        self.has(feature) && self.one_in(one_in)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn any_node(&mut self) -> String {
        format!("n{}", self.random.usize(..self.nodes.len()))
    }

    fn gpus(&self) -> i64 {
        self.nodes.iter().sum()
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn at(&mut self, at: Seconds, step: impl Into<Step>) {
        self.steps.push(Timed { at, step: step.into() });
    }
}
