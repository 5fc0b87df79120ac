//! A GresPolicy, and how several combine.

pub(crate) mod bookings;
pub(crate) mod combined;
mod fair_share;
pub(crate) mod limits;
mod nodes;
pub mod periods;
pub(crate) mod pods;
pub mod pools;
mod template;
pub(crate) mod top_ups;

use std::cmp::Reverse;

use kube::ResourceExt;

use self::fair_share::FairShare;
use self::limits::Limits;
use self::nodes::NodeRules;
use self::pods::PodRules;
use super::node::Node;
use super::topology::levels::Levels;
use crate::api::GresPolicy;
use crate::parse::time::Time;
use crate::parse::{Invalid, Name};

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub name: Name,
    pub created: Time,
    /// When its spec last changed, as far as this replica knows.
    pub since: Time,
    pub precedence: i32,
    pub nodes: Option<NodeRules>,
    pub pods: Option<PodRules>,
}

impl Policy {
    pub fn parse(object: &GresPolicy, now: Time) -> Result<Self, Invalid> {
        let created = object.creation_timestamp().map_or(now, |time| time.0.as_second());
        let policy = Self {
            name: object.name_any().into(),
            created,
            since: if object.metadata.generation == Some(1) { created } else { now },
            precedence: object.spec.precedence.unwrap_or(0),
            nodes: object.spec.nodes.as_ref().map(NodeRules::parse).transpose()?,
            pods: object.spec.pods.as_ref().map(PodRules::parse).transpose()?,
        };
        if policy.limits().is_some() && policy.name.len() > 200 {
            return Err(Invalid::new(
                "metadata.name",
                "has more than 200 characters, which leaves none for the name of its ledger",
            ));
        }
        Ok(policy)
    }

    /// The key that orders policies. The greatest goes first: the highest precedence, and then the first name
    /// in alphabetical order. The order in which policies were made does not matter.
    pub fn rank(&self) -> (i32, Reverse<&Name>) {
        (self.precedence, Reverse(&self.name))
    }

    pub fn limits(&self) -> Option<&Limits> {
        self.pods.as_ref()?.limits.as_ref()
    }

    pub fn levels(&self) -> Option<&Levels> {
        self.nodes.as_ref()?.topology.as_ref()
    }

    pub fn fair_share(&self) -> Option<&FairShare> {
        self.pods.as_ref()?.fair_share.as_ref()
    }

    /// Whether the policy selects this node. A policy with no `nodes` selects every node.
    pub fn has_node(&self, node: &Node) -> bool {
        self.nodes.as_ref().is_none_or(|rules| {
            rules.selector.matches(&node.labels)
                && rules.names.as_ref().is_none_or(|names| names.contains(&node.name))
        })
    }
}
