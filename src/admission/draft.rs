//! A pod during its admission.
//!
//! The rules read and change the pod's record, [`Draft::pod`], which is parsed once. The record has only the sum
//! of the containers' requests, so a rule that adds to a container goes through [`Draft::edit_spec`], which counts
//! them again. Only a pod that may use DRA is parsed again for that.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::claims;
use super::containers::set_amount;
use super::request::{Missing, Pass, Refused, Request};
use crate::api::keys;
use crate::api::objects::{PodObject, PodSpec};
use crate::model::cluster::Cluster;
use crate::model::pod::claims::PodClaims;
use crate::model::pod::user_keys::PodKeys;
use crate::model::pod::{Pod, requests};
use crate::model::resource_list::ResourceList;
use crate::parse::tres::{self, Tres};
use crate::parse::{Invalid, Name};

/// What stands between the notes in `gres.dev/changes`.
pub const NOTE_SEPARATOR: &str = "; ";

pub struct Draft<'a> {
    pub cluster: &'a Cluster,
    pub request: Request<'a>,
    pub user_keys: &'a PodKeys,
    /// The pod with what has been decided so far.
    pub pod: Arc<Pod>,
    /// The index of the container that gets what is added.
    pub target: usize,
    /// The node that has room now for the tiers or the exclusive requests that were chosen.
    pub promised_node: Option<Name>,
    /// It is a GPU pod, and no node or template has a GPU. So we cannot tell what its node will have.
    pub awaits_unknown_node: bool,
    object: &'a mut PodObject,
    /// Our own annotations as the pod came with them. Anyone could have written them.
    earlier: BTreeMap<String, String>,
    edits: Edits,
}

/// What is to be written on the pod, beside what its record says.
#[derive(Default)]
pub struct Edits {
    pub annotations: Vec<(String, String)>,
    /// What was changed and by which rule, in words for the user.
    pub notes: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(
        cluster: &'a Cluster,
        object: &'a mut PodObject,
        user_keys: &'a PodKeys,
        request: Request<'a>,
        target: usize,
        earlier: BTreeMap<String, String>,
    ) -> Self {
        let mut pod = cluster.parse_new_pod(object);
        // Until `exclusive::take_a_node` has run, the pod must fit a node without asking for all of it.
        pod.constraints_mut().unshaped = true;
        let mut edits = Edits::default();
        if request.pass == Pass::Second
            && let Some(changes) = earlier.get(keys::CHANGES)
        {
            edits.notes = changes.split(NOTE_SEPARATOR).map(str::to_owned).collect();
        }
        Self {
            cluster,
            request,
            user_keys,
            pod: Arc::new(pod),
            target,
            promised_node: None,
            awaits_unknown_node: false,
            object,
            earlier,
            edits,
        }
    }

    pub fn into_parts(self) -> (&'a mut PodObject, Edits) {
        (self.object, self.edits)
    }

    pub fn object(&self) -> &PodObject {
        self.object
    }

    pub fn pod_mut(&mut self) -> &mut Pod {
        Arc::make_mut(&mut self.pod)
    }

    /// Changes the pod's containers, volumes or affinity, and counts the record's amounts, claims and volumes again.
    /// The record keeps the affinity that the pod came with.
    pub fn edit_spec<T>(&mut self, edit: impl FnOnce(&mut PodSpec) -> T) -> T {
        let result = edit(&mut self.object.spec);
        let pod = Arc::make_mut(&mut self.pod);
        pod.amounts = requests::of_pod(self.object);
        pod.claims = None;
        pod.constraints_mut().has_volumes = self.object.spec.has_volumes();
        if claims::may_use_dra(self.cluster, self.object, &pod.amounts) {
            let counted = self.cluster.parse_new_pod(self.object);
            pod.amounts = counted.amounts;
            pod.claims = counted.claims;
        }
        result
    }

    /// The value that one of our annotations had when the pod came.
    pub fn earlier(&self, key: &str) -> Option<&str> {
        self.earlier.get(key).map(String::as_str)
    }

    /// Whether this is a second pass, or the pod is a copy of an admitted pod.
    pub fn was_admitted_before(&self) -> bool {
        self.earlier(keys::ADMISSION).is_some()
    }

    /// Whether the pod is a copy of an admitted pod, whose notes tell of a change that `is_it` accepts.
    pub fn is_copy_with_note(&self, is_it: impl Fn(&str) -> bool) -> bool {
        let notes = self.earlier(keys::CHANGES).unwrap_or_default();
        self.request.pass == Pass::First && notes.split(NOTE_SEPARATOR).any(is_it)
    }

    pub fn annotate(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.edits.annotations.push((key.into(), value.into()));
    }

    /// Tells the user of a change, once.
    pub fn note(&mut self, change: String) {
        if !self.edits.notes.contains(&change) {
            self.edits.notes.push(change);
        }
    }

    pub fn forget_notes(&mut self, ending: &str) {
        self.edits.notes.retain(|change| !change.ends_with(ending));
    }

    /// The TRES that the pod's node must offer, in order.
    pub fn needs(&self) -> impl Iterator<Item = &Tres> + Clone {
        self.pod.constraints().needs.iter().map(|(tres, _)| tres)
    }

    /// How much of a TRES the pod's node must offer.
    pub fn need(&self, tres: &Tres) -> i64 {
        self.pod.constraints().needs.iter().find(|(need, _)| need == tres).map_or(0, |(_, amount)| *amount)
    }

    /// With an amount of 0, the node must only have the TRES, such as a GPU of the type in `gpu:a100`.
    pub fn set_need(&mut self, tres: &Tres, amount: i64) {
        let needs = &mut self.pod_mut().constraints_mut().needs;
        match needs.binary_search_by(|(need, _)| need.cmp(tres)) {
            Ok(index) => needs[index] = (tres.clone(), amount),
            Err(index) => needs.insert(index, (tres.clone(), amount)),
        }
    }

    pub fn raise_need(&mut self, tres: &Tres, amount: i64) {
        self.set_need(tres, amount.max(self.need(tres)));
    }

    pub fn drop_needs(&mut self, is_dropped: impl Fn(&Tres) -> bool) {
        self.pod_mut().constraints_mut().needs.retain(|(need, _)| !is_dropped(need));
    }

    /// The pod's requests, with the fewest GPUs that its claims could give.
    pub fn amounts(&self) -> ResourceList {
        self.pod.least_amounts().into_owned()
    }

    /// The pod's claims, if they may give more GPUs than [`Self::amounts`] has. They cannot on a cluster where
    /// DRA serves none.
    pub fn open_ended_claims(&self) -> Option<&PodClaims> {
        let claims = self.pod.claims.as_deref()?;
        let may_give_more =
            claims.is_open_ended() && self.cluster.gpus().any(|(gpu, _)| gpu.source.has_dra());
        may_give_more.then_some(claims)
    }

    /// Refuses the pod if we cannot tell how many GPUs its claims give, and so how many `key` should add.
    pub fn require_readable_claims(&self, key: &str) -> Result<(), Refused> {
        let Some(cause) = self.open_ended_claims().and_then(|claims| claims.why_uncountable.as_ref()) else {
            return Ok(());
        };
        Err(Missing::Claim
            .because(Invalid::new(key, format!("cannot tell how many GPUs to add, as {cause}"))))
    }

    /// The name under which `rule` can add a resource to the pod.
    pub fn name_to_request(&self, resource: &str, rule: &str) -> Result<String, Invalid> {
        let name = claims::name_to_request(self.cluster, resource, &self.pod.constraints().needs);
        name.map(str::to_owned).map_err(|cause| Invalid::new(rule, cause))
    }

    /// Raises the pod's amount of a resource to `total` by giving the target container the rest.
    pub fn raise(&mut self, resource: &str, total: i64, rule: &str) -> Result<(), Invalid> {
        let present = self.amounts().get(resource);
        if present >= total {
            return Ok(());
        }
        if requests::pod_level(self.object).has(resource) {
            let cause = format!("asks for less than {} {resource} ({rule})", tres::show(resource, total));
            return Err(Invalid::new("spec.resources", cause));
        }
        let claimed = present - requests::of_pod(self.object).get(resource);
        let added = total - claimed - requests::of_containers(self.object).running.get(resource);
        let resource = &self.name_to_request(resource, rule)?;
        let target = self.target;
        let container = &self.object.spec.containers[target];
        let amount = requests::asked(container.resources.as_ref()).get(resource).saturating_add(added);
        let shown = tres::show(resource, added);
        self.note(format!("added {shown} {resource} to container {} ({rule})", container.name));
        self.edit_spec(|spec| set_amount(&mut spec.containers[target], resource, amount));
        Ok(())
    }
}
