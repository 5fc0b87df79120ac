//! The least that a policy has each pod ask for. A gang meets a minimum if its total is at least the minimum times
//! the number of its pods.

use crate::model::cluster::Cluster;
use crate::model::gangs::MemberState;
use crate::model::pod::Pod;
use crate::model::policy::Policy;
use crate::parse::tres::Tres;
use crate::scheduling::refusal::Refusal;

/// How much of a TRES the pod is sure to get.
pub fn asked(cluster: &Cluster, pod: &Pod, tres: &Tres) -> i64 {
    let needed = pod.constraints().needs.iter().filter(|(need, _)| need.name == tres.name);
    let requested = cluster.catalog.count(&tres.name, &pod.least_amounts());
    needed.map(|&(_, amount)| amount).fold(requested, i64::max)
}

/// Checks the policies' minimums. Admission normally adds them, so this catches a pod that bypassed it. A pod
/// that is older than the policy is spared, since its requests cannot change.
pub fn meets_minimums(cluster: &Cluster, pod: &Pod, policies: &[&Policy]) -> Result<(), Refusal> {
    for policy in policies.iter().filter(|policy| policy.since < pod.created) {
        for (tres, minimum) in policy.pods.iter().flat_map(|rules| &rules.minimum) {
            // A claim may not say how many GPUs it takes. The binding webhook checks those once they are allocated.
            let is_open_ended =
                tres.is_gpu() && pod.claims.as_ref().is_some_and(|claims| claims.is_open_ended());
            let mut total = asked(cluster, pod, tres);
            if is_open_ended || total >= *minimum {
                continue;
            }
            let mut pods = 1;
            let gang = cluster.gangs.of(pod);
            let members =
                gang.into_iter().flat_map(|gang| gang.in_state(MemberState::Placed).chain(gang.needed()));
            for member in members.filter(|member| member.uid != pod.uid) {
                total = total.saturating_add(asked(cluster, member, tres));
                pods += 1;
            }
            if total < minimum.saturating_mul(pods as i64) {
                let policy = policy.name.clone();
                return Err(Refusal::BelowMinimum {
                    policy,
                    tres: tres.clone(),
                    minimum: *minimum,
                    asked: total,
                    pods,
                });
            }
        }
    }
    Ok(())
}
