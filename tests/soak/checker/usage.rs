//! The usage that the operator shows at the end is what the pods held, and is within the budget.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Report;
use super::history::{Change, GPU, Record};

/// GPU-seconds.
#[derive(Default)]
struct Usage {
    held: f64,
    /// What the manual allows the operator's figure to differ by.
    doubt: f64,
    /// Held on a node that was down, or in a grace period. Neither is funded.
    unfunded: f64,
}

pub fn check(changes: &[Change], gaps: &[(f64, f64)], report: &mut Report) {
    let (mut by_namespace, mut policies) = (BTreeMap::<&str, Usage>::new(), BTreeMap::new());
    for change in changes {
        match &change.record {
            Record::Policy(policy) => drop(policies.insert(change.name.as_str(), policy)),
            // One that its kubelet turned away never ran.
            Record::Pod(pod)
                if change.is_gone
                    && pod.node.is_some()
                    && (!pod.is_finished || pod.finished_at.is_some()) =>
            {
                let (gpus, end) = (pod.asks(GPU) as f64, pod.finished_at.unwrap_or(change.at.floor()));
                // A deletion has no time of its own, and one that no leader saw is estimated.
                let unseen = gaps.iter().find(|(from, until)| end > from - 10.0 && change.at < until + 3.0);
                let doubt = unseen.map_or(0.0, |(from, until)| {
                    let may_be_missed = if pod.bound_at > from - 3.0 { end - pod.bound_at } else { 0.0 };
                    may_be_missed.max((until - from + 12.0) / 2.0)
                }) + f64::from(pod.finished_at.is_none());
                let usage = by_namespace.entry(&pod.namespace).or_default();
                usage.held += gpus * (end - pod.bound_at).max(0.0);
                usage.doubt += gpus * doubt;
                usage.unfunded += gpus * (end - pod.bound_at - pod.limit.unwrap_or(f64::MAX)).max(0.0);
                usage.unfunded += gpus * (pod.started_at.unwrap_or(end) - pod.bound_at).max(0.0);
            }
            _ => {}
        }
    }
    let seconds =
        |minutes: &Value| 60.0 * minutes.as_f64().or_else(|| minutes.as_str()?.parse().ok()).unwrap_or(0.0);
    for (namespace, Usage { held, doubt, unfunded }) in by_namespace {
        let mut rows = policies["usage"]["status"]["usage"].as_array().into_iter().flatten();
        let shown = rows
            .find(|row| row["namespace"] == namespace)
            .map_or(0.0, |row| seconds(&row["tresMins"]["gpu"]));
        let account = format!(
            "{namespace} held {held} GPU-seconds, give or take {doubt:.0}, and is charged {shown:.0}"
        );
        eprintln!("{account}");
        report.check("usage", (shown - held).abs() <= doubt + 0.1, || account);
        if namespace == "grant" {
            let budget = seconds(&policies["grant"]["spec"]["pods"]["limits"]["grpTresMins"]["gpu"]);
            report.check("budget", held <= budget + doubt + unfunded, || {
                format!("{held} GPU-seconds of {budget}")
            });
        }
    }
}
