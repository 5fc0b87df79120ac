//! TRES-seconds by namespace and user, and the compact form in which they are stored.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::rate::{Rate, Sums};
use crate::parse::Name;
use crate::parse::tres::Tres;

/// TRES-seconds by namespace and then by user. The empty user stands for all whose name we do not know.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Columns")]
pub struct ByAccount(pub BTreeMap<Name, BTreeMap<Name, Sums>>);

/// The stored form of [`ByAccount`]. Each TRES is named once, and each account has a list of amounts in that order:
/// `{"tres": ["cpu", "gpu"], "rows": {"lab": {"ada": [8000, 2]}}}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Columns {
    pub tres: Vec<Tres>,
    pub rows: BTreeMap<Name, BTreeMap<Name, Vec<i128>>>,
}

/// One account's usage, as [`Sums`] or as one amount for each column.
pub struct AccountRow<'a, Used: ?Sized> {
    pub namespace: &'a Name,
    pub user: &'a Name,
    pub used: &'a Used,
}

impl ByAccount {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn contains(&self, namespace: &str, user: &str) -> bool {
        self.0.get(namespace).is_some_and(|users| users.contains_key(user))
    }

    pub fn iter(&self) -> impl Iterator<Item = AccountRow<'_, Sums>> {
        self.0.iter().flat_map(|(namespace, users)| {
            users.iter().map(move |(user, used)| AccountRow { namespace, user, used })
        })
    }

    fn sums_mut(&mut self, namespace: &Name, user: &Name) -> &mut Sums {
        self.0.entry(namespace.clone()).or_default().entry(user.clone()).or_default()
    }

    pub fn add(&mut self, namespace: &Name, user: &Name, rate: &Rate, seconds: i128) {
        self.sums_mut(namespace, user).add(rate, seconds);
    }

    pub fn add_columns(&mut self, columns: &Columns) {
        for row in columns.iter() {
            let sums = self.sums_mut(row.namespace, row.user);
            for (tres, &amount) in columns.tres.iter().zip(row.used) {
                sums.add_one(tres, amount);
            }
        }
    }

    pub fn to_columns(&self) -> Columns {
        let all_tres: BTreeSet<_> = self.iter().flat_map(|row| row.used.0.keys()).collect();
        let amounts_of = |sums: &Sums| -> Vec<i128> {
            all_tres.iter().map(|&tres| sums.0.get(tres).copied().unwrap_or(0)).collect()
        };
        let mut rows = BTreeMap::new();
        for (namespace, users) in &self.0 {
            let by_user = users.iter().map(|(user, sums)| (user.clone(), amounts_of(sums)));
            rows.insert(namespace.clone(), by_user.collect());
        }
        Columns { rows, tres: all_tres.into_iter().cloned().collect() }
    }
}

impl Columns {
    pub fn iter(&self) -> impl Iterator<Item = AccountRow<'_, [i128]>> {
        self.rows.iter().flat_map(|(namespace, users)| {
            users.iter().map(move |(user, amounts)| AccountRow { namespace, user, used: amounts.as_slice() })
        })
    }
}

impl From<Columns> for ByAccount {
    /// An impossible amount is kept, so that the shard which has it is found to be damaged.
    fn from(Columns { tres, rows }: Columns) -> Self {
        let sums_of = |amounts: Vec<i128>| {
            let by_tres = tres.iter().cloned().zip(amounts);
            Sums(by_tres.filter(|(_, amount)| *amount != 0).collect())
        };
        let mut by_namespace = BTreeMap::new();
        for (namespace, users) in rows {
            let by_user = users.into_iter().map(|(user, amounts)| (user, sums_of(amounts)));
            by_namespace.insert(namespace, by_user.collect());
        }
        Self(by_namespace)
    }
}

impl Serialize for ByAccount {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_columns().serialize(serializer)
    }
}
