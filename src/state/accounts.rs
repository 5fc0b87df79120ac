//! Keeps the books in step with pods and claims. Only what the API server shows is charged.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::State;
use crate::api::objects::PodObject;
use crate::grammar::Name;
use crate::grammar::time::{MINUTE, NEVER, Seconds, Time};
use crate::rules::budget::allowance::run_of;
use crate::rules::budget::books::Book;
use crate::rules::budget::ledger::{MEMORY, Run, key_of, shard_of};
use crate::rules::budget::rate::{self, Rate};
use crate::rules::node::Health;
use crate::rules::pod::Pod;
use crate::rules::site::Tenancy;

/// The most that is charged on a guess, for a pod that vanished while nobody watched.
const LONGEST_GUESS: Seconds = 30 * MINUTE;

/// Up to when each shard that has just been read was charged, by policy and shard.
pub type Marks = HashMap<(Name, usize), Time>;

/// When a finished pod stopped holding its node. `None` if no container was ever made.
pub fn end_of(object: &PodObject, now: Time) -> Option<Time> {
    let status = &object.status;
    let containers = || status.container_statuses.iter().chain(&status.init_container_statuses);
    containers().next()?;
    let ends = containers().filter_map(|container| container.state.terminated.as_ref()?.finished_at.as_ref());
    Some(ends.map(|end| end.0.as_second()).max().map_or(now, |end| end.min(now)))
}

impl State {
    /// A policy's book, charged up to now.
    pub(super) fn book(&mut self, policy: &Name) -> &mut Book {
        let periods = self
            .cluster
            .policy(policy)
            .and_then(|policy| policy.limits())
            .map(|limits| limits.periods.clone());
        let book = self.cluster.books.by_policy.entry(policy.clone()).or_insert_with(|| Book::new(policy));
        // A deleted policy keeps its calendar, in case it is made again.
        book.advance(&periods.unwrap_or_else(|| book.periods.clone()), self.now);
        book
    }

    /// Brings every book up to date about one pod: bound, claimed or waiting.
    pub(super) fn account(&mut self, uid: &Name, marks: Option<&Marks>) {
        if !self.cluster.books.is_open {
            return;
        }
        let seen = self.pods.get(uid).cloned();
        let claimed = self
            .claims_of(uid)
            .iter()
            .rfind(|claim| claim.tenancy == Tenancy::Claimed)
            .map(|claim| claim.pod.clone());
        let selecting = claimed.iter().chain(&seen).take(1).flat_map(|pod| self.cluster.policies_for(pod));
        let mut policies: BTreeSet<_> = selecting
            .filter(|(_, rules)| rules.limits.is_some())
            .map(|(policy, _)| policy.name.clone())
            .collect();
        policies.extend(
            seen.iter().flat_map(|pod| &pod.charge).flat_map(|charge| charge.policies.iter().cloned()),
        );
        let bound = seen.as_ref().filter(|pod| pod.node.is_some());
        for (name, book) in self
            .cluster
            .books
            .by_policy
            .iter_mut()
            .filter(|(name, _)| !policies.contains(*name))
            .collect::<Vec<_>>()
        {
            // Once it is charged to a policy, a pod stays so whatever becomes of its labels.
            if bound.is_some_and(|pod| {
                book.pods.contains_key(uid) || (marks.is_some() && book.run_of(pod).is_some())
            }) {
                policies.insert(name.clone());
            } else {
                book.set_claim(uid, None);
                book.drop_ticket(uid);
            }
        }
        for policy in &policies {
            let running = bound.map(|pod| self.charge(policy, pod, marks)).unwrap_or_default();
            let claim = claimed.as_ref().map(|pod| {
                // A resize adds only the difference.
                let mut rate = self.rate(policy, pod);
                rate.iter_mut().for_each(|(tres, amount)| {
                    *amount -= running.get(tres).copied().unwrap_or(0).min(*amount)
                });
                (pod.namespace.clone(), rate, run_of(pod, self.now))
            });
            let place = seen
                .as_ref()
                .filter(|pod| pod.node.is_none() && pod.leaving_by.is_none())
                .and_then(|pod| self.place_in_queue(policy, pod));
            let book = self.book(policy);
            match (&claim, place) {
                (Some(_), _) => drop(book.leave_queue(uid)),
                (None, Some((pod, pool, holds))) => book.enqueue(&pod, &pool, holds),
                (None, None) => book.drop_ticket(uid),
            }
            book.set_claim(uid, claim);
        }
    }

    fn place_in_queue(&self, policy: &str, pod: &Arc<Pod>) -> Option<(Arc<Pod>, Name, Vec<i64>)> {
        let limits = self.cluster.policy(policy)?.limits().filter(|limits| limits.is_pooled())?;
        let limited =
            limits.at_once.iter().map(|(tres, _)| tres).chain(limits.budgets.iter().map(|(tres, _)| tres));
        Some((
            pod.clone(),
            limits.pool(&pod.namespace).into(),
            limited.map(|tres| rate::held(&self.cluster, limits, tres, pod, None)).collect(),
        ))
    }

    fn rate(&self, policy: &str, pod: &Pod) -> Rate {
        let node = pod
            .node
            .as_ref()
            .and_then(|node| self.cluster.site(node))
            .map(|site| site.node.clone())
            .unwrap_or_default();
        let limits = self.cluster.policy(policy).and_then(|policy| policy.limits());
        let known =
            self.cluster.books.by_policy.get(policy).and_then(|book| book.run_of(pod)).map(|(rate, _)| rate);
        match known {
            // Without its node or its policy we know less than we did.
            Some(known) if node.health == Health::Absent || limits.is_none() => known.clone(),
            _ => rate::of(&self.cluster, pod, &node, limits),
        }
    }

    /// Makes sure that a bound pod is being charged, and returns its rate.
    fn charge(&mut self, policy: &Name, pod: &Arc<Pod>, marks: Option<&Marks>) -> Rate {
        let (rate, now) = (self.rate(policy, pod), self.now);
        let mut from = pod.bound.unwrap_or(now);
        // A pod that the guard did not charge is older than the rule, or came while we were away.
        if !pod.charge.as_ref().is_some_and(|charge| charge.policies.contains(policy)) {
            let known_until = marks.map_or(now, |marks| {
                marks.get(&(policy.clone(), shard_of(&pod.namespace))).copied().unwrap_or(0)
            });
            from =
                from.max(known_until).max(self.cluster.policy(policy).map_or(now, |policy| policy.created));
        }
        self.book(policy).run(pod, &rate, run_of(pod, now), from);
        rate
    }

    /// Stops charging a pod. `end` is `None` if it never ran, and then it costs nothing.
    pub(super) fn close_account(&mut self, pod: &Arc<Pod>, end: Option<Time>, marks: Option<&Marks>) {
        let (Some(bound), true) = (pod.bound, self.cluster.books.is_open) else { return };
        let (end, index, key) = (end.unwrap_or(bound).max(bound), shard_of(&pod.namespace), key_of(&pod.uid));
        // It may have run from start to end without our seeing it.
        for policy in pod.charge.iter().flat_map(|charge| &charge.policies) {
            let (now, shard) =
                (self.now, self.cluster.books.by_policy.get(policy).and_then(|book| book.shards.get(&index)));
            let known_until =
                marks.map_or(now, |marks| marks.get(&(policy.clone(), index)).copied().unwrap_or(0));
            if end + MEMORY > known_until
                && shard.is_none_or(|shard| {
                    !shard.ended.contains_key(&key) && shard.find(&pod.namespace, &key).is_none()
                })
            {
                self.charge(policy, pod, marks);
            }
        }
        let open = self.cluster.books.by_policy.iter().filter(|(_, book)| book.run_of(pod).is_some());
        for policy in open.map(|(policy, _)| policy.clone()).collect::<Vec<_>>() {
            self.book(&policy).stop(pod, end);
        }
    }

    /// Carries on from shards that have just been read.
    pub(super) fn reconcile(&mut self, marks: &Marks, finished: Vec<(Arc<Pod>, Option<Time>)>) {
        finished.iter().for_each(|(pod, end)| self.close_account(pod, *end, Some(marks)));
        let present: HashSet<_> =
            self.pods.values().filter(|pod| pod.node.is_some()).map(|pod| key_of(&pod.uid)).collect();
        for ((policy, index), known_until) in marks {
            // It went at some time in the gap, and the middle is the least wrong.
            let guess = known_until + ((self.now - known_until) / 2).min(LONGEST_GUESS);
            let book = self.book(policy);
            let groups = book.shards.get(index).into_iter().flat_map(|shard| &shard.running);
            let runs = groups.flat_map(|(namespace, groups)| {
                groups
                    .iter()
                    .flat_map(|group| &group.pods)
                    .map(move |(key, run)| (namespace.clone(), key.clone(), *run))
            });
            for (namespace, key, Run(_, gone_by)) in
                runs.filter(|(_, key, _)| !present.contains(key)).collect::<Vec<_>>()
            {
                book.stop_key(&namespace, &key, guess.min(gone_by.unwrap_or(NEVER)).max(*known_until));
            }
        }
        self.account_for_all(Some(marks));
    }

    pub(super) fn account_for_all(&mut self, marks: Option<&Marks>) {
        let tracked =
            self.cluster.policies().filter(|policy| self.cluster.books.is_open && policy.limits().is_some());
        tracked
            .map(|policy| policy.name.clone())
            .collect::<Vec<_>>()
            .iter()
            .for_each(|policy| _ = self.book(policy));
        let mut pods: Vec<_> = self.pods.values().filter(|pod| pod.governed).cloned().collect();
        pods.sort_unstable_by(|a, b| (a.created, &a.name).cmp(&(b.created, &b.name)));
        pods.iter().for_each(|pod| self.account(&pod.uid, marks));
        self.cluster
            .books
            .by_policy
            .values_mut()
            .for_each(|book| book.eased.extend(book.queues.keys().cloned()));
    }
}
