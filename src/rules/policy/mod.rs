//! A GresPolicy, and how several combine.

pub mod nodes;
pub mod pods;
mod selection;

use std::cmp::Reverse;

use kube::ResourceExt;

use self::nodes::NodeRules;
use self::pods::PodRules;
use super::Cluster;
use super::budget::limits::Limits;
use super::catalog::Catalog;
use super::node::Node;
use crate::api::GresPolicy;
use crate::grammar::time::Time;
use crate::grammar::{At, Invalid, Name};

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub name: Name,
    pub created: Time,
    /// Since when it has been as it is, as far as this replica knows.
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

    /// The greatest goes first, whatever the order in which policies were made.
    pub fn rank(&self) -> (i32, Reverse<&Name>) {
        (self.precedence, Reverse(&self.name))
    }

    pub fn limits(&self) -> Option<&Limits> {
        self.pods.as_ref()?.limits.as_ref()
    }

    /// With no `nodes`, it has them all.
    pub fn has_node(&self, node: &Node) -> bool {
        self.nodes.as_ref().is_none_or(|rules| rules.selector.matches(&node.labels))
    }

    /// Refuses a TRES that neither this policy nor anything else defines.
    pub fn check_names(&self, cluster: &Cluster) -> Result<(), Invalid> {
        let others = cluster.policies().filter(|other| other.name != self.name);
        let catalog = Catalog {
            gres: nodes::definitions([self].into_iter().chain(others)),
            tiered: cluster.catalog.tiered.clone(),
        };
        let mut minimums = self.pods.iter().flat_map(|rules| &rules.minimum);
        minimums.try_for_each(|(tres, _)| catalog.check(tres)).at("spec.pods.minimum")?;
        let mut limited = self.limits().into_iter().flat_map(Limits::named);
        limited.try_for_each(|(tres, field)| {
            catalog.check_consumable(tres).at(format_args!("spec.pods.{field}"))
        })
    }

    /// Refuses a policy that contradicts another, a TieredResource, or what nodes advertise.
    pub fn check_against(&self, cluster: &Cluster) -> Result<(), Invalid> {
        for (index, own) in self.nodes.iter().flat_map(|rules| &rules.gres).enumerate() {
            let refuse = |field: &str, cause: String| {
                Err(Invalid::new(format_args!("spec.nodes.gres[{index}].{field}"), cause))
            };
            if cluster.catalog.tiered.contains_key(&own.name) {
                return refuse("name", format!("{} is the name of a TieredResource", own.name));
            }
            for other in cluster.policies().filter(|other| other.name != self.name) {
                for theirs in other.nodes.iter().flat_map(|rules| &rules.gres) {
                    if let Some((field, cause)) = own.contradicts(theirs) {
                        return refuse(field, format!("{cause} in GresPolicy {}", other.name));
                    }
                }
            }
            let resource = &own.gres.resource;
            let is_foreign = |node: &Node| {
                self.has_node(node) && node.installed.has(resource) && !node.advertised.contains(resource)
            };
            if let Some(site) = own.count.and_then(|_| cluster.sites().find(|site| is_foreign(&site.node))) {
                let cause = format!(
                    "a device plugin or something else already advertises {resource} on {}; leave count out",
                    site.node.name
                );
                return refuse("count", cause);
            }
        }
        Ok(())
    }
}
