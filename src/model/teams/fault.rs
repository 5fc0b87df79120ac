//! Why a quota is not in force as it is written.

use std::fmt;

use crate::parse::Name;
use crate::parse::tres::Tres;

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    MissingParent(Name),
    /// The quota, its parent and so on, back to the quota.
    Circle(Vec<Name>),
    TooDeep {
        most: usize,
    },
    SharedNamespace {
        namespace: Name,
        other: Name,
    },
    ChildrenExceed {
        tres: Tres,
        children: i64,
        own: i64,
    },
    NamedTwice {
        one: Tres,
        other: Tres,
    },
    Overlap {
        wider: Tres,
        narrower: Tres,
    },
}

impl Fault {
    /// One word, for a condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::MissingParent(_) => "MissingParent",
            Self::Circle(_) => "CircleOfParents",
            Self::TooDeep { .. } => "TooDeep",
            Self::SharedNamespace { .. } => "SharedNamespace",
            Self::ChildrenExceed { .. } => "ChildrenExceedParent",
            Self::NamedTwice { .. } | Self::Overlap { .. } => "OverlappingTypes",
        }
    }

    /// What we do until the fault is mended.
    pub fn meanwhile(&self) -> &'static str {
        match self {
            Self::MissingParent(_) | Self::Circle(_) | Self::TooDeep { .. } => {
                "the quota counts as having no parent"
            }
            Self::SharedNamespace { .. } => "the namespace counts for the older quota",
            Self::ChildrenExceed { .. } => "it is guaranteed their sum",
            Self::NamedTwice { .. } => "the larger amount counts",
            Self::Overlap { .. } => "those devices count only for the narrower name",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingParent(parent) => write!(f, "its parent, GpuQuota {parent}, does not exist"),
            Self::Circle(names) => write!(f, "the parents form a circle: {}", names.join(" -> ")),
            Self::TooDeep { most } => write!(f, "quotas can be nested at most {most} deep"),
            Self::SharedNamespace { namespace, other } => {
                write!(f, "namespace {namespace} is in GpuQuota {other} too, and can be in only one")
            }
            Self::ChildrenExceed { tres, children, own } => {
                write!(f, "its children are guaranteed {children} {tres} in all, which exceeds its own {own}")
            }
            Self::NamedTwice { one, other } => write!(f, "{one} and {other} are the same devices"),
            Self::Overlap { wider, narrower } => write!(
                f,
                "{wider} includes devices that are guaranteed as {narrower}; name the types alike in all quotas"
            ),
        }
    }
}
