//! The three resources that every pod may ask for, in a form that is quick to add up.

use std::iter::Sum;
use std::ops::Add;

pub const GPU: &str = "nvidia.com/gpu";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub gpu: i64,
    pub cpu: i64,
    pub memory: i64,
}

impl Load {
    pub fn of(amounts: &std::collections::BTreeMap<String, i64>) -> Self {
        let amount = |resource: &str| amounts.get(resource).copied().unwrap_or(0);
        Self { gpu: amount(GPU), cpu: amount("cpu"), memory: amount("memory") }
    }

    /// Whether this fits beside `used`. A resource of which it asks nothing may be overfull.
    pub fn fits(self, used: Self, capacity: Self) -> bool {
        (self.gpu == 0 || self.gpu + used.gpu <= capacity.gpu)
            && (self.cpu == 0 || self.cpu + used.cpu <= capacity.cpu)
            && (self.memory == 0 || self.memory + used.memory <= capacity.memory)
    }

    /// What is left of this once `other` is taken, and never less than nothing.
    pub fn less(self, other: Self) -> Self {
        Self {
            gpu: (self.gpu - other.gpu).max(0),
            cpu: (self.cpu - other.cpu).max(0),
            memory: (self.memory - other.memory).max(0),
        }
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { gpu: self.gpu + other.gpu, cpu: self.cpu + other.cpu, memory: self.memory + other.memory }
    }
}

impl Sum for Load {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        loads.fold(Self::default(), Add::add)
    }
}
