//! What a gang or a reservation asks of the network, with `topology` and `segment`.

use super::levels::level_name;
use crate::parse::time::{NEVER, Seconds};
use crate::parse::{Name, Parsed, duration};

/// A value of `topology`, such as `rack` or `rack@30m`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Within {
    pub level: Name,
    /// How long to wait for such a domain before taking a wider one, or [`NEVER`].
    pub patience: Seconds,
}

impl Within {
    pub fn parse(text: &str) -> Parsed<Self> {
        match text.split_once('@') {
            Some((level, time)) => Ok(Self { level: level_name(level)?, patience: duration::parse(time)? }),
            None => Ok(Self { level: level_name(text)?, patience: NEVER }),
        }
    }
}

/// At least one of the fields is given.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Locality {
    /// `None` stands for the narrowest level.
    pub within: Option<Within>,
    /// So many pods or nodes share a domain. `None` stands for all.
    pub segment: Option<usize>,
}

impl Locality {
    pub fn new(within: Option<Within>, segment: Option<usize>) -> Option<Self> {
        if within.is_none() && segment.is_none() { None } else { Some(Self { within, segment }) }
    }

    pub fn patience(&self) -> Seconds {
        self.within.as_ref().map_or(NEVER, |within| within.patience)
    }

    /// Whether no wider domain will ever do.
    pub fn is_required(&self) -> bool {
        self.patience() == NEVER
    }

    /// Refuses a segment that does not divide `count`, which is described as `what`.
    pub fn check_segment(&self, count: usize, what: &str) -> Parsed<()> {
        match self.segment {
            Some(segment) if !count.is_multiple_of(segment) => {
                Err(format!("is {segment}, which does not divide {what} of {count}"))
            }
            _ => Ok(()),
        }
    }
}
