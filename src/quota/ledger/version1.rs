//! Opens what an older release stored in the ledger's format version 1.
//!
//! Version 1 has each period's usage by namespace, and knows neither days nor users. We call such usage *undated*.
//! For example, if a policy resets monthly and the operator is upgraded on 10 March, the usage from 1 to 10 March is
//! undated. It still counts against March's budget, but it is in no day of the history and belongs to no user.

use std::collections::BTreeMap;

use super::archive::Archive;
use super::period::Period;
use super::shard::{Shard, VERSION};
use crate::parse::Name;
use crate::parse::time::Time;
use crate::quota::accounts::ByAccount;

impl Shard {
    /// Notes all the usage in a shard of version 1 as undated. That depends on nothing but the shard, so it does no
    /// harm to do it again if we crash before the result is stored.
    pub(super) fn migrate_from_version_1(&mut self) {
        if self.version != 1 {
            return;
        }
        self.version = VERSION;
        let present_so_far = Period { end: Some(self.as_of), ..self.period.clone() };
        let periods = self.closed.iter().cloned().chain([present_so_far]);
        self.undated = periods.filter(|period| !period.used.is_empty()).collect();
    }

    /// The undated part of one of this shard's periods.
    pub(in crate::quota) fn undated_in(&self, period: &Period) -> impl Iterator<Item = &Period> {
        self.undated.iter().filter(|undated| undated.start == period.start)
    }
}

impl Archive {
    pub(crate) fn has_undated_usage(&self) -> bool {
        self.version == 1 || !self.undated.is_empty()
    }
}

/// A stretch of time for which a policy has undated usage.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct UndatedSpan<'a> {
    pub policy: &'a Name,
    /// 0 if the policy's usage is never reset.
    pub start: Time,
    pub end: Time,
}

/// All undated usage, as that of each namespace's unknown user.
pub(crate) fn undated_usage<'a>(
    shards: &'a [Shard],
    archives: &'a [Archive],
) -> BTreeMap<UndatedSpan<'a>, ByAccount> {
    let mut by_span = BTreeMap::<UndatedSpan, ByAccount>::new();
    // A period may be both in an archive and in a shard, so its usage is assigned and not added.
    let mut assign = |policy: &'a Name, period: &Period| {
        let span = UndatedSpan { policy, start: period.start, end: period.end.unwrap_or(period.start) };
        let by_account = by_span.entry(span).or_default();
        for (namespace, used) in &period.used {
            by_account.0.insert(namespace.clone(), BTreeMap::from([(Name::default(), used.clone())]));
        }
    };
    for archive in archives.iter().filter(|archive| archive.version == 1) {
        assign(&archive.policy, &archive.period);
    }
    for shard in shards {
        for period in &shard.undated {
            assign(&shard.policy, period);
        }
    }
    for archive in archives {
        for period in &archive.undated {
            assign(&archive.policy, period);
        }
    }
    by_span
}
