//! A policy's rules about pods: which it selects, and what it asks of them.

use std::collections::BTreeSet;

use super::bookings::Allowance;
use super::fair_share::FairShare;
use super::limits::{Limits, time_limit};
use crate::api::keys;
use crate::api::policy as api;
use crate::api::scalar::Scalar;
use crate::model::labels::{LabelSelector, Labels};
use crate::model::pod::Pod;
use crate::model::pod::traits::Traits;
use crate::model::resource_list::{CPU, MEMORY, ResourceList};
use crate::model::tres_list::{TresList, parse_tres};
use crate::parse::time::Seconds;
use crate::parse::tres::{self, Tres};
use crate::parse::{
    At, Invalid, Name, Parsed, as_object_name, duration, is_word, keyword, namespace_name, quoted,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BelowMinimum {
    Add,
    Deny,
}

/// The annotation or label in which a hub, such as JupyterHub, writes the name of a pod's user.
#[derive(Clone, Debug, PartialEq)]
pub struct UserFrom {
    pub key: Name,
    /// The key is trusted only on pods that one of these users submitted.
    pub set_by: BTreeSet<Name>,
}

impl UserFrom {
    fn parse(spec: &api::UserFrom) -> Result<Self, Invalid> {
        let key = spec.key.trim();
        if !is_word(key, "-_./") || keys::is_ours(key) {
            return Err(Invalid::new(
                "spec.pods.userFrom.key",
                format!("{} is not a hub's annotation or label", quoted(key)),
            ));
        }
        let set_by: BTreeSet<_> = spec
            .set_by
            .iter()
            .map(|name| name.trim())
            .filter(|name| !name.is_empty())
            .map(Name::from)
            .collect();
        if set_by.is_empty() {
            return Err(Invalid::new(
                "spec.pods.userFrom.setBy",
                "names nobody; give the hub, as system:serviceaccount:NAMESPACE:NAME",
            ));
        }
        Ok(Self { key: key.into(), set_by })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodRules {
    pub namespaces: Option<BTreeSet<Name>>,
    pub namespace_selector: LabelSelector,
    pub selector: LabelSelector,
    /// If this names any policies, only the pods that have opted in to one of them are selected.
    pub within: Vec<Name>,
    pub opt_in: bool,
    pub is_default: bool,
    pub user_from: Option<UserFrom>,
    pub minimum: TresList,
    pub below_minimum: BelowMinimum,
    /// The default CPU and memory for each GPU.
    pub per_gpu: ResourceList,
    /// The default time limit. `NEVER` means no limit, and overrides the default of a policy of lower rank.
    pub default_time: Option<Seconds>,
    pub default_grace: Option<Seconds>,
    pub traits: Traits,
    /// 0 overrides the value of a policy of lower rank.
    pub min_runtime: Option<u32>,
    pub limits: Option<Limits>,
    pub fair_share: Option<FairShare>,
    pub bookings: Option<Allowance>,
}

impl PodRules {
    pub fn parse(spec: &api::PodRules) -> Result<Self, Invalid> {
        let choices = [("Add", BelowMinimum::Add), ("Deny", BelowMinimum::Deny)];
        let below_minimum =
            spec.when_below_minimum.as_deref().map_or(Ok(BelowMinimum::Add), |text| keyword(text, &choices));
        let defaults = spec.defaults.clone().unwrap_or_default();
        let is_on = |flag: Option<bool>| flag == Some(true);
        let rules = Self {
            namespaces: spec
                .namespaces
                .as_deref()
                .map(namespace_names)
                .transpose()
                .at("spec.pods.namespaces")?,
            namespace_selector: LabelSelector::parse(
                spec.namespace_selector.as_ref(),
                "spec.pods.namespaceSelector",
            )?,
            selector: LabelSelector::parse(spec.selector.as_ref(), "spec.pods.selector")?,
            within: spec.within.iter().flatten().map(|name| as_object_name(name).into()).collect(),
            opt_in: is_on(spec.opt_in),
            is_default: is_on(spec.default),
            user_from: spec.user_from.as_ref().map(UserFrom::parse).transpose()?,
            minimum: parse_tres(&spec.minimum, "spec.pods.minimum")?,
            below_minimum: below_minimum.at("spec.pods.whenBelowMinimum")?,
            per_gpu: defaults_per_gpu(&defaults)?,
            default_time: defaults.time.as_ref().map(time_limit).transpose().at("spec.pods.defaults.time")?,
            default_grace: default_grace(&defaults)?,
            traits: Traits {
                exclusive: is_on(spec.exclusive),
                preemptible: is_on(spec.preemptible),
                protected: is_on(spec.protected),
                ..Traits::default()
            },
            min_runtime: spec.min_runtime.as_ref().map(finite_time).transpose().at("spec.pods.minRuntime")?,
            bookings: spec.bookings.as_ref().map(Allowance::parse).transpose()?,
            limits: Limits::parse(spec)?,
            fair_share: spec.fair_share.as_ref().map(FairShare::parse).transpose()?,
        };
        rules.check()?;
        Ok(rules)
    }

    /// Whether the selectors match a pod whose namespace has these labels. `optIn` and `within` may still leave
    /// the pod out.
    pub fn is_open_to(&self, pod: &Pod, namespace: &Labels) -> bool {
        self.selects_namespace(&pod.namespace, namespace) && self.selector.matches(&pod.labels)
    }

    fn check(&self) -> Result<(), Invalid> {
        if self.traits.preemptible && self.traits.protected {
            return Err(Invalid::new("spec.pods.protected", "cannot be set together with preemptible"));
        }
        if self.opt_in && !self.within.is_empty() {
            return Err(Invalid::new("spec.pods.within", "cannot be set together with optIn"));
        }
        if self.is_default && !self.opt_in {
            return Err(Invalid::new(
                "spec.pods.default",
                "needs optIn; without that, the policy covers its pods anyway",
            ));
        }
        let Some(limits) = &self.limits else { return Ok(()) };
        if self.default_time.is_some_and(|time| time > limits.max_wall) {
            return Err(Invalid::new(
                "spec.pods.defaults.time",
                format!("is longer than maxWall, {}", duration::show(limits.max_wall)),
            ));
        }
        for (tres, least) in &self.minimum {
            let lower_maximum = limits.per_pod.iter().find(|(limited, most)| limited == tres && most < least);
            if let Some((_, most)) = lower_maximum {
                let cause = format!(
                    "asks for more {tres} than maxTresPerPod allows, {}",
                    tres::show(&tres.name, *most)
                );
                return Err(Invalid::new("spec.pods.minimum", cause));
            }
        }
        Ok(())
    }

    pub fn selects_namespace(&self, name: &str, labels: &Labels) -> bool {
        self.namespaces.as_ref().is_none_or(|names| names.contains(name))
            && self.namespace_selector.matches(labels)
    }
}

fn default_grace(defaults: &api::Defaults) -> Result<Option<Seconds>, Invalid> {
    let given = defaults.grace_period.as_ref();
    let seconds = given.map(finite_time).transpose().at("spec.pods.defaults.gracePeriod")?;
    Ok(seconds.map(Seconds::from))
}

fn finite_time(given: &Scalar) -> Parsed<u32> {
    let seconds = duration::parse(&given.text())?;
    u32::try_from(seconds).map_err(|_| "must have an end, such as 10m".into())
}

pub(in crate::model) fn namespace_names(names: &[String]) -> Parsed<BTreeSet<Name>> {
    names.iter().filter(|name| !name.trim().is_empty()).map(|name| namespace_name(name)).collect()
}

fn defaults_per_gpu(defaults: &api::Defaults) -> Result<ResourceList, Invalid> {
    let amount = |resource: &str, given: &Option<Scalar>| match given {
        Some(given) => Tres::new(resource, None).amount(&given.text()),
        None => Ok(0),
    };
    let mut per_gpu = ResourceList::default();
    per_gpu.set(CPU, amount(CPU, &defaults.cpu_per_gpu).at("spec.pods.defaults.cpuPerGpu")?);
    per_gpu.set(MEMORY, amount(MEMORY, &defaults.memory_per_gpu).at("spec.pods.defaults.memoryPerGpu")?);
    Ok(per_gpu)
}
