//! What a scheduler said of a pod that it found no node for.
//!
//! Only the scheduler knows of volumes, ports and affinity between pods. Ours checks room last, so if it says that
//! some node is short of room, nothing else keeps the pod off that node.

use crate::api::objects::PodObject;

/// kube-scheduler's words for a lack of room, and our own.
const ROOM: [&str; 4] = ["Insufficient ", "Too many pods", "Resources: ", "ReqNodeNotAvail, "];
/// Its words for what we cannot see.
const UNSEEN: [&str; 4] = ["affinity rules", "volume", "free ports", "topology spread"];
const NO_VICTIMS: [&str; 2] = ["preemption: 0/", "preemptionPolicy=Never"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Diagnosis {
    /// On some node the pod lacks only room.
    pub lacks_room: bool,
    /// It tried the pod without every pod that it might preempt, and found no node even so, or it may preempt none.
    pub is_beyond_preemption: bool,
    /// Stands for what else is in the way on other nodes, if that is something we cannot see. We are not told which nodes.
    pub unseen: Option<u64>,
}

impl Diagnosis {
    pub fn of(object: &PodObject) -> Self {
        let message = scheduler_said(object);
        let clauses = message.trim_end_matches('.').split([',', ':']);
        let unseen: Vec<_> = clauses
            .filter(|clause| UNSEEN.iter().any(|words| clause.to_ascii_lowercase().contains(words)))
            .collect();
        Self {
            lacks_room: ROOM.iter().any(|words| message.contains(words)),
            is_beyond_preemption: NO_VICTIMS.iter().any(|words| whole_message(object).contains(words)),
            unseen: (!unseen.is_empty()).then(|| crate::parse::digest(unseen)),
        }
    }
}

fn whole_message(object: &PodObject) -> &str {
    object.condition("PodScheduled").map_or("", |said| &said.message)
}

/// Without what follows about DRA claims and preemption.
pub fn scheduler_said(object: &PodObject) -> &str {
    [" no new claims", " preemption:"]
        .iter()
        .fold(whole_message(object), |text, rest| text.split(rest).next().unwrap_or(text))
}
