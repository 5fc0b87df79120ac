//! Which pods use which claims and templates, and what we remember of the claims that no pod uses.

use std::collections::{HashMap, HashSet};

use crate::model::now::Monotonic;
use crate::model::pod::Pod;
use crate::parse::Name;

#[derive(Default)]
pub struct ClaimIndex {
    /// The UIDs of the pods that refer to each key. A claim and a template may have the same key, which only
    /// costs a needless recount.
    users: HashMap<Name, HashSet<Name>>,
    /// The allocated claims that no pod on a node has, by key.
    pub(super) strays: HashMap<Name, Stray>,
    /// When each entry of the cluster's `refused_allocations` was last added to.
    pub(super) refused_at: HashMap<Name, Monotonic>,
}

pub(super) struct Stray {
    pub(super) since: Monotonic,
    /// The UIDs of the pods that have the claim, and that have finished or were refused a node.
    pub(super) not_needed_by: Vec<Name>,
    /// The node on which its GPUs are counted as used, once they are.
    pub(super) counted_on: Option<Name>,
}

impl ClaimIndex {
    pub(in crate::cache) fn update(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        if let Some(old) = old {
            for key in keys_used_by(old) {
                self.remove_user(key, &old.uid);
            }
        }
        if let Some(new) = new {
            for key in keys_used_by(new) {
                self.users.entry(key.clone()).or_default().insert(new.uid.clone());
            }
        }
    }

    fn remove_user(&mut self, key: &Name, uid: &Name) {
        let Some(uids) = self.users.get_mut(key) else { return };
        let was_user = uids.remove(uid);
        if was_user && uids.is_empty() {
            self.users.remove(key);
        }
    }

    pub(super) fn users_of(&self, key: &str) -> impl Iterator<Item = &Name> {
        self.users.get(key).into_iter().flatten()
    }
}

/// The keys of a pod's claims, and of the templates from which no claim has been made for it yet.
fn keys_used_by(pod: &Pod) -> impl Iterator<Item = &Name> {
    pod.claims.iter().flat_map(|claims| {
        let unmade = claims.references.iter().filter(|reference| reference.claim.is_none());
        claims.claim_keys().chain(unmade.filter_map(|reference| reference.template.as_ref()))
    })
}
