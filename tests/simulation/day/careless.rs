//! Workloads that can never start. Their users notice within an hour or two, and delete them.

use gres_operator::parse::time::{HOUR, MINUTE, Seconds};
use gres_operator::sandbox::build::Object;
use gres_operator::simulation::script::{Step, Volume};
use serde_json::json;

use super::work::with_volume;
use super::{Day, Feature, NAMESPACES};

impl Day {
    pub(super) fn draw_careless_users(&mut self) {
        if !self.has(Feature::Careless) {
            return;
        }
        for _ in 0..self.random.usize(1..=3) {
            let at = self.random.i64(1..10 * HOUR);
            let namespace = self.pick(&NAMESPACES);
            let gpus = self.pick(&[2, 4, 8]);
            match self.random.u8(..6) {
                0 => self.draw_late_volume(at, namespace, gpus),
                1 => {
                    let pod =
                        with_volume(self.gpu_pod("typo", namespace, gpus), "mistyped").label("stuck", "true");
                    self.submit_in_vain(at, in_gang(pod, 2), 2);
                }
                2 => {
                    // Each asks for another amount of memory, so no two are alike.
                    let count = self.pick(&[2, 2, 34]);
                    for index in 0..count {
                        let pod =
                            self.gpu_pod("lost", namespace, 1).asks("memory", format!("{}Mi", 1000 + index));
                        let pod =
                            pod.spec(json!({"nodeSelector": {"rack": "mistyped"}})).label("stuck", "true");
                        let work = self.timed(pod);
                        self.at(at + HOUR, Step::DeletePod(work.name()));
                        self.at(at, work);
                    }
                }
                3 | 4 => {
                    // The nodes have enough GPUs in all, but no two of these pods fit on one.
                    let size = self.nodes.len() + 1;
                    let pod = self.gpu_pod("huge", namespace, 5).label("stuck", "true");
                    self.submit_in_vain(at, in_gang(pod, size), size);
                }
                _ => {
                    let pod = self.gpu_pod("part", namespace, gpus).label("stuck", "true");
                    self.submit_in_vain(at, in_gang(pod, 3), 2);
                }
            }
        }
    }

    fn submit_in_vain(&mut self, at: Seconds, pod: Object, parallelism: usize) {
        let work = self.timed(pod);
        let until = at + self.random.i64(20 * MINUTE..2 * HOUR);
        self.at(until, Step::DeleteJob(work.name()));
        self.at(at, work.times(parallelism));
    }

    /// A pod whose PersistentVolumeClaim is made only later.
    fn draw_late_volume(&mut self, at: Seconds, namespace: &str, gpus: i64) {
        let claim = self.name("late-volume");
        let pod = with_volume(self.gpu_pod("early", namespace, gpus), &claim);
        let work = self.timed(pod);
        self.at(at, work);
        let made = at + self.random.i64(10 * MINUTE..2 * HOUR);
        self.at(
            made,
            Step::AddVolume(Volume { namespace: namespace.into(), claim: claim.into(), node: None }),
        );
    }
}

fn in_gang(pod: Object, size: usize) -> Object {
    pod.key("gres.dev/gang-size", &size.to_string())
}
