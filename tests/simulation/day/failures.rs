//! Nodes that die and come back, and leaders that change.

use gres_operator::parse::time::{HOUR, MINUTE};
use gres_operator::simulation::script::{Handover, Step};

use super::{Day, Feature};

impl Day {
    pub(super) fn draw_failures(&mut self) {
        if self.has(Feature::FailingNodes) {
            for _ in 0..self.random.usize(1..=2) {
                let node = self.any_node();
                let at = self.random.i64(HOUR..14 * HOUR);
                let lasts = self.pick(&[2 * MINUTE, 40 * MINUTE, 3 * HOUR]);
                self.at(at, Step::BreakNode(node.as_str().into()));
                self.at(at + lasts, Step::MendNode(node.into()));
            }
        }
        if self.has(Feature::FailingLeaders) {
            for _ in 0..self.random.usize(1..=3) {
                // A change matters most when something else is happening.
                let other = self.random.usize(self.steps.len() / 2..self.steps.len());
                let at = self.steps[other].at + self.random.i64(1..20);
                let handover = self.pick(&[Handover::Clean, Handover::Flagged]);
                self.at(at, Step::ChangeLeader(handover));
            }
            for _ in 0..self.random.usize(..3) {
                let at = self.random.i64(0..8 * HOUR);
                self.at(at, Step::CrashDuringNextMove);
            }
        }
    }
}
