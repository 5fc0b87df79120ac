//! Keeps the books in step with pods and claims.
//!
//! A pod counts against its limits from its approval. It is charged once its kubelet has taken it in, and then
//! from its binding, so that no charge ever has to be given back.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::State;
use crate::grammar::Name;
use crate::grammar::time::{MINUTE, NEVER, Seconds, Time};
use crate::rules::budget::allowance::run_of;
use crate::rules::budget::books::Book;
use crate::rules::budget::holding;
use crate::rules::budget::ledger::{Run, key_of, shard_of};
use crate::rules::budget::rate::{self, Rate};
use crate::rules::labels::Labels;
use crate::rules::node::Health;
use crate::rules::pod::Pod;
use crate::rules::site::Tenancy;

/// The most that is charged on a guess, for a pod that vanished while nobody watched.
const LONGEST_GUESS: Seconds = 30 * MINUTE;

/// Up to when each shard that has just been read was charged, by policy and shard.
pub type Marks = HashMap<(Name, usize), Time>;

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

    /// Whether we know when a policy's usage is reset. We do not if it was deleted before this term. Its ledger then
    /// stays as it is, and is caught up as after an outage if the policy is made again.
    pub(super) fn knows_periods_of(&self, policy: &str) -> bool {
        self.cluster.books.by_policy.contains_key(policy)
            || self.cluster.policy(policy).is_some_and(|policy| policy.limits().is_some())
    }

    /// Up to when a book knows all that happened in the pod's shard. A shard that was never stored knows nothing.
    fn known_until(&self, policy: &Name, pod: &Pod, marks: Option<&Marks>) -> Time {
        marks.map_or(self.now, |marks| {
            marks.get(&(policy.clone(), shard_of(&pod.namespace))).copied().unwrap_or(0)
        })
    }

    /// Brings every book up to date about one pod: bound, claimed or waiting.
    pub(super) fn account(&mut self, uid: &Name, marks: Option<&Marks>) {
        if !self.cluster.books.is_open {
            return;
        }
        let mut seen = self.pods.get(uid).cloned();
        let end = seen.as_ref().and_then(|pod| holding::written_off_at(&self.cluster, pod, self.now));
        if let Some(pod) = seen.take_if(|_| end.is_some()) {
            self.close_account(&pod, end.filter(|_| pod.is_accepted), marks);
        }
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
        policies.extend(seen.iter().flat_map(|pod| self.charged_to(pod)));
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
            let charged = bound.filter(|pod| pod.is_accepted || self.book(policy).run_of(pod).is_some());
            let running = charged.map(|pod| self.charge(policy, pod, marks)).unwrap_or_default();
            let not_charged_yet = if charged.is_some() { None } else { bound };
            let claim = claimed.as_ref().or(not_charged_yet).map(|pod| {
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
            match (claimed.is_some(), place) {
                (true, _) => drop(book.leave_queue(uid)),
                (false, Some((pod, pool, holds))) => book.enqueue(&pod, &pool, holds),
                (false, None) => book.drop_ticket(uid),
            }
            book.set_claim(uid, claim);
        }
    }

    /// The policies that the guard charged the pod to, of those whose books can be kept.
    fn charged_to(&self, pod: &Pod) -> Vec<Name> {
        let named = pod.charge.iter().flat_map(|charge| &charge.policies);
        named.filter(|policy| self.knows_periods_of(policy)).cloned().collect()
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
        match (known, limits) {
            (Some(known), Some(limits)) if node.health != Health::Absent => {
                rate::carried_on(&self.cluster, pod, &node, limits, known)
            }
            // Without its node or its policy we know less than we did.
            (Some(known), _) => known.clone(),
            (None, _) => rate::of(&self.cluster, pod, &node, limits),
        }
    }

    /// Makes sure that a bound pod is being charged, and returns its rate.
    fn charge(&mut self, policy: &Name, pod: &Arc<Pod>, marks: Option<&Marks>) -> Rate {
        let (rate, now) = (self.rate(policy, pod), self.now);
        let (mut from, known_until) = (pod.bound.unwrap_or(now), self.known_until(policy, pod, marks));
        if !pod.charge.as_ref().is_some_and(|charge| charge.policies.contains(policy)) {
            // A pod that the guard did not charge is older than the rule, or came while we were away.
            from =
                from.max(known_until).max(self.cluster.policy(policy).map_or(now, |policy| policy.created));
        } else if !self.book(policy).has_missed(pod, known_until) {
            from = from.max(known_until);
        }
        self.book(policy).run(pod, &rate, run_of(pod, now), from);
        rate
    }

    /// Stops charging a pod. `end` is `None` if nothing says that it ever ran.
    pub(super) fn close_account(&mut self, pod: &Arc<Pod>, end: Option<Time>, marks: Option<&Marks>) {
        let Some(bound) = pod.bound else { return };
        let running = self.cluster.books.by_policy.iter().filter(|(_, book)| book.run_of(pod).is_some());
        for policy in running.map(|(policy, _)| policy.clone()).collect::<Vec<_>>() {
            // What was seen running is never given back.
            let end = end.unwrap_or(bound).max(self.known_until(&policy, pod, marks));
            self.book(&policy).stop(pod, end);
        }
        // It may have run from start to end without our seeing it.
        let Some(end) = end else { return };
        for policy in self.charged_to(pod) {
            let known_until = self.known_until(&policy, pod, marks);
            if self.book(&policy).has_missed(pod, known_until) {
                self.charge(&policy, pod, marks);
                self.book(&policy).stop(pod, end.max(bound));
            }
        }
    }

    /// Stops charging the pods on nodes that are down, as their time runs out.
    pub fn write_off_overdue(&mut self) {
        let cluster = &self.cluster;
        let pods = cluster.down_sites().flat_map(|site| site.tenants()).map(|tenant| &tenant.pod);
        let overdue = pods.filter(|pod| holding::written_off_at(cluster, pod, self.now).is_some());
        for uid in overdue.map(|pod| pod.uid.clone()).collect::<Vec<_>>() {
            self.account(&uid, None);
        }
    }

    /// Stores or removes a namespace. Its labels decide which policies its pods are under.
    pub fn set_namespace(&mut self, name: Name, labels: Option<Labels>) {
        let selecting = |labels: Option<&Labels>| -> Vec<bool> {
            let rules = self.cluster.policies().flat_map(|policy| &policy.pods);
            rules.map(|rules| labels.is_some_and(|labels| rules.selects_namespace(&name, labels))).collect()
        };
        let has_moved = selecting(self.cluster.namespaces.get(&name)) != selecting(labels.as_ref());
        match labels {
            Some(labels) => self.cluster.namespaces.insert(name.clone(), labels),
            None => self.cluster.namespaces.remove(&name),
        };
        if has_moved
            && self.cluster.books.is_open
            && self.account_where(|pod| pod.namespace == name, None) > 0
        {
            self.cluster.relieve_all();
        }
    }

    /// Carries on from shards that have just been read.
    pub(super) fn reconcile(&mut self, marks: &Marks) {
        for (pod, end) in self.ends.values().cloned().collect::<Vec<_>>() {
            self.close_account(&pod, Some(end), Some(marks));
        }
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
                book.close(&namespace, &key, guess.min(gone_by.unwrap_or(NEVER)).max(*known_until), 0);
            }
        }
        self.account_for_all(Some(marks));
    }

    pub(super) fn account_for_all(&mut self, marks: Option<&Marks>) {
        let tracked =
            self.cluster.policies().filter(|policy| self.cluster.books.is_open && policy.limits().is_some());
        for policy in tracked.map(|policy| policy.name.clone()).collect::<Vec<_>>() {
            self.book(&policy);
        }
        self.account_where(|_| true, marks);
        self.cluster
            .books
            .by_policy
            .values_mut()
            .for_each(|book| book.eased.extend(book.queues.keys().cloned()));
    }

    /// Oldest first, which is their order in the queues. Returns how many there were.
    fn account_where(&mut self, is_meant: impl Fn(&Pod) -> bool, marks: Option<&Marks>) -> usize {
        let mut pods: Vec<_> =
            self.pods.values().filter(|pod| pod.governed && is_meant(pod)).cloned().collect();
        pods.sort_unstable_by(|a, b| (a.created, &a.name).cmp(&(b.created, &b.name)));
        pods.iter().for_each(|pod| self.account(&pod.uid, marks));
        pods.len()
    }
}
