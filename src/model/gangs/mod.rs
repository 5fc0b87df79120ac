//! All the gangs that there are. The cache tells [`Gangs`] what becomes of each pod, and the queue asks each
//! [`Gang`] what it lacks.

mod gang;
mod member;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub use self::gang::{Gang, TIME_TO_REPLACE};
use self::member::Member;
pub use self::member::{MemberState, deadline};
use super::pod::Pod;
use crate::parse::Name;
use crate::parse::time::Time;

#[derive(Clone, Debug, Default)]
pub struct Gangs {
    /// By [`Membership::key`](super::pod::gang::Membership::key).
    by_key: BTreeMap<Name, Gang>,
    /// Each member's gang, by UID.
    keys: HashMap<Name, Name>,
    /// The keys of the gangs that have changed since the queue last looked.
    pub changed: BTreeSet<Name>,
}

impl Gangs {
    pub fn get(&self, key: &str) -> Option<&Gang> {
        self.by_key.get(key)
    }

    pub fn of(&self, pod: &Pod) -> Option<&Gang> {
        self.get(&pod.gang.as_ref()?.key)
    }

    /// Whether the pod can start only together with the other pods of its gang.
    pub fn starts_whole(&self, pod: &Pod) -> bool {
        self.of(pod).is_some_and(|gang| gang.lead().is_some())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Gang)> {
        self.by_key.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub fn member_uids(&self) -> impl Iterator<Item = &Name> {
        self.keys.keys()
    }

    fn member(&self, uid: &str) -> Option<&Member> {
        self.by_key.get(self.keys.get(uid)?)?.member(uid)
    }

    fn gang_of_mut(&mut self, uid: &str) -> Option<&mut Gang> {
        self.by_key.get_mut(self.keys.get(uid)?)
    }

    /// Notes what has become of a pod, if it belongs to a gang.
    pub fn set(&mut self, pod: &Arc<Pod>, state: MemberState) {
        let Some(membership) = &pod.gang else { return };
        let old_state = self.member(&pod.uid).map(|member| member.state);
        let state = match (old_state, state) {
            (Some(MemberState::BeingEvicted), MemberState::Placed) => MemberState::BeingEvicted,
            (Some(MemberState::BeingEvicted), MemberState::Lost(_)) => return self.remove(&pod.uid),
            (Some(MemberState::Lost(_)), MemberState::Lost(_)) => return,
            (Some(MemberState::Placed), MemberState::Lost(at)) => {
                MemberState::Lost(self.time_of_loss(pod, at))
            }
            // A list may show the victim before the other members of its run.
            (None | Some(MemberState::Waiting), MemberState::Placed)
                if self.of(pod).is_some_and(|gang| gang.is_of_evicted_run(pod)) =>
            {
                MemberState::BeingEvicted
            }
            _ => state,
        };
        self.keys.insert(pod.uid.clone(), membership.key.clone());
        let gang = self.by_key.entry(membership.key.clone()).or_default();
        let forgotten = gang.set_member(pod, state, membership.size);
        for uid in forgotten {
            self.keys.remove(&uid);
        }
        self.changed.insert(membership.key.clone());
    }

    /// A loss on a dead node dates from the node's failure. But a member that has got a node since then is of the
    /// same run as the lost pod, so the loss is dated no earlier than the gang's latest binding.
    fn time_of_loss(&self, pod: &Pod, failed_at: Time) -> Time {
        let Some(gang) = self.of(pod) else { return failed_at };
        let bindings = gang.in_state(MemberState::Placed).filter_map(|member| member.bound);
        bindings.fold(failed_at, Time::max)
    }

    /// Notes that a pod is being deleted or is gone, as of the time `at`.
    pub fn note_gone(&mut self, uid: &str, at: Time) {
        let Some(member) = self.member(uid).cloned() else { return };
        if member.keeps_node() {
            self.set(&member.pod, MemberState::Lost(at));
            return;
        }
        // A late launcher is a member while it runs and once it has ended, but leaves no loss or success behind.
        if member.is_late_launcher {
            self.remove(uid);
            return;
        }
        if matches!(member.state, MemberState::Lost(_)) {
            return;
        }
        if member.state == MemberState::Succeeded
            && let Some(gang) = self.gang_of_mut(uid)
        {
            gang.remember_success(&member.pod);
        }
        self.remove(uid);
    }

    /// Notes that we have evicted this pod. A gang goes whole, so the other members that have nodes must follow.
    pub fn note_evicted(&mut self, uid: &str, at: Time) {
        // Only the first eviction takes the others along. By the time that they follow, the first pod may have a
        // replacement, which is not to go too.
        let is_first = self.member(uid).is_some_and(|member| member.state != MemberState::BeingEvicted);
        if is_first && let Some(gang) = self.gang_of_mut(uid) {
            gang.begin_eviction(at);
        }
        self.remove(uid);
    }

    /// Notes that this pod, which was marked at the time `at`, is terminating or has ended. The members that had
    /// their nodes by then must follow, whichever leader evicted it.
    pub fn note_victim(&mut self, pod: &Pod, at: Time) {
        let Some(membership) = &pod.gang else { return };
        self.by_key.entry(membership.key.clone()).or_default().learn_of_eviction(at);
        self.changed.insert(membership.key.clone());
        self.remove(&pod.uid);
    }

    /// If the pod must follow the other members of its gang, the time at which we began to evict them.
    pub fn being_evicted_since(&self, pod: &Pod) -> Option<Time> {
        let is_being_evicted = self.member(&pod.uid)?.state == MemberState::BeingEvicted;
        if is_being_evicted { self.of(pod)?.evicted_at() } else { None }
    }

    fn remove(&mut self, uid: &str) {
        let Some(key) = self.keys.remove(uid) else { return };
        if let Some(gang) = self.by_key.get_mut(&key) {
            gang.remove_member(uid);
            if gang.is_empty() {
                self.by_key.remove(&key);
            }
        }
        self.changed.insert(key);
    }

    /// Forgets the lost and the deleted members of the gangs that are over.
    pub fn forget_idle(&mut self, now: Time) {
        for gang in self.by_key.values_mut() {
            let forgotten = gang.forget_if_idle(now);
            for uid in forgotten {
                self.keys.remove(&uid);
            }
        }
        self.by_key.retain(|_, gang| !gang.is_empty());
    }
}
