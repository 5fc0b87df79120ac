//! Reads limits from Slurm's settings and writes them into policies. Both depend on settings of the whole site: its
//! GRES, its billing weights, and when usage is reset.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::limits::{Field, KeyedLimit, KeyedLimits, Limit, Limits, Scope, parse_time_limit, scalar};
use super::notes::Notes;
use super::setting::{Setting, Settings, lower};
use super::site::{Entity, Site};
use crate::parse::time::{DAY, MINUTE, NEVER, Seconds};
use crate::parse::tres::{self, BILLING, PODS, Tres};
use crate::parse::{Name, Parsed, duration, keyword, quantity, quoted};

/// Each value of `PriorityUsageResetPeriod`, and our `resetPeriod` for it.
const RESET_PERIODS: [(&str, Option<&str>); 7] = [
    ("Daily", Some("Daily")),
    ("Weekly", Some("Weekly")),
    ("Monthly", Some("Monthly")),
    ("Quarterly", Some("Quarterly")),
    ("Yearly", Some("Yearly")),
    ("None", None),
    ("Now", None),
];
const DEFAULT_HALF_LIFE: Seconds = 7 * DAY;

/// The value of a policy's `billingWeights`.
type Weights = BTreeMap<String, Value>;

/// Whether a budget is reset when the site's usage is.
#[derive(Clone, Copy)]
pub enum Reset {
    WithSite,
    Never,
}

/// A setting that is a limit, and what it comes to.
pub struct GivenLimit {
    pub limit: Limit,
    pub amount: i64,
    pub setting: Setting,
}

/// What holds for all limits of the site.
pub struct Accounting {
    /// The GRES that the manifests define.
    gres: BTreeSet<Name>,
    reset_period: Option<&'static str>,
    /// `None` if usage never decays.
    pub half_life: Option<Seconds>,
    /// Slurm has weights for each partition. A policy that spans partitions gets these.
    pub weights: Weights,
    partitions_differ_in_weights: bool,
    is_enforced: bool,
}

impl Accounting {
    pub fn of(site: &mut Site, gres: BTreeSet<Name>, notes: &mut Notes) -> anyhow::Result<Self> {
        let reset_period = match site.global.take("PriorityUsageResetPeriod") {
            Some(given) => given.parse(|text| keyword(text, &RESET_PERIODS))?,
            None => None,
        };
        let half_life = match site.global.take("PriorityDecayHalfLife") {
            Some(given) => given.parse(duration::parse)?,
            None => DEFAULT_HALF_LIFE,
        };
        let is_enforced = match site.global.take("AccountingStorageEnforce") {
            Some(given) => ["limits", "safe", "all", "2"].iter().any(|word| given.has_item(word)),
            None => !site.has_slurm_conf,
        };
        let decays = half_life > 0 && half_life != NEVER;
        let mut accounting = Self {
            gres,
            reset_period,
            half_life: decays.then_some(half_life),
            weights: Weights::new(),
            partitions_differ_in_weights: false,
            is_enforced,
        };
        accounting.choose_weights(&site.partitions, notes)?;
        Ok(accounting)
    }

    /// Takes the weights of a default partition that has any, or else of the first partition that has any.
    fn choose_weights(&mut self, partitions: &[Entity], notes: &mut Notes) -> anyhow::Result<()> {
        let mut all_weights = Vec::new();
        for partition in partitions {
            all_weights.push(match partition.settings.get("TRESBillingWeights") {
                Some(given) => self.parse_weights(given, notes)?,
                None => Weights::new(),
            });
        }
        self.partitions_differ_in_weights = all_weights.windows(2).any(|pair| pair[0] != pair[1]);
        let is_default = |partition: &Entity| partition.settings.get("Default").is_some_and(Setting::is_yes);
        let candidates = partitions.iter().zip(all_weights).filter(|(_, weights)| !weights.is_empty());
        // The default partition's weights hold, or else those of the first partition that has any.
        if let Some((_, weights)) = candidates.min_by_key(|(partition, _)| !is_default(partition)) {
            self.weights = weights;
        }
        Ok(())
    }

    /// Our name for one of Slurm's TRES, or why it has none.
    fn tres(&self, name: &str) -> Parsed<Tres> {
        let tres = Tres::parse(name)?;
        let class = name.split_once('/').map(|(class, _)| class);
        match (&*tres.name, class) {
            ("gpu", _) | ("cpu" | "memory" | BILLING, None) => Ok(tres),
            ("node", None) => Err("nodes are not counted; limit GPUs, CPUs or pods instead".into()),
            (gres, Some("gres")) if self.gres.contains(gres) => Ok(tres),
            (_, Some("gres")) => {
                Err("no policy defines this GRES; give slurm.conf too, if that has it".into())
            }
            _ => Err("only CPUs, memory, GRES and billing are counted".into()),
        }
    }

    /// Parses a partition's `TRESBillingWeights`, such as `CPU=1,Mem=0.25G`.
    pub fn parse_weights(&self, given: &Setting, notes: &mut Notes) -> anyhow::Result<Weights> {
        let mut weights = Weights::new();
        for item in given.items() {
            let (name, value) = item.split_once('=').unwrap_or((item, ""));
            let entry = Setting {
                tres: lower(name),
                value: value.trim().to_ascii_uppercase().into(),
                ..given.clone()
            };
            let weight = entry.parse(|text| {
                Weight::parse(text).ok_or_else(|| format!("{} is not TRES=weight", quoted(item)))
            })?;
            match self.tres(&entry.tres) {
                Ok(tres) => {
                    weights.insert(tres.to_string(), weight.in_our_units(&tres));
                }
                Err(reason) => notes.dropped(&entry, reason),
            }
        }
        Ok(weights)
    }

    /// Takes out the settings that are limits, and notes how each differs from Slurm's.
    pub fn carry_limits(&self, settings: &mut Settings, notes: &mut Notes) -> anyhow::Result<KeyedLimits> {
        let mut limits = KeyedLimits::new();
        for GivenLimit { limit, amount, setting } in self.take_limits(settings, notes)? {
            self.note_differences(&limit, &setting, notes);
            limits.insert(KeyedLimit { limit, key: setting.key }, amount);
        }
        Ok(limits)
    }

    /// Takes out the settings that are limits, and returns those that a policy can have.
    pub fn take_limits(&self, settings: &mut Settings, notes: &mut Notes) -> anyhow::Result<Vec<GivenLimit>> {
        let mut taken = Vec::new();
        for setting in settings.take_where(|setting| Limit::scope_and_field(&setting.key).is_some()) {
            if !setting.is_unlimited()
                && let Some((scope, field)) = Limit::scope_and_field(&setting.key)
                && let Some((tres, amount)) = self.tres_and_amount(&setting, field, notes)?
            {
                // With a MaxWall of 0, no job can run.
                let closes = field == Field::MaxWall && amount == 0;
                let limit = if closes { Limit::running_pods() } else { Limit { scope, field, tres } };
                taken.push(GivenLimit { limit, amount, setting });
            }
        }
        Ok(taken)
    }

    /// `None`, with a note, if the field cannot have the setting's TRES.
    fn tres_and_amount(
        &self,
        setting: &Setting,
        field: Field,
        notes: &mut Notes,
    ) -> anyhow::Result<Option<(Name, i64)>> {
        if setting.key == "MaxWall" {
            return Ok(Some((Name::default(), setting.parse(parse_time_limit)?)));
        }
        if setting.key == "GrpWall" {
            return Ok(Some((PODS.into(), setting.parse(parse_time_limit)? / MINUTE)));
        }
        // The other keys that have no TRES count jobs.
        if setting.tres.is_empty() {
            return Ok(Some((PODS.into(), setting.parse(|text| quantity::slurm(text, "", 0))?)));
        }
        let tres = match self.tres(&setting.tres) {
            Ok(tres) => tres,
            Err(reason) => {
                notes.dropped(setting, reason);
                return Ok(None);
            }
        };
        if field == Field::Minimum && tres.name == BILLING {
            notes.dropped(setting, "a minimum cannot be of billing");
            return Ok(None);
        }
        let default_unit = if tres.name == "memory" { "M" } else { "" };
        let amount = setting.parse(|text| quantity::slurm(text, default_unit, tres::decimals(&tres.name)))?;
        Ok(Some((tres.to_string().into(), amount)))
    }

    /// Says how a limit that is carried over differs from Slurm's.
    pub fn note_differences(&self, limit: &Limit, setting: &Setting, notes: &mut Notes) {
        let mut differs = |text: &str| notes.differs(&setting.place, text);
        if !self.is_enforced {
            differs(
                "Slurm did not enforce this limit, as AccountingStorageEnforce lacks limits; here it holds",
            );
        }
        if limit.tres == PODS {
            differs("pods are counted in place of jobs, so a job on several nodes counts for each");
        }
        if setting.key.ends_with("PerJob") {
            differs("a limit or a minimum for a job holds for each of its pods");
        }
        if limit.field == Field::GrpTresMins {
            differs("a budget starts with no usage, and when it is spent, running pods may finish");
            if self.half_life.is_some() {
                differs(match self.reset_period {
                    Some(_) => "the usage of a budget does not decay between resets",
                    None => {
                        "the usage of a budget does not decay, so it lasts only once; set limits.resetPeriod"
                    }
                });
            }
            if self.reset_period.is_some() {
                differs("budgets are reset at midnight UTC; set limits.timeZone");
            }
        }
        if limit.tres == BILLING && self.partitions_differ_in_weights {
            differs(
                "a policy has one set of billing weights, so those of the default partition, or else the first, hold for all",
            );
        }
    }

    /// Adds limits to a policy's `pods`. A policy has one kind of pool, so `pool` holds for all of the limits, whatever
    /// their own scopes.
    pub fn write_limits(&self, limits: &Limits, pool: Scope, reset: Reset, pods: &mut Value) {
        for (Limit { field, tres, .. }, &amount) in limits {
            let tres = tres.as_str();
            let shown = scalar(&tres::show(tres, amount));
            match field {
                Field::GrpTres => pods["limits"]["grpTres"][tres] = shown,
                Field::MaxTresPerPod => pods["limits"]["maxTresPerPod"][tres] = shown,
                Field::MaxWall => pods["limits"]["maxWall"] = duration::show(amount).into(),
                Field::Minimum => {
                    pods["minimum"][tres] = shown;
                    pods["whenBelowMinimum"] = "Deny".into();
                }
                Field::GrpTresMins => {
                    pods["limits"]["grpTresMins"][tres] = shown;
                    pods["limits"]["whenSpent"] = "LetFinish".into();
                    pods["limits"]["resetPeriod"] = match reset {
                        Reset::WithSite => json!(self.reset_period),
                        Reset::Never => Value::Null,
                    };
                }
            }
            if matches!(field, Field::GrpTres | Field::GrpTresMins)
                && matches!(pool, Scope::User | Scope::Account)
            {
                pods["limits"]["per"] = pool.per().into();
            }
            if tres == BILLING && pods.get("billingWeights").is_none() {
                pods["billingWeights"] = json!(self.weights);
            }
        }
    }
}

/// A billing weight as Slurm writes it. `0.25G` is 0.25 for each GiB.
struct Weight {
    number: f64,
    /// The unit as a power of 1024, if there is a unit.
    unit: Option<i32>,
}

impl Weight {
    const MIB: i32 = 2;
    const GIB: i32 = 3;

    fn parse(text: &str) -> Option<Self> {
        let digits = text.trim_end_matches(['K', 'M', 'G', 'T', 'P']);
        let number = digits.parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0)?;
        let unit = match &text[digits.len()..] {
            "" => None,
            "K" => Some(1),
            "M" => Some(Self::MIB),
            "G" => Some(Self::GIB),
            "T" => Some(4),
            "P" => Some(5),
            _ => return None,
        };
        Some(Self { number, unit })
    }

    /// Slurm's weight for memory is for each MiB unless it has a unit. Ours is for each GiB.
    fn in_our_units(&self, tres: &Tres) -> Value {
        let power = if tres.name == "memory" {
            Self::GIB - self.unit.unwrap_or(Self::MIB)
        } else {
            -self.unit.unwrap_or(0)
        };
        let text = format!("{:.6}", self.number * 1024f64.powi(power));
        scalar(text.trim_end_matches('0').trim_end_matches('.'))
    }
}
