//! The least that a policy has each pod ask for. A gang meets it if its total is the minimum times its pods.

use crate::model::cluster::Cluster;
use crate::model::gangs::MemberState;
use crate::model::pod::Pod;
use crate::model::policy::Policy;
use crate::parse::tres::Tres;
use crate::scheduling::refusal::Refusal;

/// How much of a TRES the pod is sure to get.
pub fn asked(cluster: &Cluster, pod: &Pod, tres: &Tres) -> i64 {
    let needed = pod.constraints().needs.iter().filter(|(need, _)| need.name == tres.name);
    needed.map(|&(_, amount)| amount).fold(cluster.catalog.count(&tres.name, &pod.least_amounts()), i64::max)
}

/// Checks the policies' minimums. Admission normally adds them, so this catches a pod that bypassed it. A pod
/// that is older than the policy is spared, since its requests cannot change.
pub fn meets_minimums(cluster: &Cluster, pod: &Pod, policies: &[&Policy]) -> Result<(), Refusal> {
    for policy in policies.iter().filter(|policy| policy.since < pod.created) {
        for (tres, minimum) in policy.pods.iter().flat_map(|rules| &rules.minimum) {
            // The binding webhook checks the GPUs of such claims, once they are allocated.
            let is_open = tres.is_gpu() && pod.claims.as_ref().is_some_and(|claims| claims.is_open_ended());
            let mut total = asked(cluster, pod, tres);
            if is_open || total >= *minimum {
                continue;
            }
            let mut pods = 1;
            let fellows = cluster
                .gangs
                .of(pod)
                .into_iter()
                .flat_map(|gang| gang.those(MemberState::Placed).chain(gang.needed()));
            for fellow in fellows.filter(|fellow| fellow.uid != pod.uid) {
                total = total.saturating_add(asked(cluster, fellow, tres));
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
