//! What we keep of a GpuQuota.

use std::collections::{BTreeSet, HashMap};

use kube::ResourceExt;

use crate::api::GpuQuota;
use crate::api::objects::second;
use crate::api::scalar::Scalar;
use crate::model::labels::{LabelSelector, Labels};
use crate::model::policy::pods::namespace_names;
use crate::model::resource_list::is_extended;
use crate::model::tres_list::{self, TresList};
use crate::parse::time::{MINUTE, NEVER, Seconds, Time};
use crate::parse::tres::{BILLING, Tres};
use crate::parse::{At, Invalid, Name, Parsed, as_object_name, duration};

pub const DEFAULT_RECLAIM_WITHIN: Seconds = 15 * MINUTE;

#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    pub name: Name,
    /// [`NEVER`] if it is not stored yet.
    pub created: Time,
    pub namespaces: Option<BTreeSet<Name>>,
    namespace_selector: Option<LabelSelector>,
    pub parent: Option<Name>,
    pub guarantee: TresList,
    pub reclaim_within: Seconds,
}

impl Quota {
    pub fn parse(object: &GpuQuota) -> Result<Self, Invalid> {
        let spec = &object.spec;
        let namespaces = spec.namespaces.as_deref().map(namespace_names).transpose().at("spec.namespaces")?;
        let namespace_selector = match &spec.namespace_selector {
            Some(selector) => Some(LabelSelector::parse(Some(selector), "spec.namespaceSelector")?),
            None => None,
        };
        let mut guarantee = tres_list::parse_map(&spec.guarantee, "spec.guarantee", guaranteed_amount)?;
        tres_list::sort(&mut guarantee);
        let parent = spec.parent.as_deref().map(as_object_name).filter(|name| !name.is_empty());
        let reclaim_within = spec.reclaim_within.as_ref().map_or(Ok(DEFAULT_RECLAIM_WITHIN), reclaim_within);
        Ok(Self {
            name: object.name_any().into(),
            created: second(&object.metadata.creation_timestamp).unwrap_or(NEVER),
            namespaces: namespaces.filter(|names| !names.is_empty()),
            namespace_selector,
            parent: parent.map(Name::from),
            guarantee,
            reclaim_within: reclaim_within.at("spec.reclaimWithin")?,
        })
    }

    /// Whether it can have pods of its own, beside those of its children.
    pub fn has_namespaces(&self) -> bool {
        self.namespaces.is_some() || self.namespace_selector.is_some()
    }

    /// The quota's namespaces, in order of name. If it has only a selector, that is tried on the `candidates`.
    pub fn selected<'a>(
        &'a self,
        namespaces: &HashMap<Name, Labels>,
        candidates: impl FnOnce() -> Vec<&'a Name>,
    ) -> Vec<&'a Name> {
        let mut selected = match (&self.namespaces, &self.namespace_selector) {
            (Some(names), _) => names.iter().collect(),
            (None, Some(_)) => candidates(),
            (None, None) => Vec::new(),
        };
        selected.retain(|name| self.accepts(namespaces.get(*name)));
        selected.sort_unstable();
        selected
    }

    /// A label that each of its namespaces must have, with the values that it may have.
    pub fn required_label(&self) -> Option<(&str, &[Name])> {
        self.namespace_selector.as_ref()?.listed_values().next()
    }

    /// Whether a namespace's labels suit the quota. A namespace that does not exist yet has no `labels`.
    pub fn accepts(&self, labels: Option<&Labels>) -> bool {
        self.namespace_selector
            .as_ref()
            .is_none_or(|selector| labels.is_some_and(|labels| selector.matches(labels)))
    }
}

pub fn can_be_guaranteed(tres: &Tres) -> bool {
    let is_built_in = tres.is_resource() && !is_extended(&tres.name);
    !is_built_in && !tres.is_pods() && tres.name != BILLING
}

fn guaranteed_amount(tres: &Tres, text: &str) -> Parsed<i64> {
    if !can_be_guaranteed(tres) {
        return Err(
            "only GPUs and other GRES can be guaranteed; to cap this, use a GresPolicy's grpTres".into()
        );
    }
    tres.amount(text)
}

fn reclaim_within(given: &Scalar) -> Parsed<Seconds> {
    match duration::parse(&given.text())? {
        NEVER => Err("must have an end, such as 15m".into()),
        seconds => Ok(seconds),
    }
}
