//! Tells what led to a fault: the cluster at that moment, and the lives of the pods that the fault names.

use std::collections::BTreeMap;
use std::fmt::Write;

use gres_operator::parse::time::{DAY, MINUTE, Seconds};
use gres_operator::simulation::history::Entry;
use gres_operator::simulation::outcome::{Life, Outcome};
use serde_json::Value;

use crate::START;
use crate::checker::history::{Pod, Record};

/// How many of a pod's last plans and reasons are told.
const LAST: usize = 3;

pub fn tell(fault: &str, history: &[Entry], outcome: &Outcome) -> String {
    let words = Vec::from_iter(fault.split([' ', ',', ':', '/']));
    let mut story = format!("  {fault}\n");
    let mut at = DAY;
    // The moment is the last time that the fault names. All times are told as seconds from the start.
    for word in &words {
        if let Some(second) = second_of(word) {
            story = story.replace(word, &second.to_string());
            at = second;
        }
    }
    let mut latest = BTreeMap::new();
    for entry in history.iter().take_while(|entry| entry.at <= START + at) {
        let key =
            [&entry.object["kind"], &entry.object["metadata"]["name"]].map(|text| text.as_str().unwrap());
        latest.insert(key, entry);
    }
    for ([kind, name], entry) in latest {
        let line = match Record::read(kind, &entry.object) {
            Record::Pod(pod) if words.contains(&name) => describe(&pod) + &life(&outcome.pods[name], at),
            _ if entry.is_gone => continue,
            Record::Pod(pod) if !pod.is_finished => describe(&pod) + &state(&pod, &outcome.pods[name], at),
            Record::Node(node) => format!(
                "{} GPUs by device plugin, open: {}, since {}",
                node.load.gpu,
                node.is_open,
                entry.at - START
            ),
            Record::Slice { gpus, .. } => format!("{gpus} GPUs"),
            Record::Policy(_) | Record::Quota(_) => entry.object["spec"].to_string(),
            Record::Booking(booking) if !booking.shares.is_empty() => {
                let nodes = entry.object["status"]["nodes"].as_array().into_iter().flatten();
                let shares = Value::from_iter(
                    nodes.map(|node| format!("{} {}", node["name"], node["tres"]).replace('"', "")),
                );
                let window = [booking.start, booking.end].map(|time| time as i64 - START);
                format!("{window:?} {shares}, flags {}, lends: {}", booking.flags, booking.lends)
            }
            Record::Handover { is_flagged } => format!("at {}, flagged: {is_flagged}", entry.at - START),
            _ => continue,
        };
        writeln!(story, "    {kind} {name}: {line}").unwrap();
    }
    story + &around(outcome, at)
}

/// The pods that came, started or ended within a minute of the moment.
fn around(outcome: &Outcome, at: Seconds) -> String {
    let mut events = Vec::new();
    for (name, life) in &outcome.pods {
        events.push((life.created, format!("{name} is created")));
        events.extend(
            life.started.as_ref().map(|place| (place.at, format!("{name} starts on {}", place.node))),
        );
        events.extend(life.evicted.as_ref().map(|said| (said.at, format!("{name} is evicted"))));
        events.extend(life.ended.map(|at| (at, format!("{name} ends"))));
    }
    events.retain(|(time, _)| (time - at).abs() <= MINUTE);
    events.sort_by_key(|(time, _)| *time);
    events.iter().map(|(time, text)| format!("    At {time}, {text}\n")).collect::<Vec<_>>().concat()
}

fn second_of(word: &str) -> Option<Seconds> {
    let time = word.parse::<f64>().ok()? as i64;
    (START..START + 30 * DAY).contains(&time).then_some(time - START)
}

fn describe(pod: &Pod) -> String {
    let mut traits =
        vec![format!("{}/{}, {} GPUs, {} CPUs", pod.namespace, pod.user, pod.load.gpu, pod.load.cpu / 1000)];
    traits.extend(pod.limit.map(|limit| format!("limit {limit}+{}", pod.grace)));
    traits.extend((pod.min_runtime > 0.0).then(|| format!("minRuntime {}", pod.min_runtime)));
    traits.extend(pod.gang.as_ref().map(|(_, size)| format!("gang of {size}")));
    traits.extend(pod.named.as_ref().map(|name| format!("names {name}")));
    traits.extend(pod.volume.as_ref().map(|name| format!("volume {name}")));
    traits.extend(pod.host_port.map(|port| format!("port {port}")));
    traits.extend(pod.selector.values().map(|value| format!("selects {value}")));
    let flags = [
        (pod.priority > 0, "urgent"),
        (pod.is_preemptible, "preemptible"),
        (pod.is_exclusive, "exclusive"),
        (pod.is_shy, "anti-affinity"),
        (pod.needs_dra, "claim"),
        (pod.asks_for_more, "tier"),
    ];
    traits.extend(flags.iter().filter(|(has, _)| *has).map(|(_, word)| word.to_string()));
    traits.join(", ")
}

fn state(pod: &Pod, life: &Life, at: Seconds) -> String {
    if let Some(node) = &pod.node {
        let leaving = if pod.leaving_by.is_some() { ", terminating" } else { "" };
        return format!(
            "; on {node} from {} until {}{leaving}",
            pod.bound_at as i64 - START,
            pod.gone_by() - START as f64
        );
    }
    let plan = life.plans.iter().rfind(|change| change.at <= at).and_then(|change| change.plan.as_ref());
    let plan = plan.map(|plan| format!(", planned on {} for {}", plan.node, plan.at)).unwrap_or_default();
    format!("; waits since {}{plan}", life.created)
}

fn life(life: &Life, at: Seconds) -> String {
    let mut events = vec![(life.created, "created".to_owned())];
    for said in
        life.told.iter().rev().filter(|said| said.at <= at).take(LAST).collect::<Vec<_>>().into_iter().rev()
    {
        events.push((said.at, format!("told {}", said.text.split(" preemption:").next().unwrap())));
    }
    for change in life.plans.iter().rev().filter(|change| change.at <= at).take(LAST) {
        let plan = change.plan.as_ref().map(|plan| format!("planned on {} for {}", plan.node, plan.at));
        events.push((change.at, plan.unwrap_or("no plan".into())));
    }
    events.extend(life.started.as_ref().map(|place| (place.at, format!("started on {}", place.node))));
    events.extend(life.evicted.as_ref().map(|said| (said.at, format!("evicted: {}", said.text))));
    events.extend(life.ended.map(|at| (at, "ended".into())));
    events.sort_by_key(|(at, _)| *at);
    events.iter().map(|(at, text)| format!("\n      {at:>6} {text}")).collect::<Vec<_>>().concat()
}
