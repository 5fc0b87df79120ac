//! The GpuQuotas of a day, and the Jobs that borrow from them.

use gres_operator::parse::time::{HOUR, Seconds};
use gres_operator::sandbox::build;
use gres_operator::simulation::script::{Replaces, Step};
use serde_json::json;

use super::{Day, Feature, NAMESPACES};

impl Day {
    /// `lab` and `other` have quotas, which may share a parent. `course` may have none.
    pub(super) fn draw_teams(&mut self) {
        if !self.has(Feature::Quotas) {
            return;
        }
        let has_parent = self.one_in(3);
        let mut unowned = self.gpus();
        let [lab, other, course, shared] = [(); 4].map(|()| {
            let gpus = self.pick(&[0, 4, 4, 6, 8, 8, 12, 16]).min(unowned);
            unowned -= gpus;
            gpus
        });
        let parent = has_parent.then_some("science");
        if has_parent {
            self.draw_quota(0, "science", lab + other + shared, None);
        }
        self.draw_quota(0, "lab", lab, parent);
        self.draw_quota(0, "other", other, parent);
        let at = self.random.i64(HOUR..8 * HOUR);
        match self.random.u8(..8) {
            0..3 => self.draw_quota(0, "course", course, None),
            3 => self.draw_quota(at, "course", course + self.gpus() / 4, None),
            4 => self.draw_quota(at, "lab", lab / 2, parent),
            5 => self.at(at, Step::DeleteQuota("other".into())),
            _ => {}
        }
        for _ in 0..self.random.usize(..=2 * self.nodes.len()) {
            self.draw_borrowing_job();
        }
    }

    fn draw_quota(&mut self, at: Seconds, name: &str, gpus: i64, parent: Option<&str>) {
        let spec = json!({
            "namespaces": NAMESPACES.contains(&name).then_some([name]),
            "parent": parent,
            "guarantee": {"gpu": gpus},
            "reclaimWithin": self.pick(&[None, None, Some("30m"), Some("2h")]),
        });
        self.at(at, Step::apply(build::quota(name, spec)));
    }

    /// A Job brings its evicted pods back, so a loop of evictions could show.
    fn draw_borrowing_job(&mut self) {
        let namespace = self.pick(&NAMESPACES);
        let gpus = self.pick(&[1, 1, 2, 4, 8]);
        let pod = self.gpu_pod("b", namespace, gpus).key("gres.dev/preemptible", "true");
        let replaces = self.pick(&[Replaces::Terminating, Replaces::Failed]);
        let job = self.timed(pod).times(self.random.usize(1..=3)).replaces(replaces);
        let at = self.random.i64(1..8 * HOUR);
        self.at(at, job);
    }
}
