//! Which pods share one set of limits.

use serde::{Deserialize, Serialize};

use crate::model::pod::account::Account;
use crate::parse::Name;

/// A policy's `limits.per`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Per {
    Policy,
    Namespace,
    User,
}

/// Some of a policy's pods.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PoolId {
    All,
    Namespace(Name),
    /// This user's pods, in all namespaces.
    User(Name),
    /// The pods of this namespace that have no known user.
    Unknown(Name),
}

/// One pool of one policy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolKey {
    pub policy: Name,
    pub id: PoolId,
}

impl Per {
    pub fn pool(self, Account { namespace, user }: &Account) -> PoolId {
        match self {
            Self::Policy => PoolId::All,
            Self::Namespace => PoolId::Namespace(namespace.clone()),
            Self::User if user.is_empty() => PoolId::Unknown(namespace.clone()),
            Self::User => PoolId::User(user.clone()),
        }
    }
}

impl PoolId {
    pub fn has(&self, namespace: &str, user: &str) -> bool {
        match self {
            Self::All => true,
            Self::Namespace(own) => own == namespace,
            Self::User(own) => own == user,
            Self::Unknown(own) => own == namespace && user.is_empty(),
        }
    }

    /// The namespace of all its pods, if they can have only one.
    pub fn namespace(&self) -> Option<&Name> {
        match self {
            Self::Namespace(namespace) | Self::Unknown(namespace) => Some(namespace),
            Self::All | Self::User(_) => None,
        }
    }
}
