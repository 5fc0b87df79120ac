//! Gives the replacement of an evicted pod that pod's age in the queue.

use crate::admission::draft::Draft;
use crate::admission::request::Request;
use crate::api::keys;
use crate::model::pod::mark::OnEviction;
use crate::parse::time;

pub fn inherit(draft: &mut Draft) {
    let Request { user, marked_pods, now, .. } = draft.request;
    // Anyone can name a controller in `ownerReferences`, so the pod must come from the controller itself.
    if !user.acts_for_others() || draft.pod.on_eviction != OnEviction::Requeue {
        return;
    }
    let Some(queued_since) = marked_pods.age_for(draft.object(), now) else { return };
    draft.pod_mut().constraints_mut().queued_since = Some(queued_since);
    draft.annotate(keys::QUEUED_SINCE, time::show(queued_since));
}
