//! Arithmetic on amounts of Kubernetes resources.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::api::objects::Quantities;
use crate::parse::quantity::{self, Fault};
use crate::parse::{Name, tres};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
/// A node's pod slots. Every pod takes one, so even a pod with no requests can conflict with a hold.
pub const PODS: &str = "pods";

/// The pod slots that an exclusive pod counts for. This is more than any node has, so the pod conflicts with
/// every hold but that of its own reservation.
pub const ALL_SLOTS: i64 = 1 << 40;

/// Amounts by resource name: millicores of `cpu`, and whole units of everything else. No amount is negative,
/// and sums saturate. The list is in order of name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ResourceList(Vec<(Name, i64)>);

impl ResourceList {
    /// Reads quantities that the API server has accepted. A quantity that is too large to count becomes
    /// [`quantity::MAX`], which fits on no node.
    pub fn parse(quantities: &Quantities) -> Self {
        let amount = |resource: &str, text: &str| match quantity::parse(text, tres::decimals(resource)) {
            Ok(scaled) => scaled.value,
            Err(Fault::TooLarge) => quantity::MAX,
            Err(Fault::Malformed | Fault::Negative) => 0,
        };
        quantities.iter().map(|(resource, text)| (resource.into(), amount(resource, text))).collect()
    }

    pub fn to_quantities(&self) -> Quantities {
        self.iter().map(|(resource, amount)| (resource.to_string(), tres::show(resource, amount))).collect()
    }

    pub fn get(&self, resource: &str) -> i64 {
        // Nearly every list is short, and then a scan is quicker than a binary search, because most names
        // already differ in length.
        let at = if self.0.len() <= 16 {
            self.0.iter().position(|(name, _)| name == resource)
        } else {
            self.search(resource).ok()
        };
        at.map_or(0, |at| self.0[at].1)
    }

    fn search(&self, resource: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(name, _)| name.as_str().cmp(resource))
    }

    pub fn has(&self, resource: &str) -> bool {
        self.get(resource) > 0
    }

    /// An amount of zero or less removes the resource.
    pub fn set(&mut self, resource: &str, amount: i64) {
        let place = self.search(resource);
        if amount <= 0 {
            if let Ok(at) = place {
                self.0.remove(at);
            }
            return;
        }
        match place {
            Ok(at) => self.0[at].1 = amount,
            Err(at) => self.0.insert(at, (resource.into(), amount)),
        }
    }

    /// Adds an amount, which may be negative, to one resource.
    pub fn add_one(&mut self, resource: &str, amount: i64) {
        self.set(resource, self.get(resource).saturating_add(amount));
    }

    pub fn add(&mut self, other: &Self) {
        for (resource, amount) in other.iter() {
            self.add_one(resource, amount);
        }
    }

    /// Subtracts each amount of `other`. No amount goes below zero.
    pub fn subtract(&mut self, other: &Self) {
        for (resource, amount) in other.iter() {
            self.add_one(resource, -amount);
        }
    }

    pub fn raise_to(&mut self, other: &Self) {
        for (resource, amount) in other.iter() {
            self.set(resource, amount.max(self.get(resource)));
        }
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.iter().all(|(resource, amount)| self.get(resource) >= amount)
    }

    pub fn shrink_to_fit(&mut self) {
        self.0.shrink_to_fit();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, i64)> {
        self.0.iter().map(|(resource, amount)| (resource, *amount))
    }

    /// The extended resources, such as devices and counters: everything with a domain in its name.
    pub fn extended(&self) -> impl Iterator<Item = (&Name, i64)> {
        self.iter().filter(|(resource, _)| is_extended(resource))
    }
}

pub fn is_extended(resource: &str) -> bool {
    resource.contains('/')
}

impl FromIterator<(Name, i64)> for ResourceList {
    fn from_iter<I: IntoIterator<Item = (Name, i64)>>(entries: I) -> Self {
        let mut amounts = Self::default();
        for (resource, amount) in entries {
            amounts.add_one(&resource, amount);
        }
        amounts
    }
}

impl Serialize for ResourceList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for ResourceList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(BTreeMap::<Name, i64>::deserialize(deserializer)?.into_iter().collect())
    }
}

impl<'a> std::iter::Sum<&'a Self> for ResourceList {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum.add(part);
        }
        sum
    }
}

/// How much of a resource a pod needs, and how much is left for it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shortfall {
    pub resource: Name,
    pub needs: i64,
    pub left: i64,
}

impl Shortfall {
    pub fn show(&self, amount: i64) -> String {
        tres::show(&self.resource, amount)
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the pod needs {} and {} is left", self.show(self.needs), self.show(self.left.max(0)))
    }
}
