//! Workloads that can never start. The label `stuck` tells the checker that they excuse no other pod's wait.

use fastrand::Rng;
use gres_operator::sandbox::build::{self, Object};
use serde_json::json;

use crate::world;

#[derive(Clone, Copy)]
enum Mistake {
    Volume,
    VolumeInGang,
    NodeSelector,
    IncompleteGang,
    GangBeyondCluster,
}

const MISTAKES: [Mistake; 5] = [
    Mistake::Volume,
    Mistake::VolumeInGang,
    Mistake::NodeSelector,
    Mistake::IncompleteGang,
    Mistake::GangBeyondCluster,
];

/// The pods of one workload, some of which are under a cap.
pub fn workload(random: &mut Rng, name: &str) -> Vec<Object> {
    let (namespace, gpus) = random.choice([("other", 4), ("other", 8), ("capped", 2)]).unwrap();
    let pod = |index: usize| {
        let pod = build::pod(namespace, &format!("{name}-{index}")).gpus(gpus).grace(0);
        pod.label("stuck", "true").key("gres.dev/time", "15s")
    };
    let member = |index, size: usize| {
        pod(index).key("gres.dev/gang", name).key("gres.dev/gang-size", &size.to_string())
    };
    let volume = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "mistyped"}}]});
    match random.choice(MISTAKES).unwrap() {
        Mistake::Volume => vec![pod(0).spec(volume)],
        Mistake::VolumeInGang => vec![member(0, 2), member(1, 2).spec(volume)],
        Mistake::NodeSelector => {
            // Each asks for another amount of memory, so no two are alike.
            let mut lost = |index| {
                let pod = pod(index).asks("memory", format!("{}Mi", random.u16(100..1000)));
                pod.spec(json!({"nodeSelector": {"pool": "mistyped"}}))
            };
            vec![lost(0), lost(1), lost(2)]
        }
        Mistake::IncompleteGang => vec![member(0, 3), member(1, 3)],
        Mistake::GangBeyondCluster => {
            // The cluster has enough GPUs in all, but only its large nodes hold such a pod, and only one each.
            let size = world::LARGE_NODES + 1;
            let large = |index| member(index, size).gpus(5).with(json!({"metadata": {"namespace": "other"}}));
            (0..size).map(large).collect()
        }
    }
}
