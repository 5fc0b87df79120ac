//! The queue against a plain model, which counts each node's GPUs second by second.

use std::collections::BTreeMap;

use gres_operator::api::keys;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::{Stream, job};
use crate::world::{START, World};

/// Later than any pod with a time limit ends.
const END: i64 = 400;

#[derive(Clone, Debug)]
struct Job {
    gpus: i64,
    /// 0 for none.
    limit: i64,
    /// How much earlier than its limit it ends.
    early_by: i64,
    /// The seconds until the next job comes.
    pause: i64,
    size: usize,
}

fn jobs() -> impl Strategy<Value = Vec<Job>> {
    let limit = prop_oneof![1 => Just(0), 9 => 1..12i64];
    let job = (
        prop_oneof![Just(1), 1..=4i64],
        limit,
        prop_oneof![Just(0), 0..5i64],
        0..3i64,
        prop_oneof![5 => Just(1), 1 => Just(2)],
    );
    prop::collection::vec(
        job.prop_map(|(gpus, limit, early_by, pause, size)| Job { gpus, limit, early_by, pause, size }),
        1..25,
    )
}

/// GPUs of one node, from one second up to another.
struct Span {
    node: String,
    gpus: i64,
    from: i64,
    to: i64,
}

struct Model {
    stream: Stream,
    nodes: Vec<i64>,
    cap: Option<i64>,
    /// Names sort in the order of the queue.
    jobs: BTreeMap<String, Job>,
    /// The oldest waiting pod, and its plan.
    promise: Option<(String, i64)>,
}

impl Model {
    fn span(&self, name: &str, node: &str, from: i64) -> Span {
        let job = &self.jobs[name];
        Span {
            node: node.into(),
            gpus: job.gpus,
            from,
            to: if job.limit == 0 { END } else { from + job.limit },
        }
    }

    fn check(&mut self) {
        let (now, cluster) = (self.stream.world.now - START, self.stream.world.cache.cluster());
        let running =
            self.stream.started.iter().filter(|(name, _)| self.stream.world.cache.pod(name).is_some());
        let mut taken: Vec<_> = running.map(|(name, (node, from))| self.span(name, node, *from)).collect();
        let load = |taken: &[Span], node: Option<&str>, at: i64| -> i64 {
            let there = taken.iter().filter(|span| {
                node.is_none_or(|node| span.node == node) && (span.from..span.to).contains(&at)
            });
            there.map(|span| span.gpus).sum()
        };
        assert!(load(&taken, None, now) <= self.cap.unwrap_or(i64::MAX));
        for name in self.stream.waiting.keys() {
            let job = &self.jobs[name];
            for (size, node) in self.nodes.iter().zip(1..).map(|(size, index)| (size, format!("n{index}"))) {
                assert!(load(&taken, Some(&node), now) <= *size);
                // A pod leaves a second's margin before a planned start.
                let mut life = now..=self.span(name, &node, now).to.min(now + 100);
                let fits = life.all(|at| load(&taken, Some(&node), at) + job.gpus <= *size);
                assert!(
                    !fits || job.size > 1 || self.cap.is_some(),
                    "{name} waits at {now}, and would delay nobody on {node}"
                );
            }
            if let Some(start) = self.stream.plan_of(name) {
                taken.push(self.span(name, cluster.plans.of(name).unwrap().node_of(name).unwrap(), start));
            }
        }
        if let Some((name, promised)) = &self.promise {
            let start = self.stream.start_of(name).or(self.stream.plan_of(name));
            assert!(
                start.is_some_and(|start| start <= *promised),
                "{name} was promised {promised}, and has {start:?} at {now}"
            );
        }
        let first = self.stream.waiting.keys().next();
        self.promise = first.and_then(|name| Some((name.clone(), self.stream.plan_of(name)?)));
    }

    fn run_for(&mut self, seconds: i64) {
        for _ in 0..seconds {
            self.stream.run_for(1);
            self.check();
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 150, ..Default::default() })]

    #[test]
    fn no_plan_is_delayed_by_a_pod_behind_it_and_nothing_waits_that_fits_and_delays_nobody(
        nodes in prop::collection::vec(2..=4i64, 1..4),
        cap in prop::option::weighted(0.3, 8..10i64),
        jobs in jobs(),
    ) {
        let mut stream = Stream::new(World::with_gpus(&nodes));
        if let Some(cap) = cap {
            stream.world.policy("cap", json!({"pods": {"namespaceSelector": {}, "limits": {"grpTres": {"gpu": cap}}}}));
        }
        let mut model = Model { stream, nodes, cap, jobs: BTreeMap::new(), promise: None };
        for (index, one) in jobs.iter().enumerate() {
            let names: Vec<_> = (0..one.size).map(|member| format!("j{index:02}-{member}")).collect();
            for name in &names {
                let pod = job(name, one.gpus, one.limit);
                let pod = if one.size > 1 { pod.key(keys::GANG, &names[0]).key(keys::GANG_SIZE, "2") } else { pod };
                model.jobs.insert(name.clone(), one.clone());
                if one.limit > 0 {
                    model.stream.lengths.insert(name.clone(), (one.limit - one.early_by).max(1));
                }
                model.stream.submit(pod);
            }
            model.check();
            model.run_for(one.pause);
            prop_assert!(names.iter().all(|name| model.stream.start_of(name) == model.stream.start_of(&names[0])));
        }
        model.run_for(30);
    }
}
