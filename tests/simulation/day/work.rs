//! The pods and the gangs of users who make no mistakes.

use gres_operator::parse::time::{HOUR, MINUTE, Seconds};
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::script::{Replaces, Step, Work};
use serde_json::json;

use super::{Day, Feature, NAMESPACES, USERS};

impl Day {
    /// The work comes in bursts, and asks for about as many GPU-hours as half a day has.
    pub(super) fn draw_work(&mut self) {
        if self.uses(Feature::Gangs, 3) {
            self.draw_full_morning();
        }
        let mut left = 14 + 4 * self.nodes.len();
        while left > 0 {
            let mut at = self.random.i64(1..10 * HOUR);
            for _ in 0..self.random.usize(1..=6).min(left) {
                left -= 1;
                if self.uses(Feature::Gangs, 3) {
                    self.draw_gang(at);
                } else {
                    self.draw_pod(at);
                }
                at += self.pick(&[0, 1, 20, 300]);
            }
        }
    }

    pub(super) fn gpu_pod(&mut self, prefix: &str, namespace: &str, gpus: i64) -> Object {
        let pod = build::pod(namespace, &self.name(prefix));
        let has_claim = [1, 2, 4, 8].contains(&gpus) && self.uses(Feature::Dra, 6);
        let pod = if has_claim { pod.claims_like(&format!("gpus-{gpus}")) } else { pod.gpus(gpus) };
        pod.asks("cpu", 4 * gpus).asks("memory", format!("{}Gi", 16 * gpus)).grace(self.pick(&[0, 10, 20]))
    }

    /// Gives a pod a user, a run time and mostly a time limit, which a few pods reach.
    pub(super) fn timed(&mut self, mut pod: Object) -> Work {
        let limit = self.pick(&[20, 60, 120, 240, 360]) * MINUTE;
        if !self.uses(Feature::Endless, 3) {
            pod = pod.key("gres.dev/time", &format!("{limit}s"));
        }
        let runs_for = self.random.i64(limit / 3..limit + limit / 8);
        Work::new(pod).by(self.pick(&USERS)).runs_for(runs_for).stops_in(self.pick(&[0, 5, 20]))
    }

    /// The user deletes the pod within hours, whatever has become of it.
    pub(super) fn submit_for_a_while(&mut self, at: Seconds, work: Work) {
        let until = at + self.random.i64(HOUR..5 * HOUR);
        self.at(until, Step::DeletePod(work.name()));
        self.at(at, work);
    }

    fn draw_pod(&mut self, at: Seconds) {
        let namespace = self.pick(&NAMESPACES);
        let gpus = self.pick(&[1, 1, 1, 2, 2, 4, 4, 4, 8]);
        let mut pod = self.gpu_pod("p", namespace, gpus);
        if self.uses(Feature::Headroom, 4) {
            let cores = self.pick(&[8, 16, 24]);
            pod = build::pod(namespace, &self.name("cpu"))
                .asks("cpu", cores)
                .asks("memory", format!("{}Gi", 4 * cores));
        } else if self.uses(Feature::Exclusive, 6) {
            pod = build::pod(namespace, &self.name("alone")).gpus(gpus).key("gres.dev/exclusive", "true");
        } else if self.uses(Feature::Tiers, 5) {
            pod = pod.key("gres.dev/gres", "seat:2");
        } else if self.uses(Feature::Unseen, 4) {
            pod = with_volume(pod, &format!("{namespace}-on-{}", self.any_node()));
        } else if self.uses(Feature::Unseen, 8) {
            pod = if gpus == 2 { with_unseen_anti_affinity(pod) } else { with_anti_affinity(pod) };
        } else if self.uses(Feature::HostPorts, 4) {
            pod = with_host_port(pod, self.pick(&[8888, 8888, 9999]));
        } else if self.one_in(10) {
            pod = pod.spec(json!({"nodeSelector": {"rack": self.pick(&["east", "west"])}}));
        } else if !self.has(Feature::UserPools)
            && !self.has(Feature::FairShare)
            && !self.has(Feature::Budgets)
        {
            // Only room tells it from the other plain pods of its namespace.
            pod = pod.label("plain", "true");
        }
        if self.uses(Feature::Priorities, 5) {
            pod = pod.spec(json!({"priority": 10}));
        } else if self.uses(Feature::Priorities, 3)
            || self.uses(Feature::Reservations, 5)
            || self.uses(Feature::Quotas, 3)
        {
            pod = pod.key("gres.dev/preemptible", "true");
        }
        let work = self.timed(pod);
        if self.one_in(12) {
            self.submit_for_a_while(at, work);
        } else {
            self.at(at, work);
        }
    }

    /// A gang and short pods fill the cluster, more pods wait, and the gang loses a member. So its room is in demand.
    fn draw_full_morning(&mut self) {
        let gang = self.gpu_pod("g", "lab", 4).key("gres.dev/gang-size", "3").key("gres.dev/time", "4h");
        let name = Work::new(gang.clone()).name();
        let gang = self.tied(gang, &name, 3);
        self.at(1, Work::new(gang.key("gres.dev/gang", &name)).runs_for(HOUR).times(3));
        for _ in 0..self.gpus() / 4 {
            let pod = self.gpu_pod("p", "other", 4).key("gres.dev/time", "20m");
            self.at(2, Work::new(pod));
        }
        if self.has(Feature::FailingNodes) {
            let node = self.any_node();
            self.at(10 * MINUTE, Step::BreakNode(node.as_str().into()));
            self.at(50 * MINUTE, Step::MendNode(node.into()));
        } else if self.has(Feature::FailingMembers) {
            self.at(20 * MINUTE, Step::FailPod(format!("{name}-0").into()));
        }
    }

    fn draw_gang(&mut self, at: Seconds) {
        let namespace = self.pick(&NAMESPACES);
        let gpus = self.pick(&[2, 4, 4, 8, 8]);
        // Under small caps, most large gangs would only be refused.
        let has_small_caps = self.has(Feature::UserPools) || self.has(Feature::NamespacePools);
        let gpus = if has_small_caps && !self.one_in(4) { self.pick(&[1, 2]) } else { gpus };
        let room = self.nodes.iter().map(|has| has / gpus).sum::<i64>();
        let size = self.random.i64(2..=room.clamp(2, 4)) as usize;
        let mut pod = self.gpu_pod("g", namespace, gpus);
        let name = Work::new(pod.clone()).name();
        let join = |pod: Object| pod.key("gres.dev/gang", &name).key("gres.dev/gang-size", &size.to_string());
        if self.uses(Feature::Exclusive, 3) {
            pod = build::pod(namespace, &name).gpus(gpus).key("gres.dev/exclusive", "true");
        } else if self.uses(Feature::Priorities, 4) || self.uses(Feature::Quotas, 3) {
            pod = pod.key("gres.dev/preemptible", "true");
        } else if self.uses(Feature::Priorities, 5) {
            pod = pod.spec(json!({"priority": 10}));
        }
        if self.uses(Feature::HostPorts, 3) {
            pod = with_host_port(pod, 8888);
        }
        let pod = self.tied(pod, &name, size);
        let work = self.timed(join(pod));
        let replaces = self.pick(&[Replaces::Terminating, Replaces::Failed]);
        let mut job = work.clone().times(size).replaces(replaces).backoff_limit(self.pick(&[1, 2, 4]));
        if self.one_in(3) {
            let launcher =
                build::pod(namespace, &format!("{name}-launcher")).asks("cpu", 1).asks("memory", "1Gi");
            let launcher = Work::new(join(launcher).key("gres.dev/time", "6h")).by(&work.user);
            job = job.launcher(launcher.runs_for(work.program.runs_for), self.random.i64(5..10 * MINUTE));
        } else if self.uses(Feature::FailingMembers, 4) {
            return self.draw_rerun(at, work, size);
        }
        self.at(at, job);
        if self.has(Feature::FailingMembers) {
            // Nobody knows when the gang will run, so this tries a few times.
            for _ in 0..4 {
                let member = format!("{name}-{}", self.random.usize(..size));
                let after = self.pick(&[5 * MINUTE, HOUR, 6 * HOUR]) * self.random.i64(20..100) / 100;
                self.at(at + after, Step::FailPod(member.into()));
            }
        }
    }

    /// A run of bare pods in which one fails at the very end, and then a Job under the same gang's name.
    fn draw_rerun(&mut self, at: Seconds, work: Work, size: usize) {
        let renamed = |suffix: &str| {
            let mut copy = work.clone();
            copy.pod["metadata"]["name"] = format!("{}-{suffix}", work.name()).into();
            copy
        };
        for index in 0..size {
            let mut member =
                renamed(&format!("first{index}")).runs_for(if index == 0 { HOUR } else { 10 * MINUTE });
            member.pod["metadata"]["annotations"]["gres.dev/time"] = "10m".into();
            self.at(at, member);
        }
        let again = at + self.random.i64(HOUR..3 * HOUR);
        // A first run that has not begun by then is given up, so that the two never mix.
        for index in 0..size {
            self.at(again, Step::DeleteUnfinished(format!("{}-first{index}", work.name()).into()));
        }
        self.at(again + MINUTE, renamed("again").times(size));
    }
}

pub fn with_volume(pod: Object, claim: &str) -> Object {
    pod.spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}))
}

pub fn with_host_port(mut pod: Object, port: u16) -> Object {
    pod.0["spec"]["containers"][0]["ports"] = json!([{"hostPort": port}]);
    pod
}

/// No two such pods share a node.
pub fn with_anti_affinity(pod: Object) -> Object {
    let selector = json!({"matchLabels": {"shy": "true"}});
    let term =
        json!({"labelSelector": selector, "namespaceSelector": {}, "topologyKey": "kubernetes.io/hostname"});
    let anti_affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
    pod.label("shy", "true").spec(json!({"affinity": {"podAntiAffinity": anti_affinity}}))
}

/// The same for the scheduler, but the labels do not show it, as when the pod in the way is elsewhere in a zone.
pub fn with_unseen_anti_affinity(pod: Object) -> Object {
    let mut pod = with_anti_affinity(pod).label("shy", "unseen");
    let terms =
        &mut pod.0["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    terms[0]["labelSelector"]["matchLabels"]["shy"] = "elsewhere".into();
    pod
}
