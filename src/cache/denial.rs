//! Why a webhook says no.

use crate::parse::Invalid;
use crate::scheduling::refusal::Refusal;

#[derive(Debug)]
pub enum Denial {
    Refused(String),
    Invalid(Invalid),
    Unfit(Refusal),
    /// Asking again soon may succeed.
    Unavailable(String),
    NeedsLeader,
}

impl Denial {
    pub fn busy() -> Self {
        Self::Unavailable("gres-operator has too many approvals that are not confirmed yet; try again".into())
    }

    pub fn no_leader() -> Self {
        Self::Unavailable("gres-operator is choosing a leader; try again in a few seconds".into())
    }
}

impl From<Invalid> for Denial {
    fn from(invalid: Invalid) -> Self {
        Self::Invalid(invalid)
    }
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        Self::Unfit(refusal)
    }
}
