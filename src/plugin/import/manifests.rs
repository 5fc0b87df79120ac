//! Collects the manifests, in an order in which they can be applied.

use std::collections::HashSet;

use serde::Serialize;
use serde_json::Value;

use super::notes::Notes;
use super::setting::Place;
use crate::api::GresPolicy;
use crate::model::policy::Policy;
use crate::parse::time::Time;
use crate::parse::{Name, as_object_name, quoted, slug};

pub struct Manifests {
    pub yaml: String,
    pub notes: Notes,
    pub now: Time,
    policy_names: HashSet<Name>,
}

impl Manifests {
    pub fn new(now: Time) -> Self {
        Self { yaml: String::new(), notes: Notes::default(), now, policy_names: HashSet::new() }
    }

    pub fn add(&mut self, object: &impl Serialize) -> anyhow::Result<()> {
        self.yaml += "---\n";
        self.yaml += &serde_saphyr::to_string(object)?;
        Ok(())
    }

    /// One of Slurm's names as Kubernetes takes it. `Lab_1` becomes `lab-1` with no note, since pods may use either
    /// spelling. `lab.1` becomes `lab-1` too, but with a note, since pods must then use the new spelling.
    pub fn kubernetes_name(&mut self, name: &str, place: &Place) -> anyhow::Result<Name> {
        let spelt = slug(name);
        if spelt.is_empty() {
            return Err(
                place.error(format_args!("{} has no Latin letter or digit to make a name of", quoted(name)))
            );
        }
        if spelt != as_object_name(name) {
            self.notes.differs(place, format_args!("{} is named {spelt}", quoted(name)));
        }
        Ok(spelt.into())
    }

    /// Takes a name for a policy, and says whether it was free.
    pub fn take_policy_name(&mut self, name: &Name) -> bool {
        self.policy_names.insert(name.clone())
    }

    /// Adds a policy under a name that [`Self::take_policy_name`] has taken. It is checked as the operator will check it.
    pub fn add_policy(&mut self, name: &str, spec: Value, place: &Place) -> anyhow::Result<()> {
        let object = GresPolicy::new(name, serde_json::from_value(spec).map_err(|cause| place.error(cause))?);
        Policy::parse(&object, self.now)
            .map_err(|invalid| place.error(format_args!("GresPolicy {name} would be refused: {invalid}")))?;
        self.add(&object)
    }

    /// Adds a policy that no pod names, and whose name therefore does not matter. It is `slurm.STEM`, or if that is
    /// taken `slurm.STEM.2` and so on.
    pub fn add_helper_policy(&mut self, stem: &str, spec: Value, place: &Place) -> anyhow::Result<()> {
        // A name that comes from Slurm has no dot, so these names cannot clash with a partition's or a QOS's.
        let mut name = Name::from(format!("slurm.{stem}"));
        let mut number = 1;
        while !self.take_policy_name(&name) {
            number += 1;
            name = format!("slurm.{stem}.{number}").into();
        }
        self.add_policy(&name, spec, place)
    }
}
