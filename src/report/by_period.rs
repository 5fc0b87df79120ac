//! Usage by each policy's periods. Budgets can change, so only the present period is compared with one.

use std::collections::BTreeMap;

use super::stored::Ledgers;
use super::{Query, Report, Row, Users, Who};
use crate::model::cluster::Cluster;
use crate::model::pod::account::Account;
use crate::model::policy::Policy;
use crate::model::policy::pools::Per;
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};
use crate::quota::booked::AssignedBooking;
use crate::quota::ledger::{self, Shard};
use crate::quota::period::Period;
use crate::quota::rate::Sums;
use crate::quota::spending;
use crate::quota::usage::{PolicyUsage, PoolUsage};

pub fn report(cluster: &Cluster, Ledgers { shards, archives }: Ledgers, query: &Query, now: Time) -> Report {
    let mut policies = BTreeMap::<Name, (Vec<Shard>, Vec<Period>)>::new();
    let budgeted =
        cluster.policies().filter(|policy| policy.limits().is_some_and(|limits| !limits.budgets.is_empty()));
    policies.extend(budgeted.map(|policy| (policy.name.clone(), Default::default())));
    for archive in archives {
        policies.entry(archive.policy).or_default().1.push(archive.period);
    }
    for shard in shards {
        policies.entry(shard.policy.clone()).or_default().0.push(shard);
    }
    let Report { mut rows, mut warnings } = Report::default();
    for (name, (shards, archived)) in policies {
        let table = Table { cluster, query, name: &name, policy: cluster.policy(&name) };
        let usage = table.usage(shards, now);
        if query.by_user && usage.shards.values().any(|shard| shard.period.has_forgotten_users) {
            warnings.insert(format!("GresPolicy {name} has so many users that its period counts some as unknown; --from has them all"));
        }
        // A period can be in its shard and in an archive at once, so its usage is assigned and not added.
        let mut past = BTreeMap::<_, BTreeMap<Name, Sums>>::new();
        for Period { start, end, used, .. } in
            archived.iter().chain(usage.shards.values().flat_map(|shard| &shard.closed))
        {
            past.entry((*start, end.unwrap_or(NEVER))).or_default().extend(used.clone());
        }
        // The history has the users of past periods.
        for (span, used) in past.into_iter().filter(|_| !query.by_user) {
            let mut by_who = BTreeMap::new();
            for (namespace, used) in used {
                table.add(&mut by_who, &namespace, &Name::default(), |sums| sums.used.add_sums(&used, 1));
            }
            rows.extend(table.rows(span, &by_who, None));
        }
        rows.extend(table.present(&usage, now));
    }
    Report { rows, warnings }
}

/// One policy's part of the report.
struct Table<'a> {
    cluster: &'a Cluster,
    query: &'a Query,
    name: &'a Name,
    /// `None` if it has been deleted.
    policy: Option<&'a Policy>,
}

impl Table<'_> {
    /// Has `count` add an account's usage to its row, and to that of the pool if all namespaces share one.
    fn add(
        &self,
        by_who: &mut BTreeMap<Who, PoolUsage>,
        namespace: &Name,
        user: &Name,
        count: impl Fn(&mut PoolUsage),
    ) {
        let is_shared = self.policy.and_then(Policy::limits).is_some_and(|limits| limits.per == Per::Policy);
        let total = (is_shared && !self.query.by_user).then(Who::default);
        for who in self.query.who(namespace, user).into_iter().chain(total) {
            count(by_who.entry(who).or_default());
        }
    }

    /// The usage as the leader had it when it last stored a shard.
    fn usage(&self, shards: Vec<Shard>, now: Time) -> PolicyUsage {
        let periods =
            self.policy.and_then(Policy::limits).map(|limits| limits.periods.clone()).unwrap_or_default();
        let mut usage = PolicyUsage::new(self.name);
        usage.advance(&periods, shards.iter().map(|shard| shard.as_of).max().unwrap_or(now));
        self.policy.into_iter().for_each(|policy| usage.follow(policy));
        usage.adopt(shards);
        if let Some(limits) = self.policy.and_then(Policy::limits) {
            usage.promise_bookings(self.cluster, limits, AssignedBooking::all(self.cluster));
        }
        usage
    }

    fn present(&self, usage: &PolicyUsage, now: Time) -> Vec<Row> {
        let mut by_who = BTreeMap::new();
        for shard in usage.shards.values() {
            for (namespace, used) in &shard.period.used {
                let mut unknown = used.clone();
                for (user, used) in shard
                    .period
                    .by_user
                    .0
                    .get(namespace)
                    .into_iter()
                    .flatten()
                    .filter(|(user, _)| !user.is_empty())
                {
                    self.add(&mut by_who, namespace, user, |sums| sums.used.add_sums(used, 1));
                    unknown.add_sums(used, -1);
                }
                if !unknown.0.is_empty() {
                    self.add(&mut by_who, namespace, &Name::default(), |sums| {
                        sums.used.add_sums(&unknown, 1)
                    });
                }
            }
            for (namespace, group) in ledger::groups(&shard.running) {
                let count = |sums: &mut PoolUsage| {
                    sums.count(&group.rate, group.pods.values().copied(), 1, usage.horizon)
                };
                self.add(&mut by_who, namespace, &group.user, count);
            }
        }
        for promise in &usage.promises {
            self.add(&mut by_who, &promise.account.namespace, &promise.account.user, |sums| {
                promise.add_to(sums)
            });
        }
        for namespace in self.budgeted_namespaces() {
            let is_by_namespace = !self.query.by_user;
            if let Some(user) = is_by_namespace.then(Name::default).or(self.query.reader.clone()) {
                self.add(&mut by_who, namespace, &user, |_| {});
            }
        }
        self.rows(usage.periods.around(now), &by_who, Some(usage))
    }

    /// The namespaces that have a row before they use anything: the one asked for, or else those that the policy lists.
    fn budgeted_namespaces(&self) -> Vec<&Name> {
        let rules = self.policy.and_then(|policy| policy.pods.as_ref());
        let Some(rules) =
            rules.filter(|rules| rules.limits.as_ref().is_some_and(|limits| !limits.budgets.is_empty()))
        else {
            return Vec::new();
        };
        let is_selected = |name: &&Name| {
            self.cluster.namespaces.get(*name).is_some_and(|labels| rules.selects_namespace(name, labels))
        };
        let mut names: Vec<_> = match &self.query.namespace {
            Some(only) => Some(only).filter(is_selected).into_iter().collect(),
            None => rules.namespaces.iter().flatten().collect(),
        };
        names.retain(|name| !self.cluster.settings.exempts(name));
        names
    }

    /// The account whose budget a row shows, if the row is about one pool.
    fn account_of(
        &self,
        per: Per,
        Who { namespace, user }: &Who,
        best: &BTreeMap<&Name, Account>,
    ) -> Option<Account> {
        let only = self.query.namespace.as_deref().unwrap_or_default();
        match (per, namespace, user) {
            (Per::Policy, None, Users::All) => Some(Account::new(only, "")),
            (Per::Namespace, Some(namespace), Users::All) | (Per::User, Some(namespace), Users::Unknown) => {
                Some(Account::new(namespace, ""))
            }
            (Per::User, None, Users::Named(user)) if best.contains_key(user) => best.get(user).cloned(),
            (Per::User, _, Users::Named(user)) => {
                Some(Account::new(namespace.as_deref().unwrap_or_default(), user))
            }
            _ => None,
        }
    }

    fn rows(
        &self,
        (start, end): (Time, Time),
        by_who: &BTreeMap<Who, PoolUsage>,
        present: Option<&PolicyUsage>,
    ) -> Vec<Row> {
        let (cluster, mut rows) = (self.cluster, Vec::new());
        let present = present.zip(self.policy.and_then(Policy::limits));
        let best = present.map(|(usage, limits)| usage.best_accounts(limits)).unwrap_or_default();
        // The row of a shared pool comes last, and only with others.
        let (total, parts): (Vec<_>, Vec<_>) = by_who.iter().partition(|(who, _)| **who == Who::default());
        for tres in self.query.tres_of(cluster, self.name).iter().take_while(|_| !parts.is_empty()) {
            let show = |seconds| self.query.show(tres, seconds);
            for &(who, sums) in parts.iter().chain(&total) {
                let budget = present.and_then(|(usage, limits)| {
                    let mut budgets = spending::budget_uses_of(
                        cluster,
                        limits,
                        usage,
                        self.account_of(limits.per, who, &best)?,
                    );
                    budgets.find(|budget| budget.tres == tres)
                });
                let [start, end] = [start, end].map(|at| (1..NEVER).contains(&at).then_some(at));
                rows.push(Row {
                    policy: self.name.clone(),
                    who: who.clone(),
                    start,
                    end,
                    tres: tres.to_string(),
                    used: show(sums.used.get(cluster, tres)),
                    budget: budget.as_ref().map(|budget| show(budget.budget)),
                    left: budget.map(|budget| show(budget.left())),
                    promised: present.map(|_| show(sums.promised.get(cluster, tres))),
                });
            }
        }
        rows
    }
}
