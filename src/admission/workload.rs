//! What we read from a Job, a Deployment or the like, apart from the pod in its template.

use serde_json::{Value, json};

use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::pod::gang::name_by_labels;
use crate::model::pod::user_keys::PodKeys;
use crate::parse::listed;

/// Whether the workload makes no pods for now, or is managed by another controller, which may change its pods
/// or run them elsewhere.
pub fn is_held_back(workload: &Value) -> bool {
    let job = &workload["spec"]["jobTemplate"]["spec"];
    [&workload["spec"], job].iter().any(|spec| {
        spec["suspend"] == true
            || spec["paused"] == true
            || spec["replicas"] == 0
            || spec["managedBy"].as_str().is_some_and(|manager| manager != "kubernetes.io/job-controller")
    })
}

/// One more than a Deployment's replicas, if its rolling update may stop none of them before a new one runs.
pub fn surge(workload: &Value) -> Option<usize> {
    /// A Deployment with more replicas than this is not checked.
    const MOST: u64 = 5000;
    let replicas = workload["spec"]["replicas"].as_u64()?;
    let rolling_update = &workload["spec"]["strategy"]["rollingUpdate"];
    let given = &rolling_update["maxUnavailable"];
    let unavailable = given.as_u64().or_else(|| Some(percentage(given)?.saturating_mul(replicas) / 100))?;
    let may_surge = ![json!(0), json!("0%")].contains(&rolling_update["maxSurge"]);
    let must_surge = unavailable == 0 && may_surge && (1..=MOST).contains(&replicas);
    must_surge.then(|| replicas as usize + 1)
}

/// The number in a value such as `"25%"`.
fn percentage(value: &Value) -> Option<u64> {
    value.as_str()?.strip_suffix('%')?.parse().ok()
}

/// Warnings if the workload's controller would never make as many pods at once as its template's gang needs.
pub fn incomplete_gang(kind: &str, workload: &Value, template: &Value) -> Vec<String> {
    let pod: PodObject = serde_json::from_value(template.clone()).unwrap_or_default();
    let user_keys = PodKeys::parse(&pod.metadata).unwrap_or_default();
    let Some(size @ 2..) = user_keys.gang_size.map(|size| size as u64) else { return Vec::new() };
    let spec = &workload["spec"];
    let replicas = spec["replicas"].as_u64().unwrap_or(1);
    let mut warnings = Vec::new();
    if kind == "StatefulSet" && spec["podManagementPolicy"] != "Parallel" && replicas > 1 {
        warnings.push(format!(
            "its gang of {size} will wait for ever: with OrderedReady, a StatefulSet makes its second pod only once \
             the first is ready; create it with spec.podManagementPolicy: Parallel"
        ));
    }
    // A gang that has a name may get its other pods from other workloads, or from an earlier ReplicaSet.
    if user_keys.gang.is_some() || name_by_labels(&pod).is_some() {
        return warnings;
    }
    for field in count_fields(kind) {
        let given = workload.pointer(&format!("/{}", field.replace('.', "/"))).and_then(Value::as_u64);
        // A Job with no `completions` runs as many pods as its `parallelism` says. The other counts default to 1.
        let count = given.unwrap_or(if field.ends_with("completions") { size } else { 1 });
        // A count of 0 is how a workload is stopped on purpose.
        if (1..size).contains(&count) {
            warnings.push(format!(
                "its gang of {size} will wait for ever: {field} is {count}; raise that to {size}, or lower {}",
                keys::GANG_SIZE
            ));
        }
    }
    if kind == "Deployment" && spec["strategy"]["type"] != "Recreate" && replicas >= size {
        let at_once = first_step(&spec["strategy"]["rollingUpdate"], replicas);
        if at_once < size {
            warnings.push(format!(
                "a rolling update will wait for ever: it makes only {at_once} new pod(s) before one must be ready, and \
                 their gang needs {size}; set spec.strategy.type to Recreate"
            ));
        }
    }
    warnings
}

/// The fields that cap how many pods a workload has at once.
fn count_fields(kind: &str) -> &'static [&'static str] {
    match kind {
        "Job" => &["spec.parallelism", "spec.completions"],
        "CronJob" => &["spec.jobTemplate.spec.parallelism", "spec.jobTemplate.spec.completions"],
        "DaemonSet" => &[],
        _ => &["spec.replicas"],
    }
}

/// How many new pods a Deployment's rolling update makes while none of them is ready.
fn first_step(rolling_update: &Value, replicas: u64) -> u64 {
    const DEFAULT_PERCENT: u64 = 25;
    let hundredths_of_pods = |field: &str| {
        let given = &rolling_update[field];
        match given.as_u64() {
            Some(pods) => pods.saturating_mul(100),
            None => replicas.saturating_mul(percentage(given).unwrap_or(DEFAULT_PERCENT)),
        }
    };
    // Kubernetes rounds the first up and the second down, and replaces one pod if both come to 0.
    let surge = hundredths_of_pods("maxSurge").div_ceil(100);
    let unavailable = hundredths_of_pods("maxUnavailable") / 100;
    (surge + unavailable).max(1)
}

/// What begins the warning for a workload whose pods would be refused.
pub const WOULD_BE_REFUSED: &str = "its pods would be refused: ";

/// A warning if our keys are on the workload and its pod template does not say the same, since a workload's own
/// metadata does not reach its pods.
pub fn misplaced_keys(workload: &Value, template: &Value, field: &str) -> Option<String> {
    let is_misplaced = |key: &&&str| {
        let mut own = values_of(workload, key).chain(values_of(&workload["spec"]["jobTemplate"], key));
        own.any(|value| values_of(template, key).all(|in_template| in_template != value))
    };
    let misplaced: Vec<_> = keys::SET_BY_USER.iter().filter(is_misplaced).collect();
    (!misplaced.is_empty()).then(|| {
        format!("{} has no effect where it is; put it in {field}.metadata.annotations", listed(misplaced))
    })
}

/// What an object's annotations and labels give for one of our keys.
fn values_of<'a>(object: &'a Value, key: &'a str) -> impl Iterator<Item = &'a Value> {
    let lists = ["annotations", "labels"].into_iter().filter_map(|list| object["metadata"][list].as_object());
    lists.flatten().filter(|(given, _)| given.eq_ignore_ascii_case(key)).map(|(_, value)| value)
}

/// Removes an annotation and returns its value. An empty map is removed too, so that the template equals one
/// that never had the annotation.
pub fn take_annotation(template: &mut Value, key: &str) -> Option<Value> {
    let metadata = template.get_mut("metadata")?.as_object_mut()?;
    let annotations = metadata.get_mut("annotations")?.as_object_mut()?;
    let value = annotations.remove(key);
    if annotations.is_empty() {
        metadata.remove("annotations");
    }
    value
}

/// Whether two templates are equal apart from the annotations that do not change what runs: the one that
/// `kubectl rollout restart` sets, and `admission.gres.dev/vouched`.
pub fn runs_the_same(old: &Value, new: &Value) -> bool {
    let what_runs = |template: &Value| {
        let mut template = template.clone();
        take_annotation(&mut template, keys::VOUCHED);
        take_annotation(&mut template, "kubectl.kubernetes.io/restartedAt");
        template
    };
    what_runs(old) == what_runs(new)
}
