//! Applies sacctmgr's settings to a QOS, an account or a user, whichever format they came in.

use std::collections::BTreeMap;

use crate::parse::{Name, listed, quoted};
use crate::plugin::import::setting::{Place, Setting, Settings, lower, starts_with_ignoring_case};
use crate::plugin::import::site::Entity;

/// Each key, and then its other names. Slurm's older keys stand for one TRES of a list, which comes after a colon:
/// `GrpCPUs=8` means `GrpTRES=cpu=8`.
const KEYS: &[&str] = &[
    "Account Accounts Acct",
    "AdminLevel",
    "Cluster Clusters",
    "Comment",
    "Coordinator",
    "DefaultAccount DefAcct",
    "DefaultQOS DefQOS",
    "DefaultWCKey",
    "Description Descr",
    "Fairshare Share Shares",
    "Flags",
    "GraceTime",
    "GrpJobs",
    "GrpJobsAccrue",
    "GrpSubmitJobs GrpSubmit",
    "GrpTRES",
    "GrpTRESMins",
    "GrpTRESRunMins",
    "GrpWall",
    "ID",
    "LimitFactor",
    "MaxJobs",
    "MaxJobsAccrue",
    "MaxJobsAccruePerAccount MaxJobsAccruePA",
    "MaxJobsAccruePerUser MaxJobsAccruePU",
    "MaxJobsPerAccount MaxJobsPA MaxJobsPerAcct",
    "MaxJobsPerUser MaxJobsPU",
    "MaxSubmitJobs MaxSubmit",
    "MaxSubmitJobsPerAccount MaxSubmitPA MaxSubmitJobsPA MaxSubmitJobsPerAcct",
    "MaxSubmitJobsPerUser MaxSubmitPU MaxSubmitJobsPU",
    "MaxTRESMinsPerJob MaxTRESMins MaxTRESMinsPJ",
    "MaxTRESPerAccount MaxTRESPA MaxTRESPerAcct",
    "MaxTRESPerJob MaxTRES MaxTRESPJ",
    "MaxTRESPerNode MaxTRESPN",
    "MaxTRESPerUser MaxTRESPU",
    "MaxTRESRunMins",
    "MaxTRESRunMinsPerAccount MaxTRESRunMinsPA",
    "MaxTRESRunMinsPerUser MaxTRESRunMinsPU",
    "MaxWall MaxWallDurationPerJob",
    "MinPrioThreshold MinPrioThres MinPrioThresh",
    "MinTRESPerJob MinTRES",
    "Name Names",
    "Organization Org",
    "Parent",
    "Partition Partitions",
    "Preempt",
    "PreemptExemptTime",
    "PreemptMode",
    "Priority",
    "QOS QosLevel",
    "RawUsage",
    "UsageFactor",
    "UsageThreshold UsageThres",
    "User Users",
    "WCKeys",
    "GrpTRES:cpu GrpCPUs",
    "GrpTRES:mem GrpMem GrpMemory",
    "GrpTRES:node GrpNodes",
    "GrpTRESMins:cpu GrpCPUMins",
    "GrpTRESRunMins:cpu GrpCPURunMins",
    "MaxTRESMinsPerJob:cpu MaxCPUMins MaxCPUMinsPerJob",
    "MaxTRESPerJob:cpu MaxCPUs MaxCPUsPerJob",
    "MaxTRESPerJob:node MaxNodes MaxNodesPerJob",
    "MaxTRESPerUser:cpu MaxCPUsPU MaxCPUsPerUser",
    "MaxTRESPerUser:node MaxNodesPU MaxNodesPerUser",
    "MinTRESPerJob:cpu MinCPUs MinCPUsPerJob",
];

/// The key that this word names or abbreviates. An unknown word is given back, so that it gets a note later.
pub fn key_of<'a>(word: &'a str, place: &Place) -> anyhow::Result<&'a str> {
    if let [key] = keys_with_name(|name| name.eq_ignore_ascii_case(word))[..] {
        return Ok(key);
    }
    let keys = keys_with_name(|name| starts_with_ignoring_case(name, word));
    match keys[..] {
        [] if word.len() <= 64 => Ok(word),
        [key] => Ok(key),
        _ => Err(place.error(format_args!("{} could be {}", quoted(word), listed(&keys)))),
    }
}

fn keys_with_name(matches: impl Fn(&str) -> bool) -> Vec<&'static str> {
    let rows = KEYS.iter().filter(|row| row.split(' ').any(|name| !name.contains(':') && matches(name)));
    rows.filter_map(|row| row.split(' ').next()).collect()
}

/// One `Key=value`, `Key+=value` or `Key-=value`.
pub struct Change {
    pub setting: Setting,
    sign: Option<char>,
}

impl Change {
    pub fn parse(word: &str, place: &Place) -> anyhow::Result<Self> {
        let (key, value) = word
            .split_once('=')
            .ok_or_else(|| place.error(format_args!("{} is not Key=value", quoted(word))))?;
        let sign = key.chars().last().filter(|last| ['+', '-'].contains(last));
        let key = key_of(key.trim_end_matches(['+', '-']).trim(), place)?;
        Ok(Self { sign, ..Self::new(key, value, place) })
    }

    /// `key` must be spelt as [`key_of`] returns it.
    pub fn new(key: &str, value: &str, place: &Place) -> Self {
        Self { setting: Setting::new(key, value.trim().trim_matches(['\'', '"']), place), sign: None }
    }

    fn apply(&self, settings: &mut Settings) -> anyhow::Result<()> {
        let setting = &self.setting;
        let (key, tres) = setting.key.split_once(':').unwrap_or((&setting.key, ""));
        if let Some(sign) = self.sign {
            return self.append_to_list(key, sign, settings);
        }
        let is_tres_list = key.contains("TRES") && !setting.key.contains(':');
        if !is_tres_list {
            self.set_or_clear(key, tres, &setting.value, settings);
        } else if setting.is("-1") {
            settings.take_where(|earlier| earlier.key == key);
        } else {
            for item in setting.items() {
                let Some((tres, amount)) = item.split_once('=').filter(|(tres, _)| tres.len() <= 400) else {
                    return Err(setting
                        .place
                        .error(format_args!("{key}: {} is not TRES=amount", quoted(item))));
                };
                self.set_or_clear(key, &lower(tres), amount, settings);
            }
        }
        Ok(())
    }

    /// sacctmgr clears a setting with the value -1.
    fn set_or_clear(&self, key: &str, tres: &str, value: &str, settings: &mut Settings) {
        match value.trim() {
            "-1" | "" => settings.clear(key, tres),
            value => {
                settings.set(Setting { tres: tres.into(), ..Setting::new(key, value, &self.setting.place) })
            }
        }
    }

    /// Appends the items with their sign, so that `QOS=normal` and then `QOS+=high` give `normal,+high`.
    fn append_to_list(&self, key: &str, sign: char, settings: &mut Settings) -> anyhow::Result<()> {
        let place = &self.setting.place;
        if !["QOS", "Flags", "Preempt"].contains(&key) {
            return Err(place.error(format_args!(
                "{key}: {sign}= works only on QOS, Flags and Preempt; give the amount with ="
            )));
        }
        let mut items = Vec::new();
        if let Some(earlier) = settings.get(key) {
            items.push(earlier.value.to_string());
        }
        items.extend(self.setting.items().map(|item| format!("{sign}{item}")));
        settings.set(Setting::new(key, &items.join(","), place));
        Ok(())
    }
}

pub fn apply_all(changes: &[Change], settings: &mut Settings) -> anyhow::Result<()> {
    for change in changes {
        change.apply(settings)?;
    }
    Ok(())
}

/// The settings of the QOS or the account of this name, which is added if no earlier line has it.
pub fn settings_of<'a>(all: &'a mut BTreeMap<Name, Entity>, name: &str, place: &Place) -> &'a mut Settings {
    &mut all.entry(lower(name)).or_insert_with(|| Entity::new(&lower(name), place)).settings
}
