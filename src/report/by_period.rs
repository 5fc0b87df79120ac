//! Usage by each policy's periods. Budgets can change, so only the present period is compared with a budget.

use std::collections::BTreeMap;
use std::ops::Range;

use super::query::Query;
use super::rows::{Report, Row, Users, Who};
use super::stored::Ledgers;
use crate::model::cluster::Cluster;
use crate::model::pod::account::Account;
use crate::model::policy::Policy;
use crate::model::policy::limits::Limits;
use crate::model::policy::pools::Per;
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};
use crate::parse::tres::Tres;
use crate::quota::booked::AssignedBooking;
use crate::quota::borrowing::borrowed_in;
use crate::quota::ledger::period::Period;
use crate::quota::ledger::{self, Shard};
use crate::quota::rate::Sums;
use crate::quota::spending::{self, BudgetUse};
use crate::quota::usage::{PolicyUsage, PoolUsage};

pub fn report(cluster: &Cluster, ledgers: Ledgers, query: &Query, now: Time) -> Report {
    let mut report = Report::default();
    for (name, PolicyLedger { shards, archived }) in by_policy(cluster, ledgers) {
        let table = Table { cluster, query, name: &name, policy: cluster.policy(&name) };
        let usage = table.usage(shards, now);
        if query.by_user && usage.shards.values().any(|shard| shard.period.has_forgotten_users) {
            report.warnings.insert(format!("GresPolicy {name} has so many users that its period counts some as unknown; --from has them all"));
        }
        // Only the history has the users of past periods.
        if !query.by_user {
            report.rows.extend(table.past_rows(&usage, &archived));
        }
        report.rows.extend(table.present_rows(&usage, now));
    }
    report
}

/// What is stored of one policy.
#[derive(Default)]
struct PolicyLedger {
    shards: Vec<Shard>,
    archived: Vec<Period>,
}

/// Each policy that has a budget or any stored usage, by name.
fn by_policy(cluster: &Cluster, ledgers: Ledgers) -> BTreeMap<Name, PolicyLedger> {
    let mut policies = BTreeMap::new();
    for policy in cluster.policies() {
        if policy.limits().is_some_and(has_budget) {
            policies.insert(policy.name.clone(), PolicyLedger::default());
        }
    }
    for archive in ledgers.archives {
        policies.entry(archive.policy).or_default().archived.push(archive.period);
    }
    for shard in ledgers.shards {
        policies.entry(shard.policy.clone()).or_default().shards.push(shard);
    }
    policies
}

fn has_budget(limits: &Limits) -> bool {
    !limits.budgets.is_empty()
}

/// The sums behind the rows of one period.
type ByWho = BTreeMap<Who, PoolUsage>;

/// One policy's part of the report.
struct Table<'a> {
    cluster: &'a Cluster,
    query: &'a Query,
    name: &'a Name,
    /// `None` if the policy has been deleted.
    policy: Option<&'a Policy>,
}

/// What the rows of the present period need to show their budgets.
struct Budgets<'a> {
    limits: &'a Limits,
    usage: &'a PolicyUsage,
    best_accounts: BTreeMap<&'a Name, Account>,
}

impl Table<'_> {
    fn limits(&self) -> Option<&Limits> {
        self.policy?.limits()
    }

    /// Calls `count` with the sums of an account's row, and with the sums of the total if all namespaces share one pool.
    fn add(&self, by_who: &mut ByWho, namespace: &Name, user: &Name, count: impl Fn(&mut PoolUsage)) {
        if let Some(who) = self.query.who(namespace, user) {
            count(by_who.entry(who).or_default());
        }
        let is_shared = self.limits().is_some_and(|limits| limits.per == Per::Policy);
        if is_shared && !self.query.by_user {
            count(by_who.entry(Who::default()).or_default());
        }
    }

    fn add_used(&self, by_who: &mut ByWho, namespace: &Name, user: &Name, used: &Sums) {
        self.add(by_who, namespace, user, |sums| sums.used.add_sums(used, 1));
    }

    /// The usage as the leader had it when it last stored a shard.
    fn usage(&self, shards: Vec<Shard>, now: Time) -> PolicyUsage {
        let periods = self.limits().map(|limits| limits.periods.clone()).unwrap_or_default();
        let last_stored = shards.iter().map(|shard| shard.as_of).max();
        let mut usage = PolicyUsage::new(self.name);
        usage.advance(&periods, last_stored.unwrap_or(now));
        if let Some(policy) = self.policy {
            usage.follow(policy);
        }
        usage.adopt(shards);
        if let Some(limits) = self.limits() {
            usage.promise_bookings(self.cluster, limits, AssignedBooking::all(self.cluster));
        }
        usage
    }

    fn past_rows(&self, usage: &PolicyUsage, archived: &[Period]) -> Vec<Row> {
        let closed = usage.shards.values().flat_map(|shard| &shard.closed);
        // A period can be in its shard and in an archive at once, so its usage is assigned and not added.
        let mut by_period = BTreeMap::<_, BTreeMap<Name, Sums>>::new();
        for Period { start, end, used, .. } in archived.iter().chain(closed) {
            by_period.entry((*start, end.unwrap_or(NEVER))).or_default().extend(used.clone());
        }
        let mut rows = Vec::new();
        for ((start, end), by_namespace) in by_period {
            let mut by_who = ByWho::new();
            for (namespace, used) in by_namespace {
                self.add_used(&mut by_who, &namespace, &Name::default(), &used);
            }
            rows.extend(self.rows(start, end, &by_who, None));
        }
        rows
    }

    fn present_rows(&self, usage: &PolicyUsage, now: Time) -> Vec<Row> {
        let mut by_who = ByWho::new();
        for shard in usage.shards.values() {
            self.add_period(&mut by_who, &shard.period);
            for (namespace, group) in ledger::groups(&shard.running) {
                let count = |sums: &mut PoolUsage| {
                    sums.count(&group.rate, group.pods.values().copied(), 1, usage.horizon)
                };
                self.add(&mut by_who, namespace, &group.user, count);
            }
        }
        for promise in &usage.promises {
            let Account { namespace, user } = &promise.account;
            self.add(&mut by_who, namespace, user, |sums| promise.add_to(sums));
        }
        self.add_empty_rows(&mut by_who);
        let budgets =
            self.limits().map(|limits| Budgets { limits, usage, best_accounts: usage.best_accounts(limits) });
        let Range { start, end } = usage.periods.around(now);
        self.rows(start, end, &by_who, budgets.as_ref())
    }

    /// Adds the usage of each named user. What else a namespace has used goes to its unknown user.
    fn add_period(&self, by_who: &mut ByWho, period: &Period) {
        for (namespace, total) in &period.used {
            let mut unknown = total.clone();
            let users = period.by_user.0.get(namespace).into_iter().flatten();
            for (user, used) in users.filter(|(user, _)| !user.is_empty()) {
                self.add_used(by_who, namespace, user, used);
                unknown.add_sums(used, -1);
            }
            if !unknown.0.is_empty() {
                self.add_used(by_who, namespace, &Name::default(), &unknown);
            }
        }
    }

    /// Gives a budget a row even if nothing of it has been used. In a report by user, only the reader gets such a row.
    fn add_empty_rows(&self, by_who: &mut ByWho) {
        let user = if self.query.by_user { self.query.reader.clone() } else { Some(Name::default()) };
        let Some(user) = user else { return };
        for namespace in self.budgeted_namespaces() {
            self.add(by_who, namespace, &user, |_| {});
        }
    }

    /// The namespaces that have a row before they use anything: the namespace that is asked for, or else the
    /// namespaces that the policy lists.
    fn budgeted_namespaces(&self) -> Vec<&Name> {
        let Some(rules) = self.policy.and_then(|policy| policy.pods.as_ref()) else { return Vec::new() };
        if !rules.limits.as_ref().is_some_and(has_budget) {
            return Vec::new();
        }
        let is_selected = |name: &Name| {
            self.cluster.namespaces.get(name).is_some_and(|labels| rules.selects_namespace(name, labels))
        };
        let mut names = match &self.query.namespace {
            Some(only) if is_selected(only) => vec![only],
            Some(_) => Vec::new(),
            None => rules.namespaces.iter().flatten().collect(),
        };
        names.retain(|name| !self.cluster.settings.exempts(name));
        names
    }

    /// The account whose budget a row shows, if the row is about one pool.
    fn account_of(&self, budgets: &Budgets, who: &Who) -> Option<Account> {
        match (budgets.limits.per, &who.namespace, &who.user) {
            (Per::Policy, None, Users::All) => {
                Some(Account::new(self.query.namespace.as_deref().unwrap_or_default(), ""))
            }
            (Per::Namespace, Some(namespace), Users::All) | (Per::User, Some(namespace), Users::Unknown) => {
                Some(Account::new(namespace, ""))
            }
            (Per::User, Some(namespace), Users::Named(user)) => Some(Account::new(namespace, user)),
            (Per::User, None, Users::Named(user)) => {
                Some(budgets.best_accounts.get(user).cloned().unwrap_or_else(|| Account::new("", user)))
            }
            _ => None,
        }
    }

    fn budget_of<'b>(&'b self, budgets: &Budgets<'b>, who: &Who, tres: &Tres) -> Option<BudgetUse<'b>> {
        let account = self.account_of(budgets, who)?;
        let mut budget_uses = spending::budget_uses_of(self.cluster, budgets.limits, budgets.usage, account);
        budget_uses.find(|budget_use| budget_use.tres == tres)
    }

    /// The rows of the period from `start` to `end`. Only the present period has `budgets`.
    fn rows(&self, start: Time, end: Time, by_who: &ByWho, budgets: Option<&Budgets>) -> Vec<Row> {
        // The total of a shared pool comes last, and is left out if there is no other row.
        let (total, parts): (Vec<_>, Vec<_>) = by_who.iter().partition(|(who, _)| **who == Who::default());
        if parts.is_empty() {
            return Vec::new();
        }
        let mut rows = Vec::new();
        for tres in &self.query.tres_of(self.cluster, self.name) {
            let show = |seconds| self.query.show(tres, seconds);
            for &(who, sums) in parts.iter().chain(&total) {
                let budget = budgets.and_then(|budgets| self.budget_of(budgets, who, tres));
                let promised =
                    if budgets.is_some() { Some(sums.promised.get(self.cluster, tres)) } else { None };
                rows.push(Row {
                    policy: self.name.clone(),
                    who: who.clone(),
                    start: if_finite(start),
                    end: if_finite(end),
                    tres: tres.to_string(),
                    used: show(sums.used.get(self.cluster, tres)),
                    budget: budget.as_ref().map(|budget| show(budget.budget)),
                    left: budget.map(|budget| show(budget.left())),
                    promised: promised.map(show),
                    borrowed: self.query.show_borrowed(tres, borrowed_in(self.cluster, &sums.used, tres)),
                });
            }
        }
        rows
    }
}

/// The period of a policy that is never reset runs from 0 to [`NEVER`], and a row shows neither time.
fn if_finite(time: Time) -> Option<Time> {
    (1..NEVER).contains(&time).then_some(time)
}
