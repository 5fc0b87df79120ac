//! The nodes, the policies and the reservations of a day.

use gres_operator::parse::time::{self, HOUR, MINUTE};
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::script::{Step, Volume};
use serde_json::{Value, json};

use super::{Day, Feature, NAMESPACES, USERS};
use crate::START;

impl Day {
    pub(super) fn draw_nodes(&mut self) {
        for namespace in NAMESPACES {
            self.at(0, Step::apply(build::namespace(namespace)));
        }
        let has_small_nodes = self.one_in(3);
        let count = if self.has(Feature::Topology) { 4..=7 } else { 2..=5 };
        for index in 0..self.random.usize(count) {
            let name = format!("n{index}");
            let gpus = if has_small_nodes && index > 0 && self.one_in(2) { 4 } else { 8 };
            self.nodes.push(gpus);
            let has_dra = self.has(Feature::Dra) && (index == 0 || self.one_in(3));
            let mut node = if has_dra { build::node(&name) } else { build::gpu_node(&name, gpus, "A100") };
            if self.has(Feature::Tiers) {
                node = node.has("example.com/fast", 2).has("example.com/slow", 4);
            }
            let node = self.in_rack(node, index);
            self.at(0, Step::apply(node));
            if has_dra {
                self.at(0, Step::apply(build::gpu_slice(&name, 0..gpus, "A100")));
            }
            for namespace in NAMESPACES {
                let claim = format!("{namespace}-on-{name}").into();
                self.at(
                    0,
                    Step::AddVolume(Volume {
                        namespace: namespace.into(),
                        claim,
                        node: Some(name.as_str().into()),
                    }),
                );
            }
        }
        if self.has(Feature::Dra) {
            self.at(0, Step::apply(build::gpu_class()));
            for namespace in NAMESPACES {
                for gpus in [1, 2, 4, 8] {
                    let template =
                        build::claim_template(namespace, &format!("gpus-{gpus}"), build::gpu_request(gpus));
                    self.at(0, Step::apply(template));
                }
            }
        }
    }

    fn for_all_pods(&mut self, name: &str, rules: Value) -> Object {
        let policy = Object(build::policy(name, json!({"pods": {"namespaceSelector": {}}})))
            .spec(json!({"pods": rules}));
        self.at(0, Step::apply(policy.clone()));
        policy
    }

    pub(super) fn draw_policies(&mut self) {
        let gpus = self.gpus();
        if self.has(Feature::PolicyPool) {
            let limits = json!({"grpTres": {"gpu": self.random.i64(gpus / 2..=gpus + 8)}});
            self.for_all_pods("site", json!({"limits": limits}));
        }
        if self.has(Feature::NamespacePools) {
            let limits = json!({"per": "Namespace", "grpTres": {"gpu": self.pick(&[8, 8, 12, 16])}});
            let policy = self.for_all_pods("labs", json!({"limits": limits}));
            if self.one_in(4) {
                let edit = json!({"pods": {"limits": {"grpTres": {"gpu": self.pick(&[8, 10, 24])}}}});
                let at = self.random.i64(HOUR..12 * HOUR);
                self.at(at, Step::apply(policy.spec(edit)));
            }
        }
        if self.has(Feature::UserPools) {
            let cap =
                if self.one_in(5) { json!({"pods": 4}) } else { json!({"gpu": self.pick(&[4, 4, 8, 16])}) };
            self.for_all_pods("users", json!({"limits": {"per": "User", "grpTres": cap}}));
        }
        if self.has(Feature::Budgets) {
            let limits = json!({
                "per": self.pick(&["Policy", "Namespace", "User"]),
                "grpTresMins": {"gpu": 60 * self.random.i64(20..100)},
                "whenSpent": self.pick(&["Evict", "LetFinish"]),
            });
            self.at(
                0,
                Step::apply(build::policy(
                    "grant",
                    json!({"pods": {"namespaces": ["other", "course"], "limits": limits}}),
                )),
            );
        }
        if self.has(Feature::FairShare) {
            self.for_all_pods("shares", json!({"fairShare": {"halfLife": "4h", "shares": {"lab": 2}}}));
        }
        if self.has(Feature::MinRuntime) {
            let rules = json!({"namespaces": ["other", "course"], "minRuntime": self.pick(&["5m", "20m"])});
            self.at(0, Step::apply(build::policy("young", json!({"pods": rules}))));
        }
        if self.has(Feature::Minimum) {
            let rules = json!({"namespaces": ["course"], "minimum": {"gpu": 1}, "limits": {"maxWall": "8h"}});
            self.at(0, Step::apply(build::policy("course", json!({"pods": rules}))));
        }
        if self.has(Feature::Headroom) {
            let headroom = json!({"perGpu": {"cpu": 4, "memory": "16Gi"}});
            self.at(0, Step::apply(build::policy("headroom", json!({"nodes": {"headroom": headroom}}))));
        }
        if self.has(Feature::Tiers) {
            let tiers =
                ["fast", "slow"].map(|name| json!({"name": name, "resource": format!("example.com/{name}")}));
            let pick = self.pick(&["AtCreation", "AtPlacement"]);
            self.at(0, Step::apply(build::tiered("seat", json!({"pick": pick, "tiers": tiers}))));
        }
        if self.has(Feature::Bookings) {
            let flags = self.pick(&[&[][..], &["Preempt"], &["IgnoreJobs"]]);
            let rules =
                json!({"namespaces": ["lab", "other"], "bookings": {"maxTres": {"gpu": 8}, "flags": flags}});
            self.at(0, Step::apply(build::policy("bookings", json!({"pods": rules}))));
        }
    }

    pub(super) fn draw_reservations(&mut self) {
        for feature in [Feature::Reservations, Feature::Bookings] {
            if !self.has(feature) {
                continue;
            }
            let most = self.pick(&[2, 2, 5]);
            for _ in 0..self.random.usize(1..=most) {
                self.draw_reservation(feature);
            }
        }
    }

    fn draw_reservation(&mut self, feature: Feature) {
        let name = self.name("r");
        let made = self.random.i64(0..8 * HOUR);
        let furthest = self.pick(&[4 * HOUR, 10 * HOUR]);
        let start = made + self.random.i64(0..furthest);
        let minutes = self.random.i64(30..240);
        let gpus = self.pick(&[2, 4, 8]);
        let mut spec =
            json!({"startTime": time::show(START + start), "duration": minutes, "tres": {"gpu": gpus}});
        if gpus == 8 && self.uses(Feature::Topology, 1) {
            spec["nodeCount"] = 2.into();
            spec["topology"] = "rack".into();
        }
        let namespace = if feature == Feature::Bookings { self.pick(&["lab", "other"]) } else { "lab" };
        if feature == Feature::Bookings {
            let user = self.pick(&USERS);
            self.at(made, Step::apply(build::booking(namespace, &name, spec).key("gres.dev/user", user)));
        } else {
            let terms = match self.random.u8(..10) {
                0 => json!({"flags": ["Preempt"]}),
                1 => json!({"flags": ["IgnoreJobs"]}),
                2 => json!({"flags": ["Magnetic"]}),
                3 => json!({"maxStartDelay": "2m"}),
                4 => {
                    json!({"flags": ["Maint", "IgnoreJobs"], "tres": null, "nodeCount": null, "topology": null, "nodes": self.any_node()})
                }
                5 => json!({"flags": ["StaticAlloc"]}),
                6 => {
                    json!({"tres": {"gpu": gpus.min(4)}, "nodeCount": null, "topology": null, "nodes": self.any_node()})
                }
                _ => json!({}),
            };
            let access = json!({"access": {"namespaces": [namespace]}});
            self.at(made, Step::apply(Object(build::reservation(&name, spec)).spec(access).spec(terms)));
            if self.one_in(6) {
                let at = start + self.random.i64(0..minutes * MINUTE);
                self.at(at, Step::DeleteReservation(name.as_str().into()));
            }
        }
        for _ in 0..self.random.usize(..4) {
            let at = (start + self.random.i64(-HOUR..minutes * MINUTE / 2)).max(made + 1);
            let size = self.pick(&[1, 2, gpus]);
            let pod = self.gpu_pod("owner", namespace, size).inside(&name);
            let work = self.timed(pod);
            self.submit_for_a_while(at, work);
        }
    }
}
