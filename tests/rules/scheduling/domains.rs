//! The chooser of domains and the queue, against an exhaustive search on small clusters.

use std::collections::BTreeSet;

use gres_operator::api::keys;
use gres_operator::sandbox::build;
use gres_operator::simulation::script::{Step, Work};
use gres_operator::simulation::{Simulation, default_settings};
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Host {
    block: u8,
    /// Racks of different blocks may have the same number.
    rack: Option<u8>,
    /// For how many of the gang's pods it has room.
    places: usize,
    /// A reservation holds one further place, which the amounts alone do not show.
    is_partly_reserved: bool,
}

#[derive(Clone, Copy, Debug)]
enum Level {
    Block,
    Rack,
}

#[derive(Debug)]
struct Case {
    hosts: Vec<Host>,
    size: usize,
    level: Option<Level>,
    /// The whole gang, if it has no `gres.dev/segment`.
    segment: usize,
}

impl Case {
    fn draw(random: &mut fastrand::Rng) -> Self {
        let level = [None, Some(Level::Block), Some(Level::Rack)][random.usize(..3)];
        let count = random.usize(1..=8);
        let host = |_| Host {
            block: random.u8(..3),
            rack: if matches!(level, Some(Level::Rack)) && random.u8(..8) == 0 {
                None
            } else {
                Some(random.u8(..3))
            },
            places: random.usize(..=3),
            is_partly_reserved: random.u8(..5) == 0,
        };
        let hosts = (0..count).map(host).collect();
        let segment = random.usize(1..=4);
        let size = segment * random.usize(1..=3).max(3 - segment.min(2));
        Self { hosts, size, level, segment: if random.bool() { segment } else { size } }
    }

    fn domain_of(&self, host: &Host) -> Option<(u8, u8)> {
        match self.level {
            None => Some((0, 0)),
            Some(Level::Block) => Some((host.block, 0)),
            Some(Level::Rack) => Some((host.block, host.rack?)),
        }
    }

    fn has_room(&self, hosts: &[Host]) -> bool {
        let domains: BTreeSet<_> = hosts.iter().filter_map(|host| self.domain_of(host)).collect();
        let segments_in = |domain: &(u8, u8)| {
            let there = hosts.iter().filter(|host| self.domain_of(host) == Some(*domain));
            there.map(|host| host.places).sum::<usize>() / self.segment
        };
        domains.iter().map(segments_in).sum::<usize>() * self.segment >= self.size
    }

    /// The blocks and the racks that these hosts are in. How segments of blocks fall into racks is not minimised.
    fn span(&self, hosts: &[Host]) -> (usize, usize) {
        let blocks: BTreeSet<_> = hosts.iter().map(|host| host.block).collect();
        let racks: BTreeSet<_> = hosts.iter().map(|host| (host.block, host.rack)).collect();
        let counts_racks = !matches!(self.level, Some(Level::Block)) || self.segment == self.size;
        (blocks.len(), if counts_racks { racks.len() } else { 0 })
    }

    fn least_span(&self) -> Option<(usize, usize)> {
        let subset = |bits: usize| {
            Vec::from_iter(
                (0..self.hosts.len()).filter(|index| bits >> index & 1 == 1).map(|index| self.hosts[index]),
            )
        };
        (0..1 << self.hosts.len())
            .map(subset)
            .filter(|hosts| self.has_room(hosts))
            .map(|hosts| self.span(&hosts))
            .min()
    }

    /// The host of each of the gang's pods that has started, by index.
    fn play(&self) -> Vec<Host> {
        let mut simulation = Simulation::new(default_settings(), 1_800_000_000).without_reasons();
        let levels = ["block", "rack"].map(|name| json!({"name": name, "label": name}));
        simulation.at(0, Step::apply(build::policy("network", json!({"nodes": {"topology": levels}}))));
        for (index, host) in self.hosts.iter().enumerate() {
            let name = index.to_string();
            let gpus = 1 + 2 * (host.places as i64 + i64::from(host.is_partly_reserved));
            let rack = host.rack.map(|rack| rack.to_string()).unwrap_or_default();
            let node = build::gpu_node(&name, gpus, "A100")
                .label("block", &host.block.to_string())
                .label("rack", &rack);
            simulation.at(0, Step::apply(node));
            if host.is_partly_reserved {
                let spec = json!({"nodes": name, "tres": {"gpu": 2}, "duration": "1d", "access": {"namespaces": ["x"]}});
                simulation.at(1, Step::apply(build::reservation(&name, spec)));
            }
        }
        let mut pod = build::pod("lab", "g").gpus(2).key(keys::GANG_SIZE, &self.size.to_string());
        if let Some(level) = self.level {
            pod = pod.key(keys::TOPOLOGY, &format!("{level:?}"));
            if self.segment < self.size {
                pod = pod.key(keys::SEGMENT, &self.segment.to_string());
            }
        }
        simulation.at(10, Work::new(pod).times(self.size));
        let outcome = simulation.run_until(20);
        let nodes = (0..self.size).filter_map(|index| outcome.node(&format!("g-{index}")));
        nodes.map(|node| self.hosts[node.parse::<usize>().unwrap()]).collect()
    }
}

#[test]
fn a_gang_starts_whenever_it_can_and_in_no_more_domains_than_it_needs() {
    let mut started = 0;
    for seed in 0..1500 {
        let case = Case::draw(&mut fastrand::Rng::with_seed(seed));
        let hosts = case.play();
        let span = if hosts.len() == case.size { Some(case.span(&hosts)) } else { None };
        assert_eq!(span, case.least_span(), "seed {seed}: {case:?} got {hosts:?}");
        for segment in hosts.chunks(case.segment) {
            let domains: BTreeSet<_> = segment.iter().map(|host| case.domain_of(host)).collect();
            assert!(domains.len() == 1 && !domains.contains(&None), "seed {seed}: {case:?} got {hosts:?}");
        }
        started += usize::from(span.is_some());
    }
    assert!((500..1200).contains(&started), "{started} gangs started");
}
