//! `explain`: why a pod waits, or what a running one was given.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use serde_json::{Map, Value};

use super::connection::{Target, snapshot};
use super::output::{self, Format};
use super::queue;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::grammar::time::Time;
use crate::grammar::{duration, hostlist, printable};
use crate::operator::now;
use crate::rules::fit::{Applicant, Pools};
use crate::rules::labels::Labels;
use crate::rules::load::Seat;
use crate::rules::node::Health;
use crate::rules::pod::Pod;
use crate::rules::refusal::Refusal;
use crate::rules::site::Tenancy;
use crate::rules::{Cluster, outlook};

/// How many different obstacles are listed.
const MOST: usize = 8;

/// A heading, and its lines.
type Facts = Vec<(&'static str, Vec<String>)>;

pub async fn run(target: &Target, name: &str, format: Format) -> anyhow::Result<String> {
    let client = target.connect().await?;
    let name = name.trim().trim_start_matches("pod/");
    let object = Api::<PodObject>::default_namespaced(client.clone()).get(name).await?;
    let mut cluster = snapshot(&client).await?.cluster;
    let namespace = Api::<Namespace>::all(client.clone()).get(client.default_namespace()).await?;
    cluster.namespaces.insert(namespace.name_any().into(), Labels::new(Some(namespace.labels())));
    let (pod, now) = (Arc::new(Pod::parse(&object, &cluster)), now());
    let noted = |key| {
        Vec::from_iter(object.annotation(key).into_iter().flat_map(|text| text.split("; ")).map(String::from))
    };
    let mut facts = vec![
        ("Pod", vec![format!("{}/{}", pod.namespace, pod.name)]),
        ("State", vec![queue::state(&pod, &object).into()]),
        ("TRES", vec![queue::tres(&cluster, &pod, &object)]),
        ("Changes", noted(keys::CHANGES)),
    ];
    if let Some(node) = &pod.node {
        let due = Seat::new(&pod, Tenancy::Bound, cluster.membership(&pod), now).due;
        let until = |name| format!("{name}, until {}", output::local(due));
        facts.extend([
            ("Node", vec![node.to_string()]),
            (
                "Reservation",
                pod.inside
                    .iter()
                    .map(
                        |name| {
                            if cluster.membership(&pod).is_some() { until(name) } else { name.to_string() }
                        },
                    )
                    .collect(),
            ),
            (
                "Time left",
                Vec::from_iter((!object.is_finished()).then(|| queue::time_left(&cluster, &pod, now))),
            ),
            (
                "Billed to",
                noted(keys::CHARGED_TO)
                    .iter()
                    .map(|names| format!("GresPolicy {names}, for its TRES"))
                    .collect(),
            ),
        ]);
    } else if !object.is_finished() {
        facts.extend(waiting(cluster, &pod, &object, now));
    }
    facts.retain(|(_, lines)| lines.iter().any(|line| !line.is_empty()));
    let fields: Map<_, _> = facts
        .iter()
        .map(|(heading, lines)| (heading.to_lowercase().replace(' ', "_"), Value::from(lines.join("\n"))))
        .collect();
    output::document(&fields, format, || {
        let fact = |(heading, lines): &(&str, Vec<String>)| {
            let lines = Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n                 ");
            format!("{:17}{lines}\n", format!("{heading}:"))
        };
        facts.iter().map(fact).collect()
    })
}

fn waiting(cluster: Cluster, pod: &Arc<Pod>, object: &PodObject, now: Time) -> Facts {
    let (reason, said) =
        (queue::reason(object), object.queued_for().unwrap_or(queue::scheduler_said(object)));
    let mut facts = vec![("Reason", vec![reason.to_owned()])];
    // Only the leader knows what a pool holds, and the scheduler has quoted it.
    let is_pooled = reason.starts_with("QOSGrp") || reason == "AccountingPolicy";
    let (mut by_obstacle, mut has_room) = (BTreeMap::<String, (Vec<&str>, Option<String>)>::new(), false);
    match Applicant::with(&cluster, pod, now, Pools::Ignored) {
        _ if pod.wishes().gated => {
            return [
                facts,
                vec![("Why", vec!["it has scheduling gates, which whoever added them must remove".into()])],
            ]
            .concat();
        }
        _ if is_pooled => {
            let help = "wait for your group's pods to end or its budget to reset, or ask for less; a shorter gres.dev/time needs less budget";
            return [facts, vec![("Why", vec![said.into()]), ("What would help", vec![help.into()])]]
                .concat();
        }
        Err(refusal) => drop(by_obstacle.insert(refusal.to_string(), (Vec::new(), help(&refusal, pod, now)))),
        Ok(applicant) => {
            for site in cluster.sites() {
                let (text, help) = match outlook::obstacle(&applicant, site) {
                    _ if site.node.health != Health::Up => ("the node is down or cordoned".into(), None),
                    _ if !outlook::is_candidate(pod, site) => {
                        ("the pod's selectors or tolerations rule the node out".into(), None)
                    }
                    Some(Refusal::NoRoom(short)) if site.capacity(&short.resource) < short.needs => {
                        (format!("the node has less {} than the pod needs", short.resource), None)
                    }
                    Some(refusal) => (refusal.to_string(), help(&refusal, pod, now)),
                    None => {
                        has_room = true;
                        ("there is room, so see what the scheduler said".into(), None)
                    }
                };
                by_obstacle.entry(text).or_insert((Vec::new(), help)).0.push(&site.node.name);
            }
        }
    }
    let mut obstacles: Vec<_> = by_obstacle.into_iter().collect();
    obstacles.sort_by_key(|(_, (nodes, help))| (help.is_none(), std::cmp::Reverse(nodes.len())));
    let line = |(text, (nodes, _)): &(String, (Vec<&str>, _))| match hostlist::compress(nodes.iter().copied())
    {
        list if list.is_empty() => text.clone(),
        list if list.len() > 40 => format!("{} nodes: {text}", nodes.len()),
        list => format!("{list}: {text}"),
    };
    let mut why: Vec<_> = obstacles.iter().take(MOST).map(line).collect();
    why.extend((obstacles.len() > MOST).then(|| format!("and {} other obstacles", obstacles.len() - MOST)));
    let mut helps = Vec::new();
    for help in obstacles.iter().take(MOST).filter_map(|(_, (_, help))| help.clone()) {
        helps.extend((!helps.contains(&help)).then_some(help));
    }
    facts.push(("Why", why));
    if has_room {
        let is_silent = said.is_empty() || object.queued_for().is_some();
        facts.push(("Scheduler said", vec![if is_silent { "nothing yet" } else { said }.into()]));
    } else {
        let start = outlook::expected_start(cluster, pod, now)
            .map(|at| format!("{}, unless another pod comes first", output::local(at)));
        facts.push(("Expected start", vec![start.unwrap_or("unknown".into())]));
        facts.push(("What would help", helps));
    }
    facts
}

fn help(refusal: &Refusal, pod: &Pod, now: Time) -> Option<String> {
    Some(match refusal {
        Refusal::Reserved { from: Some(from), .. } if from - now - pod.grace >= 120 => {
            format!(
                "a time limit (gres.dev/time) under {}, to be gone in time",
                duration::show((from - now - pod.grace) / 60 * 60)
            )
        }
        Refusal::Reserved { reservation, maintenance: false, .. } => {
            format!("access to reservation {reservation}, or its end")
        }
        Refusal::Reserved { reservation, .. } => format!("the end of maintenance {reservation}"),
        Refusal::NotBooked { reservation } => format!("see why: kubectl gres show reservation {reservation}"),
        Refusal::NotStarted { .. } => "wait, or create the pod again without gres.dev/reservation".into(),
        Refusal::Full { reservation, .. } => {
            format!("the end of another pod in {reservation}, or a larger reservation")
        }
        Refusal::Ended { .. } | Refusal::Deleted { .. } | Refusal::AccessDenied { .. } => {
            "create the pod again with another gres.dev/reservation, or none".into()
        }
        Refusal::NoRoom(short) | Refusal::Headroom { short, .. } => {
            format!("the end of other pods, or a request for less {}", short.resource)
        }
        Refusal::NoMemoryRequest { .. } => "a memory request".into(),
        Refusal::Taken | Refusal::NotEmpty => "the end of the pods on one node".into(),
        Refusal::Limit(_) => "a smaller or shorter pod".into(),
        Refusal::BelowMinimum { .. } | Refusal::TierGone(_) | Refusal::PartitionGone { .. } => {
            "create the pod again, so that the present rules apply".into()
        }
        Refusal::Outside { .. }
        | Refusal::Lacks(_)
        | Refusal::OutsidePartition { .. }
        | Refusal::OtherShape
        | Refusal::Handover => return None,
    })
}
