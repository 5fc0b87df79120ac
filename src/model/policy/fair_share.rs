//! A policy's `fairShare`: each namespace's share, and how fast past usage decays.

use std::collections::BTreeMap;

use crate::api::policy as api;
use crate::parse::time::{DAY, NEVER, Seconds};
use crate::parse::{At, Invalid, Name, duration, namespace_name};

const FIELD: &str = "spec.pods.fairShare";
/// Slurm's default.
const DEFAULT_HALF_LIFE: Seconds = 7 * DAY;

#[derive(Clone, Debug, PartialEq)]
pub struct FairShare {
    /// `None` if usage never decays.
    pub half_life: Option<Seconds>,
    shares: BTreeMap<Name, i64>,
}

impl FairShare {
    pub fn parse(spec: &api::FairShare) -> Result<Self, Invalid> {
        let field = format!("{FIELD}.halfLife");
        let half_life = match &spec.half_life {
            Some(given) => duration::parse(&given.text()).at(&field)?,
            None => DEFAULT_HALF_LIFE,
        };
        if half_life == 0 {
            return Err(Invalid::new(field, "is 0; for usage that never decays, write UNLIMITED"));
        }
        let mut shares = BTreeMap::new();
        for (namespace, &share) in &spec.shares {
            let namespace = namespace_name(namespace).at(format_args!("{FIELD}.shares"))?;
            let field = format!("{FIELD}.shares[{namespace}]");
            if share < 1 {
                return Err(Invalid::new(field, format!("is {share}, and the least share is 1")));
            }
            if shares.insert(namespace, share).is_some() {
                return Err(Invalid::new(field, "is given twice"));
            }
        }
        let half_life = if half_life == NEVER { None } else { Some(half_life) };
        Ok(Self { half_life, shares })
    }

    pub fn share_of(&self, namespace: &str) -> i64 {
        self.shares.get(namespace).copied().unwrap_or(1)
    }
}
