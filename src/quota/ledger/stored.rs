//! A shard as the text in its ConfigMap. A shard that is damaged or has a newer format is refused, since a guess
//! could lose usage.

use std::ops::Range;

use serde::Deserialize;

use super::draws::Draws;
use super::keys::shard_of;
use super::period::Period;
use super::run::Group;
use super::shard::{Shard, VERSION};
use crate::parse::time::Time;
use crate::quota::accounts::{AccountRow, ByAccount};
use crate::quota::decay::Decayed;
use crate::quota::rate::Sums;

/// A shard with a time outside this range counts as damaged.
pub const PLAUSIBLE_TIMES: Range<Time> = 0..1 << 40;
const PLAUSIBLE_AMOUNTS: Range<i128> = 0..1 << 110;

/// The one field that every format has.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

fn damage_message(error: serde_json::Error) -> String {
    let cause: String = error.to_string().chars().take(200).collect();
    format!("is damaged: {cause}")
}

impl Shard {
    /// Parses a stored shard, which must be the shard with this index of this policy.
    pub fn read(text: &str, policy: &str, index: usize) -> Result<Self, String> {
        let Versioned { version } = serde_json::from_str(text).map_err(damage_message)?;
        if !(1..=VERSION.into()).contains(&version) {
            return Err(format!(
                "has format version {version}, and this operator reads versions 1 and {VERSION}"
            ));
        }
        let mut shard: Self = serde_json::from_str(text).map_err(damage_message)?;
        if shard.policy != policy || shard.shard != index || !shard.is_plausible() {
            return Err("is damaged: it belongs elsewhere, or has an impossible time or amount".into());
        }
        shard.migrate_from_version_1();
        for groups in shard.running.values_mut() {
            groups.sort_by(|a, b| a.user.cmp(&b.user));
        }
        Ok(shard)
    }

    pub fn write(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    fn is_plausible(&self) -> bool {
        self.has_plausible_times()
            && self.has_plausible_amounts()
            && self.decayed.as_ref().is_none_or(Decayed::is_plausible)
            && self.has_only_own_namespaces()
    }

    fn has_plausible_times(&self) -> bool {
        let of_periods = self.all_periods().flat_map(|period| [Some(period.start), period.end]).flatten();
        let runs = self.all_groups().flat_map(|group| group.pods.values());
        let of_runs = runs.flat_map(|run| [run.funded_until, run.gone_by]).flatten();
        let mut times = of_periods.chain([self.as_of]).chain(of_runs).chain(self.ended.values().copied());
        times.all(|time| PLAUSIBLE_TIMES.contains(&time))
    }

    fn has_plausible_amounts(&self) -> bool {
        let by_namespace = self.all_periods().flat_map(|period| period.used.values());
        let by_account = self.all_accounts().map(|row| row.used);
        let used = by_namespace.chain(by_account).flat_map(|sums| sums.0.values().copied());
        let rates = self.all_groups().flat_map(|group| group.rate.values()).map(|&amount| i128::from(amount));
        let drawn = self.draws.iter().flat_map(Draws::amounts);
        used.chain(rates).chain(drawn).all(|amount| PLAUSIBLE_AMOUNTS.contains(&amount))
    }

    fn has_only_own_namespaces(&self) -> bool {
        let of_periods = self.all_periods().flat_map(|period| period.used.keys());
        let of_accounts = self.all_accounts().map(|row| row.namespace);
        let mut namespaces = of_periods.chain(self.running.keys()).chain(of_accounts);
        namespaces.all(|namespace| shard_of(namespace) == self.shard)
    }

    fn all_periods(&self) -> impl Iterator<Item = &Period> {
        self.closed.iter().chain([&self.period]).chain(&self.undated)
    }

    /// The usage of each account, in each period and on each day.
    fn all_accounts(&self) -> impl Iterator<Item = AccountRow<'_, Sums>> {
        let of_periods = self.all_periods().map(|period| &period.by_user);
        of_periods.chain(self.days.values()).flat_map(ByAccount::iter)
    }

    fn all_groups(&self) -> impl Iterator<Item = &Group> {
        self.running.values().flatten()
    }
}
