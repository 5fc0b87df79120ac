//! What a scheduler said about a pod that it found no node for.
//!
//! Our scheduler tells the extender which nodes suit a pod. So its message matters only if it found no such
//! node, and for the pods of other schedulers.

use crate::api::objects::PodObject;
use crate::parse::digest;

/// What kube-scheduler says of a node that has no free devices for a pod's claims.
pub const NO_DEVICES: &str = "cannot allocate all claims";
/// kube-scheduler's phrases for a lack of room. Our scheduler checks room last, if at all, so nothing else keeps the pod off
/// such a node.
const ROOM: [&str; 4] = ["Insufficient ", "Too many pods", "free ports", NO_DEVICES];
/// kube-scheduler's phrase for an obstacle that we cannot see, and that goes when other pods end.
const NEIGHBOURS: &str = "anti-affinity rules";
/// kube-scheduler's phrases for the obstacles that we cannot see.
const UNSEEN: [&str; 3] = ["affinity rules", "volume", "topology spread"];
/// kube-scheduler's phrases for a pod that preemption cannot help.
const NO_VICTIMS: [&str; 2] = ["preemption: 0/", "preemptionPolicy=Never"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "one message can say any of these things together")]
pub struct Diagnosis {
    /// A scheduler has tried the pod, and found it no node.
    pub is_unschedulable: bool,
    /// The message quotes the extender, so some node passed the scheduler's own filters.
    pub quotes_extender: bool,
    /// On some node, a lack of room is the pod's only obstacle.
    pub lacks_room: bool,
    /// On some node, the room that the pod lacks is DRA devices.
    pub lacks_devices: bool,
    /// On some node, an anti-affinity between this pod and other pods is in the way.
    pub has_neighbours_in_way: bool,
    /// Preemption by the scheduler cannot help. Either it found no node even without all the pods that this
    /// pod may preempt, or this pod may not preempt at all.
    pub is_beyond_preemption: bool,
    /// A hash of the obstacles on other nodes that we cannot see, such as volumes, if the message
    /// names any. The message does not say which nodes have them.
    pub unseen: Option<u64>,
}

impl Diagnosis {
    /// Whether only something that we cannot see keeps the pod waiting, so that no room would help it.
    pub fn has_only_unseen_obstacles(&self) -> bool {
        self.unseen.is_some() && !self.lacks_room && !self.quotes_extender
    }

    pub fn of(object: &PodObject) -> Self {
        let message = scheduler_message(object);
        let scheduled = object.condition("PodScheduled");
        Self {
            is_unschedulable: scheduled.is_some_and(|condition| condition.reason == "Unschedulable"),
            quotes_extender: our_reasons(message).next().is_some(),
            has_neighbours_in_way: message.contains(NEIGHBOURS),
            lacks_room: ROOM.iter().any(|words| message.contains(words)),
            lacks_devices: message.contains(NO_DEVICES),
            is_beyond_preemption: NO_VICTIMS.iter().any(|words| whole_message(object).contains(words)),
            unseen: digest_of_unseen(message),
        }
    }
}

/// A hash of the clauses of a message that name an obstacle which we cannot see, if there are any.
fn digest_of_unseen(message: &str) -> Option<u64> {
    let is_unseen = |clause: &&str| UNSEEN.iter().any(|words| clause.to_ascii_lowercase().contains(words));
    let clauses = message.trim_end_matches('.').split([',', ':']);
    let unseen: Vec<_> = clauses.filter(is_unseen).collect();
    if unseen.is_empty() { None } else { Some(digest(unseen)) }
}

/// The first words of the extender's refusals in a scheduler's message, which looks like
/// `0/9 nodes are available: 2 Resources: ..., 7 node(s) had ...`.
pub fn our_reasons(message: &str) -> impl Iterator<Item = &str> {
    let word_pairs = message.split(' ').zip(message.split(' ').skip(1));
    let after_counts = word_pairs.filter(|(count, _)| count.parse::<u32>().is_ok()).map(|(_, word)| word);
    let is_ours = |word: &&str| word.starts_with(char::is_uppercase) && word.chars().all(char::is_alphabetic);
    after_counts.filter_map(|word| word.strip_suffix([':', ','])).filter(is_ours)
}

fn whole_message(object: &PodObject) -> &str {
    object.condition("PodScheduled").map_or("", |condition| &condition.message)
}

/// The message of the pod's `PodScheduled` condition, without its last part about ResourceClaims and
/// preemption.
pub fn scheduler_message(object: &PodObject) -> &str {
    let mut message = whole_message(object);
    for start_of_last_part in [" no new claims", " still not schedulable", " preemption:"] {
        if let Some((before, _)) = message.split_once(start_of_last_part) {
            message = before;
        }
    }
    message
}
