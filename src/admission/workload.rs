//! What we read from a Job, a Deployment or the like, apart from the pod in its template.

use serde_json::Value;

use crate::api::keys;
use crate::parse::listed;

/// Whether it makes no pods for now, or another controller may change them or run them elsewhere.
pub fn is_held_back(workload: &Value) -> bool {
    let job = &workload["spec"]["jobTemplate"]["spec"];
    [&workload["spec"], job].iter().any(|spec| {
        spec["suspend"] == true
            || spec["paused"] == true
            || spec["replicas"] == 0
            || spec["managedBy"].as_str().is_some_and(|manager| manager != "kubernetes.io/job-controller")
    })
}

/// A workload's own metadata does not reach its pods.
pub fn misplaced_keys(workload: &Value, template: &Value, field: &str) -> Option<String> {
    let has = |object: &Value, key: &str| {
        let lists = ["annotations", "labels"].iter().filter_map(|list| object["metadata"][list].as_object());
        lists.flat_map(|list| list.keys()).any(|given| given.eq_ignore_ascii_case(key))
    };
    let misplaced: Vec<_> = keys::SET_BY_USER
        .iter()
        .filter(|key| {
            (has(workload, key) || has(&workload["spec"]["jobTemplate"], key)) && !has(template, key)
        })
        .collect();
    (!misplaced.is_empty()).then(|| {
        format!("{} has no effect where it is; put it in {field}.metadata.annotations", listed(misplaced))
    })
}

/// Leaves the template as if it had never had it.
pub fn take_annotation(template: &mut Value, key: &str) -> Option<Value> {
    let metadata = template.get_mut("metadata")?.as_object_mut()?;
    let annotations = metadata.get_mut("annotations")?.as_object_mut()?;
    let value = annotations.remove(key);
    if annotations.is_empty() {
        metadata.remove("annotations");
    }
    value
}

/// `kubectl rollout restart` changes the template, but not what it runs.
pub fn runs_the_same(old: &Value, new: &Value) -> bool {
    let [old, new] = [old, new].map(|template| {
        let mut template = template.clone();
        take_annotation(&mut template, keys::VOUCHED);
        take_annotation(&mut template, "kubectl.kubernetes.io/restartedAt");
        template
    });
    old == new
}
