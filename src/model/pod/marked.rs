//! The pods that have our [mark](super::mark), and the ages that they leave to their replacements.

use std::collections::{HashMap, HashSet};

use super::Pod;
use super::mark::{OnEviction, inherited_age};
use crate::api::objects::PodObject;
use crate::parse::Name;
use crate::parse::time::{MINUTE, Seconds, Time};

/// How long a victim's age is kept after its end. A Job that backs off for other failures waits up to 10 minutes.
const KEEP_AGE: Seconds = 15 * MINUTE;

#[derive(Default)]
pub struct MarkedPods {
    /// The marked pods that have not ended, by UID.
    marks: HashMap<Name, Mark>,
    ages: HashMap<Controller, KeptAge>,
}

struct Mark {
    at: Time,
    /// The controller whose new pods get this pod's age.
    controller: Option<Controller>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Controller {
    namespace: Name,
    uid: Name,
}

impl Controller {
    fn of(object: &PodObject) -> Option<Self> {
        let namespace = object.metadata.namespace.as_deref()?.into();
        Some(Self { namespace, uid: Name::from(&object.controller()?.uid) })
    }
}

struct KeptAge {
    queued_since: Time,
    /// The UIDs of the controller's marked pods that have not ended.
    victims: HashSet<Name>,
    /// Until when the age is kept for the victims that have ended.
    until: Time,
}

impl KeptAge {
    fn is_kept(&self, now: Time) -> bool {
        !self.victims.is_empty() || now < self.until
    }
}

impl MarkedPods {
    pub fn uids(&self) -> impl Iterator<Item = &Name> {
        self.marks.keys()
    }

    pub fn marked_at(&self, uid: &str) -> Option<Time> {
        self.marks.get(uid).map(|mark| mark.at)
    }

    /// The age in the queue that this new pod takes over from an evicted pod of its controller.
    pub fn age_for(&self, object: &PodObject, now: Time) -> Option<Time> {
        let age = self.ages.get(&Controller::of(object)?)?;
        age.is_kept(now).then_some(age.queued_since)
    }

    pub fn note_marked(&mut self, pod: &Pod, object: &PodObject, at: Time) {
        let controller = if pod.on_eviction == OnEviction::Requeue { Controller::of(object) } else { None };
        // The pod may have had another controller when we last saw it.
        self.note_unmarked(&pod.uid);
        if let Some(controller) = &controller {
            let queued_since = inherited_age(object).unwrap_or(pod.created);
            let fresh = KeptAge { queued_since, victims: HashSet::new(), until: 0 };
            let age = self.ages.entry(controller.clone()).or_insert(fresh);
            age.queued_since = age.queued_since.min(queued_since);
            age.victims.insert(pod.uid.clone());
        }
        self.marks.insert(pod.uid.clone(), Mark { at, controller });
    }

    pub fn note_unmarked(&mut self, uid: &str) {
        self.remove(uid);
    }

    pub fn note_ended(&mut self, uid: &str, at: Time) {
        if let Some(age) = self.remove(uid) {
            age.until = age.until.max(at + KEEP_AGE);
        }
    }

    /// Forgets the pod, and returns the age that it had a part in.
    fn remove(&mut self, uid: &str) -> Option<&mut KeptAge> {
        let age = self.ages.get_mut(&self.marks.remove(uid)?.controller?)?;
        age.victims.remove(uid);
        Some(age)
    }

    pub fn forget_old_ages(&mut self, now: Time) {
        self.ages.retain(|_, age| age.is_kept(now));
    }
}
