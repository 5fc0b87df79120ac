//! Makes the scavengers' policies preemptible, and carries over `PreemptExemptTime` and `GraceTime`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::classes::{Class, Classes};
use super::scene::{Scene, allows_qos};
use crate::model::pod::DEFAULT_GRACE;
use crate::parse::time::{MINUTE, NEVER, Seconds};
use crate::parse::{Name, Parsed, duration};
use crate::plugin::import::manifests::Manifests;
use crate::plugin::import::notes::Notes;
use crate::plugin::import::partitions::{Partition, by_qos};
use crate::plugin::import::setting::{Place, Settings};
use crate::plugin::import::site::Site;

/// The default of the chart value `maxGracePeriod`.
const MAX_GRACE: Seconds = 10 * MINUTE;

/// The `PreemptExemptTime` of a QOS, as a helper policy that overrides the scavenger's own.
pub struct Override {
    seconds: Seconds,
    precedence: usize,
    place: Place,
}

impl Override {
    fn write(&self, stem: &str, within: &[Name], out: &mut Manifests) -> anyhow::Result<()> {
        let pods = json!({"within": within, "minRuntime": duration::show(self.seconds)});
        let spec = json!({"precedence": self.precedence, "pods": pods});
        out.add_helper_policy(&format!("exempt-{stem}"), spec, &self.place)
    }
}

/// How long a scavenger's pod runs before it can be evicted, and how long it then has to stop.
pub struct Terms {
    exempt: Seconds,
    grace: Seconds,
}

impl Terms {
    pub fn write(&self, pods: &mut Value) {
        pods["preemptible"] = true.into();
        if self.exempt > 0 {
            pods["minRuntime"] = duration::show(self.exempt).into();
        }
        if self.grace != DEFAULT_GRACE {
            pods["defaults"]["gracePeriod"] = duration::show(self.grace).into();
        }
    }
}

/// What preemption asks of the policy that pods name to get a QOS.
pub enum QosRules {
    Scavenger(Terms),
    /// Its jobs may run in a scavenger's partition, with an exempt time of their own.
    Exempt(Override),
}

impl QosRules {
    pub fn apply(&self, policy: &Name, pods: &mut Value, out: &mut Manifests) -> anyhow::Result<()> {
        match self {
            Self::Scavenger(terms) => terms.write(pods),
            Self::Exempt(exempt) => exempt.write(policy, std::slice::from_ref(policy), out)?,
        }
        Ok(())
    }
}

pub type RulesByQos = BTreeMap<Name, QosRules>;

pub struct Scavengers {
    pub rules_by_qos: RulesByQos,
    /// The longest that a scavenger's pod can take to leave: its minimum runtime and its grace period.
    pub reclaim_time: Seconds,
}

impl Scavengers {
    pub fn carry(
        site: &Site,
        partitions: &mut [Partition],
        classes: &Classes,
        scene: &Scene,
        out: &mut Manifests,
    ) -> anyhow::Result<Self> {
        let mut scavengers = Self { rules_by_qos: RulesByQos::new(), reclaim_time: 0 };
        if !classes.all.iter().any(|class| class.is_scavenger) {
            return Ok(scavengers);
        }
        let of_cluster = exempt_time(&site.global)?.unwrap_or(0);
        scavengers.carry_overrides(site, partitions, classes, out)?;
        for (index, class) in classes.all.iter().enumerate().filter(|(_, class)| class.is_scavenger) {
            let mut exempt = of_cluster;
            let longest = if classes.are_partitions() {
                longest_in_partition(&partitions[index], exempt, site, partitions, scene)?
            } else {
                exempt = exempt_time(&site.qos[&class.name].settings)?.unwrap_or(of_cluster);
                longest_with_qos(class, exempt, site, partitions, scene)?
            };
            let grace = grace_period(class, &mut out.notes)?;
            scavengers.reclaim_time = scavengers.reclaim_time.max(longest + grace);
            let terms = Terms { exempt, grace };
            if classes.are_partitions() {
                terms.write(&mut partitions[index].spec["pods"]);
            } else {
                scavengers.rules_by_qos.insert(class.name.clone(), QosRules::Scavenger(terms));
            }
        }
        Ok(scavengers)
    }

    /// Of the scavengers' QOS that `counts` accepts, the terms of the one whose pods take the longest to leave.
    pub fn longest_terms(&self, counts: impl Fn(&Name) -> bool) -> Option<&Terms> {
        let mut all = Vec::new();
        for (name, rules) in &self.rules_by_qos {
            if let QosRules::Scavenger(terms) = rules
                && counts(name)
            {
                all.push(terms);
            }
        }
        all.into_iter().max_by_key(|terms| terms.exempt + terms.grace)
    }

    /// In Slurm the exempt time of a partition's QOS overrides that of the job's QOS, which overrides the cluster's.
    fn carry_overrides(
        &mut self,
        site: &Site,
        partitions: &[Partition],
        classes: &Classes,
        out: &mut Manifests,
    ) -> anyhow::Result<()> {
        let partitions_by_qos = by_qos(partitions);
        // The precedence of a QOS's own policy is less than the number of QOS.
        let precedence = site.qos.len();
        for (name, qos) in &site.qos {
            let Some(seconds) = exempt_time(&qos.settings)? else { continue };
            if let Some(partitions) = partitions_by_qos.get(name) {
                let exempt = Override { seconds, precedence: precedence + 1, place: qos.place.clone() };
                exempt.write(&format!("in-{}", partitions.policies[0]), &partitions.policies, out)?;
            }
            if classes.are_partitions() {
                let exempt = Override { seconds, precedence, place: qos.place.clone() };
                self.rules_by_qos.insert(name.clone(), QosRules::Exempt(exempt));
            }
        }
        Ok(())
    }
}

/// The longest exempt time that a job can have in a scavenger's partition. `own` holds where no QOS overrides it.
fn longest_in_partition(
    partition: &Partition,
    own: Seconds,
    site: &Site,
    partitions: &[Partition],
    scene: &Scene,
) -> anyhow::Result<Seconds> {
    if let Some(seconds) = exempt_time_in(partition, site)? {
        return Ok(seconds);
    }
    let partitions_by_qos = by_qos(partitions);
    let mut longest = own;
    for (name, qos) in &site.qos {
        // If no account has a list of QOS, a partition's QOS is taken to be for that partition alone.
        let is_for_jobs = scene.has_qos_lists() || !partitions_by_qos.contains_key(name);
        if let Some(seconds) = exempt_time(&qos.settings)?
            && is_for_jobs
            && takes_jobs_of(partition, name, site, scene)
        {
            longest = longest.max(seconds);
        }
    }
    Ok(longest)
}

/// The longest exempt time that a job of a scavenger's QOS can have. `own` holds where no partition overrides it.
fn longest_with_qos(
    class: &Class,
    own: Seconds,
    site: &Site,
    partitions: &[Partition],
    scene: &Scene,
) -> anyhow::Result<Seconds> {
    let mut longest = own;
    for partition in partitions {
        if let Some(seconds) = exempt_time_in(partition, site)?
            && takes_jobs_of(partition, &class.name, site, scene)
        {
            longest = longest.max(seconds);
        }
    }
    Ok(longest)
}

/// Whether some account may use the QOS in the partition.
fn takes_jobs_of(partition: &Partition, qos: &Name, site: &Site, scene: &Scene) -> bool {
    let settings = &site.partitions[partition.index].settings;
    allows_qos(settings, qos)
        && !scene.access_to_partition(partition, settings, |other| other == qos).is_nobody()
}

/// The exempt time of the partition's QOS.
fn exempt_time_in(partition: &Partition, site: &Site) -> anyhow::Result<Option<Seconds>> {
    let qos = partition.qos.as_ref().and_then(|given| site.qos.get(&given.value));
    qos.map_or(Ok(None), |qos| exempt_time(&qos.settings))
}

/// `None` if it is not set, or is -1.
fn exempt_time(settings: &Settings) -> anyhow::Result<Option<Seconds>> {
    let Some(given) =
        settings.get("PreemptExemptTime").filter(|given| !given.is("NONE") && !given.value.is_empty())
    else {
        return Ok(None);
    };
    let seconds = given.parse(duration::parse)?;
    Ok((seconds != NEVER).then_some(seconds))
}

/// It is never less than Kubernetes' default, since Slurm's `KillWait` gives each job as much.
fn grace_period(class: &Class, notes: &mut Notes) -> anyhow::Result<Seconds> {
    let Some(given) = class.grace_time.as_ref().filter(|given| !given.value.is_empty()) else {
        return Ok(DEFAULT_GRACE);
    };
    let seconds = given.parse(parse_grace_time)?;
    if seconds > MAX_GRACE {
        let wanted = duration::show(seconds);
        let most = duration::show(MAX_GRACE);
        notes.leave_to_do(&given.place, format_args!("GraceTime is {wanted}, but by default an eviction honours only {most}; set the chart value maxGracePeriod to {wanted}"));
    }
    Ok(seconds.max(DEFAULT_GRACE))
}

/// A plain number is of seconds. sacctmgr prints `hh:mm:ss`.
fn parse_grace_time(text: &str) -> Parsed<Seconds> {
    let is_number = text.bytes().all(|byte| byte.is_ascii_digit());
    let seconds = if is_number { duration::parse(&format!("{text}s"))? } else { duration::parse(text)? };
    if seconds == NEVER { Err("must have an end, such as 120 (seconds)".into()) } else { Ok(seconds) }
}
