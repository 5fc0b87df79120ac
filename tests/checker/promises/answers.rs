//! Every answer is true: the reason that a waiting pod is given names something that blocks it, with true amounts.

use super::snapshot::Snapshot;
use super::teams::BROKEN_UP;
use super::workload::{Role, Workload};
use crate::checker::Report;
use crate::checker::history::{GPU, Pod};
use crate::checker::policies::Policy;
use crate::checker::timeline::HANDOVER;

/// One reason, as it was given to one pod.
struct Answer<'s, 'a> {
    snapshot: &'s Snapshot<'s, 'a>,
    pod: &'a Pod,
    workload: &'s Workload<'a>,
    text: &'s str,
    /// The pods that are about to get a node. Room is kept for them whether they are ahead or not.
    starting: &'s [&'a Pod],
}

/// Why an answer is false.
type Verdict = Result<(), String>;

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise()) }
}

/// What the extender tells the scheduler is one sentence, and speaks only of some nodes.
pub fn is_of_all_nodes(text: &str) -> bool {
    text.contains(". ")
}

pub fn check<'a>(
    snapshot: &Snapshot<'_, 'a>,
    pod: &'a Pod,
    text: &str,
    starting: &[&'a Pod],
    report: &mut Report,
) {
    let alone = Workload { pods: vec![pod], role: Role::New };
    let has_it = |workload: &&Workload| workload.pods.iter().any(|own| own.name == pod.name);
    let workload = snapshot.workloads.iter().find(has_it).unwrap_or(&alone);
    if workload.role == Role::Unclear {
        return;
    }
    let verdict = Answer { snapshot, pod, workload, text, starting }.judge();
    report.check("answer", verdict.is_ok(), || {
        format!("{} was told {text:?} at {}, but {}", pod.name, snapshot.at, verdict.unwrap_err())
    });
}

impl<'a> Answer<'_, 'a> {
    fn judge(&self) -> Verdict {
        if let Some(needs) = self.number_after(" needs ")
            && let Some(left) = self.left()
            && !self.blames_others()
        {
            require(needs > left, || "that would be enough".into())?;
        }
        match self.text.split([':', ',']).next().unwrap() {
            "GangIncomplete" => self.incomplete(),
            "Priority" => require(self.has_rival(|_| true), || "nothing waits ahead of it".into()),
            "Resources" => self.resources(),
            "BadConstraints" => self.bad_constraints(),
            "Reservation" | "ReservationDeleted" => self.reservation(),
            "ReqNodeNotAvail" => self.reserved(),
            "QOSGrpGRES" | "QOSMaxGRESPerUser" => self.cap(GPU),
            "QOSGrpJobsLimit" | "QOSMaxJobsPerUserLimit" => self.cap("pods"),
            "QuotaGuarantee" => require(!self.snapshot.is_allowed_by_guarantees(self.workload, &[]), || {
                "the guarantees leave it room".into()
            }),
            "QOSGrpGRESMinutes" => self.budget(),
            _ => Ok(()),
        }
    }

    fn word_after(&self, words: &str) -> Option<&str> {
        self.text.split_once(words)?.1.split([' ', ',', ';', ':']).next()
    }

    fn number_after(&self, words: &str) -> Option<f64> {
        self.word_after(words)?.parse().ok()
    }

    /// The M of "needs N and M is left".
    fn left(&self) -> Option<f64> {
        self.text.split_once(" is left")?.0.rsplit(' ').next()?.parse().ok()
    }

    fn blames_others(&self) -> bool {
        self.text.contains("ahead")
    }

    /// Whether such a pod may be ahead, is about to start, or is the lost member of another gang.
    fn has_rival(&self, matters: impl Fn(&Pod) -> bool) -> bool {
        let snapshot = self.snapshot;
        let mut ahead = snapshot.workloads.iter().filter(|other| snapshot.may_be_ahead(other, self.workload));
        let of_incomplete_gangs =
            snapshot.plans.iter().filter(|plan| plan.workload.is_none()).map(|plan| plan.pod);
        let mut others = self.starting.iter().copied().chain(of_incomplete_gangs);
        ahead.any(|other| matters(other.first()))
            || others.any(|other| !other.is_fellow_of(self.pod) && matters(other))
            || snapshot.lost.iter().any(|lost| !self.pod.may_replace(lost) && matters(lost))
            || snapshot.lost.iter().filter(|lost| lost.is_fellow_of(self.pod)).count() > 1
    }

    fn policy(&self) -> Result<&'a Policy, String> {
        let name = self.word_after("GresPolicy ");
        let mut policies = self.snapshot.view.policies_of(self.pod);
        policies.find(|policy| Some(policy.name.as_str()) == name).ok_or("it is under no such policy".into())
    }

    fn incomplete(&self) -> Verdict {
        let mut gangs = self.snapshot.gangs.iter();
        let gang = gangs.find(|gang| gang.waiting.iter().any(|own| own.name == self.pod.name));
        let lacks = gang.map_or(0, |gang| gang.missing().saturating_sub(gang.waiting.len()));
        let is_true = lacks > 0 && self.number_after(" lacks ").is_none_or(|said| said == lacks as f64);
        require(is_true, || format!("its gang lacks {lacks}"))
    }

    fn resources(&self) -> Verdict {
        let snapshot = self.snapshot;
        if self.text.contains(BROKEN_UP) {
            require(snapshot.may_be_guaranteed(self.workload), || "it is beyond its guarantee".into())?;
        }
        let is_only_size =
            self.workload.pods.iter().all(|pod| pod.volume.is_none() && pod.selector.is_empty());
        require(!is_only_size || snapshot.could_ever_fit(self.workload), || "it can never fit".into())?;
        let is_plain = self.workload.pods.iter().all(|pod| !pod.is_shy) && snapshot.is_owed(self.workload);
        let is_judged = is_plain && is_of_all_nodes(self.text) && self.starting.is_empty();
        let has_room = is_judged && snapshot.nodes_now(self.workload, &[]).is_some();
        require(!has_room, || "the nodes have room for it".into())?;
        if self.text.contains(&format!("the node's {GPU};"))
            && let Some(left) = self.left()
        {
            require(self.number_after(" needs ") == Some(self.pod.load.gpu as f64), || {
                "it needs another amount".into()
            })?;
            let has_so_many =
                snapshot.hosts.iter().any(|host| (host.node.load.gpu - host.used.gpu) as f64 >= left);
            require(has_so_many, || "no node has so many left".into())?;
            let is_short =
                snapshot.hosts.iter().any(|host| host.used.gpu + self.pod.load.gpu > host.node.load.gpu);
            require(is_short || self.has_rival(|_| true) || self.pod.gang.is_some(), || {
                "every node has room".into()
            })?;
        }
        Ok(())
    }

    fn bad_constraints(&self) -> Verdict {
        let is_about_all_nodes = self.text.contains("no node") || self.text.contains("never");
        let is_plain = |pod: &&Pod| !pod.asks_for_more && !pod.is_exclusive && pod.load.gpu > 0;
        let could_run =
            self.workload.pods.iter().all(is_plain) && self.snapshot.could_ever_fit(self.workload);
        let is_complete = self.pod.gang.is_none() || self.workload.pods.len() > 1;
        require(!(is_about_all_nodes && could_run && is_complete), || "it would fit on empty nodes".into())
    }

    fn reservation(&self) -> Verdict {
        let named = self.pod.named.as_deref().ok_or("it names none")?;
        let booking = self.snapshot.view.bookings.get(named).map(|(booking, ..)| booking);
        let is_open =
            booking.is_some_and(|booking| !booking.shares.is_empty() && booking.is_open(self.snapshot.at));
        let says_closed = ["starts at", "has ended", "not booked", "no longer exists"];
        require(!is_open || !says_closed.iter().any(|words| self.text.contains(words)), || {
            "that is open".into()
        })
    }

    fn reserved(&self) -> Verdict {
        let snapshot = self.snapshot;
        let Some(key) = self.word_after(": reservation ") else {
            let is_handover = snapshot.at - snapshot.memory.handover_at < HANDOVER;
            return require(is_handover || !self.text.contains("leader"), || {
                "the leader has not changed".into()
            });
        };
        let booking = snapshot.view.bookings.get(key.rsplit('/').next().unwrap());
        require(booking.is_some_and(|(booking, ..)| !booking.shares.is_empty()), || {
            "that holds nothing".into()
        })
    }

    fn cap(&self, resource: &str) -> Verdict {
        let snapshot = self.snapshot;
        let policy = self.policy()?;
        let caps = Vec::from_iter(self.workload.pods.iter().flat_map(|pod| snapshot.caps_of(pod)));
        let cap = caps.iter().find(|cap| cap.policy.name == policy.name && cap.resource == resource);
        let cap = cap.ok_or("that has no such limit")?;
        require(self.number_after(" allows ").is_none_or(|said| said == cap.amount as f64), || {
            format!("the limit is {}", cap.amount)
        })?;
        let needs = self.workload.asks(resource);
        let said = self.number_after(" needs ").map(|said| said as i64);
        require(said.is_none_or(|said| said == needs || said == self.pod.counts_for(resource)), || {
            format!("it needs {needs}")
        })?;
        let held = snapshot.held(cap);
        let has_rival = self.has_rival(|other| policy.share_a_pool(self.pod, other));
        let is_blocked = held.most + needs > cap.amount;
        require(is_blocked || has_rival, || {
            format!("the pool holds {}, and nothing in it is ahead", held.most)
        })?;
        let Some(left) = self.left().map(|left| left as i64) else { return Ok(()) };
        let is_true =
            left <= (cap.amount - held.least).max(0) && (left >= cap.amount - held.most || has_rival);
        require(is_true, || format!("the pool holds {}", held.most))
    }

    fn budget(&self) -> Verdict {
        let policy = self.policy()?;
        require(policy.budget.is_some(), || "that has no budget".into())?;
        let left = self.snapshot.left_of_budget(policy, self.pod);
        let has_rival = self.has_rival(|other| policy.share_a_pool(self.pod, other));
        let shown = || format!("about {:.0} minutes are left", left.most / 60.0 - 1.0);
        require(self.workload.cost() >= left.least || has_rival, shown)?;
        let Some(said) = self.left().map(|minutes| 60.0 * minutes) else { return Ok(()) };
        require(said <= left.most.max(0.0) && (said >= left.least || has_rival), shown)
    }
}
