//! Carries over each QOS: who may name it, whose default it is, and its limits.
//!
//! A QOS becomes a policy that pods opt in to. A policy has only one kind of pool, but a QOS may have limits for all of
//! its jobs, for each user and for each account. So further pools get helper policies, which apply `within` the QOS's
//! policy and the policies of the partitions that have the QOS.

pub(crate) mod grants;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use self::grants::{Grants, edit_list};
use super::accounting::{Accounting, Reset};
use super::accounts::Tree;
use super::limits::{Limits, Scope, tightest};
use super::manifests::Manifests;
use super::notes::Notes;
use super::partitions::PartitionsByQos;
use super::preemption::scavengers::RulesByQos;
use super::setting::{Place, Setting, Settings};
use super::site::{Entity, NORMAL, Site};
use crate::parse::{Name, slug};
use crate::plugin::slurm_names::QOS_SUFFIX;

/// Adds to the site each QOS that is named, but that no file defines.
pub fn add_implied(
    site: &mut Site,
    grants: &mut Grants,
    partitions_by_qos: &PartitionsByQos,
    notes: &mut Notes,
) {
    // If the files say nothing of any QOS, a policy for the implied QOS `normal` would only be noise.
    if site.qos.is_empty() && grants.places.keys().all(|name| name == NORMAL) && !grants.has_lists {
        *grants = Grants::default();
    }
    let named_by_partitions = partitions_by_qos.iter().map(|(name, partitions)| (name, &partitions.place));
    for (name, place) in grants.places.iter().chain(named_by_partitions) {
        if !site.qos.contains_key(name) && name != NORMAL {
            notes.leave_to_do(place, format_args!("no file defines QOS {name}, so it has no limits; give the output of sacctmgr -P show qos too"));
        }
        site.qos.entry(name.clone()).or_insert_with(|| Entity::new(name, place));
    }
}

pub fn carry(
    site: &mut Site,
    tree: &Tree,
    grants: &Grants,
    partitions_by_qos: &PartitionsByQos,
    rules_by_qos: &RulesByQos,
    accounting: &Accounting,
    out: &mut Manifests,
) -> anyhow::Result<()> {
    let defaults = grants.order_of_defaults(&tree.all_namespaces(), &mut out.notes);
    for (name, Entity { place, settings, .. }) in &mut site.qos {
        let position = defaults.iter().position(|default| default == name);
        let qos = Qos {
            name,
            place,
            precedence: position.map(|position| defaults.len() - 1 - position),
            partitions: partitions_by_qos.get(name).map_or(&[], |partitions| &partitions.policies),
        };
        let mut policy = qos.opt_in_policy(grants, tree, out)?;
        if let Some(OptInPolicy { name: policy_name, pods }) = &mut policy
            && let Some(rules) = rules_by_qos.get(name)
        {
            rules.apply(policy_name, pods, out)?;
        }
        qos.write_policies(policy, settings, accounting, out)?;
    }
    Ok(())
}

struct Qos<'a> {
    name: &'a Name,
    place: &'a Place,
    /// `None` unless the QOS is some namespace's default.
    precedence: Option<usize>,
    /// The policies of the partitions that have this QOS.
    partitions: &'a [Name],
}

/// The policy that a pod names to get the QOS.
struct OptInPolicy {
    name: Name,
    pods: Value,
}

impl Qos<'_> {
    /// `None` for a QOS that only partitions have.
    fn opt_in_policy(
        &self,
        grants: &Grants,
        tree: &Tree,
        out: &mut Manifests,
    ) -> anyhow::Result<Option<OptInPolicy>> {
        let Self { name, place, .. } = *self;
        let mut policy_name = out.kubernetes_name(name, place)?;
        let Some(mut pods) = self.select_namespaces(&policy_name, grants, tree, &mut out.notes) else {
            return Ok(None);
        };
        if !out.take_policy_name(&policy_name) {
            policy_name = format!("{policy_name}{QOS_SUFFIX}").into();
            if !out.take_policy_name(&policy_name) {
                return Err(place.error(format_args!("there is a policy named {policy_name} already")));
            }
            out.notes.differs(place, format_args!("a partition has the name of QOS {name}, so pods call it {policy_name}; kubectl gres sbatch takes both"));
        }
        pods["optIn"] = true.into();
        if self.precedence.is_some() {
            pods["default"] = true.into();
        }
        Ok(Some(OptInPolicy { name: policy_name, pods }))
    }

    /// The fields of `pods` that select the namespaces which may name the QOS.
    fn select_namespaces(
        &self,
        policy_name: &str,
        grants: &Grants,
        tree: &Tree,
        notes: &mut Notes,
    ) -> Option<Value> {
        let Self { name, place, .. } = *self;
        if !grants.has_lists {
            if self.precedence.is_some() {
                return Some(tree.select(&tree.all_namespaces()));
            }
            notes.differs(place, "no account has a list of QOS, so every namespace may name this one");
            return Some(json!({}));
        }
        if let Some(namespaces) = grants.namespaces.get(name) {
            return Some(tree.select(namespaces));
        }
        if !self.partitions.is_empty() {
            return None;
        }
        let label = format!("qos.slurm.gres.dev/{policy_name}");
        notes.leave_to_do(
            place,
            format_args!("no account has QOS {name}; to open it to one, label its namespace {label}=true"),
        );
        Some(json!({"namespaceSelector": {"matchLabels": {label: "true"}}}))
    }

    fn write_policies(
        &self,
        opt_in: Option<OptInPolicy>,
        settings: &mut Settings,
        accounting: &Accounting,
        out: &mut Manifests,
    ) -> anyhow::Result<()> {
        let reset = take_flags(settings, &mut out.notes);
        let mut pools = by_pool(tightest(accounting.carry_limits(settings, &mut out.notes)?));
        let mut within = Vec::new();
        if let Some(OptInPolicy { name, mut pods }) = opt_in {
            // The limits of a partition's QOS also bind pods that do not name the QOS, so all go into helper policies.
            if self.partitions.is_empty()
                && let Some((pool, limits)) = pools.pop_first()
            {
                accounting.write_limits(&limits, pool, reset, &mut pods);
            }
            let precedence = self.precedence.filter(|&precedence| precedence > 0);
            out.add_policy(&name, json!({"precedence": precedence, "pods": pods}), self.place)?;
            within.push(name);
        }
        within.extend_from_slice(self.partitions);
        for (pool, limits) in pools {
            let mut pods = json!({"within": within});
            accounting.write_limits(&limits, pool, reset, &mut pods);
            let mut stem = format!("qos-{}", slug(self.name));
            if pool != Scope::All {
                stem += &format!("-per-{}", pool.per().to_lowercase());
            }
            out.add_helper_policy(&stem, json!({"pods": pods}), self.place)?;
        }
        Ok(())
    }
}

/// Groups limits by their kind of pool. The limits for each job need no pool, and join the first group.
fn by_pool(limits: Limits) -> BTreeMap<Scope, Limits> {
    let mut pools = BTreeMap::<Scope, Limits>::new();
    for (limit, amount) in limits {
        pools.entry(limit.scope).or_default().insert(limit, amount);
    }
    if let Some(for_each_job) = pools.remove(&Scope::Job) {
        let first = pools.keys().next().copied().unwrap_or(Scope::All);
        pools.entry(first).or_default().extend(for_each_job);
    }
    pools
}

/// Takes out a QOS's flags. Only `NoDecay` changes a policy: in Slurm it exempts the QOS from resets as well as from
/// decay.
fn take_flags(settings: &mut Settings, notes: &mut Notes) -> Reset {
    let Some(given) = settings.take("Flags") else { return Reset::WithSite };
    let flags = edit_list(&BTreeSet::new(), &given);
    for flag in &flags {
        let reason = match flag.as_str() {
            "nodecay" | "denyonlimit" => continue,
            "overpartqos" | "partitiontimelimit" | "partitionmaxnodes" | "partitionminnodes" => {
                "every limit applies, and none overrides another"
            }
            "relative" => "its amounts are taken as they stand, and not as percentages, so correct them",
            _ => "it has no counterpart",
        };
        notes.dropped(&Setting { key: format!("the flag {flag}").into(), ..given.clone() }, reason);
    }
    if flags.contains("nodecay") { Reset::Never } else { Reset::WithSite }
}
