//! A policy's `limits.extra`: the top-ups that add to its budgets, for some pods or all, until they expire.

use std::collections::BTreeMap;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::api::policy as api;
use crate::model::pod::account::Account;
use crate::model::tres_list::{parse_map, tres_seconds};
use crate::parse::time::{self, NEVER, Time};
use crate::parse::tres::Tres;
use crate::parse::{At, Invalid, namespace_name};

/// What tells one top-up from another, and stays when its amount is edited.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TopUpId {
    /// Who may use the top-up. An empty namespace or user stands for any.
    #[serde(flatten)]
    pub owner: Account,
    pub tres: Tres,
    pub expires: Option<Date>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopUp {
    pub id: TopUpId,
    /// In TRES-seconds.
    pub amount: i128,
    pub until: Time,
}

/// By owner, the soonest to expire first. Entries with the same ID are added up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopUps(BTreeMap<Account, Vec<TopUp>>);

impl TopUps {
    pub fn parse(spec: &[api::Extra], budgets: &[(Tres, i128)], zone: &TimeZone) -> Result<Self, Invalid> {
        let mut top_ups = Self::default();
        for (index, extra) in spec.iter().enumerate() {
            for top_up in parse_entry(extra, index, budgets, zone)? {
                top_ups.add(top_up);
            }
        }
        for owned in top_ups.0.values_mut() {
            owned.sort_by_key(|top_up| top_up.until);
        }
        Ok(top_ups)
    }

    fn add(&mut self, new: TopUp) {
        let owned = self.0.entry(new.id.owner.clone()).or_default();
        match owned.iter_mut().find(|top_up| top_up.id == new.id) {
            Some(top_up) => top_up.amount += new.amount,
            None => owned.push(new),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ids(&self) -> impl Iterator<Item = &TopUpId> {
        self.0.values().flatten().map(|top_up| &top_up.id)
    }

    /// The top-ups of one budget that an account may use, expired or not.
    pub fn open_to<'a>(
        &'a self,
        account: &Account,
        tres: &'a Tres,
    ) -> impl Iterator<Item = &'a TopUp> + use<'a> {
        let mut owners = Vec::new();
        if !self.is_empty() {
            let Account { namespace, user } = account;
            owners.extend([
                Account::default(),
                Account::new(namespace, ""),
                Account::new("", user),
                account.clone(),
            ]);
            owners.sort_unstable();
            owners.dedup();
        }
        let owned = owners.into_iter().filter_map(|owner| self.0.get(&owner)).flatten();
        owned.filter(move |top_up| top_up.id.tres == *tres)
    }
}

/// Reads one entry of `extra`, which has a top-up for each TRES that it names.
fn parse_entry(
    extra: &api::Extra,
    index: usize,
    budgets: &[(Tres, i128)],
    zone: &TimeZone,
) -> Result<Vec<TopUp>, Invalid> {
    let at = |name: &str| format!("spec.pods.limits.extra[{index}].{name}");
    let expires = extra.expires.as_deref().map(time::parse_date).transpose().at(at("expires"))?;
    let end_of_last_day = expires.and_then(|day| day.tomorrow().ok()?.to_zoned(zone.clone()).ok());
    let until = end_of_last_day.map_or(NEVER, |end| end.timestamp().as_second());
    let namespace = extra.namespace.as_deref().map(namespace_name).transpose().at(at("namespace"))?;
    let user = extra.user.as_deref().map(str::trim);
    if user == Some("") {
        return Err(Invalid::new(at("user"), "is empty; for all users, leave it out"));
    }
    let owner = Account::new(&namespace.unwrap_or_default(), user.unwrap_or_default());
    let mut top_ups = Vec::new();
    for (tres, amount) in parse_map(&extra.tres_mins, &at("tresMins"), tres_seconds)? {
        if !budgets.iter().any(|(budgeted, _)| *budgeted == tres) {
            let cause = format!("grpTresMins has no budget of {tres} to top up");
            return Err(Invalid::new(at("tresMins"), cause));
        }
        let id = TopUpId { owner: owner.clone(), tres, expires };
        top_ups.push(TopUp { id, amount, until });
    }
    Ok(top_ups)
}
