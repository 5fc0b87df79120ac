//! Simulates the kubelet of every node. No container runs, but each pod's status changes as if one did.

mod claims;
mod nodes;
mod pods;
mod run;
mod status;
mod writer;

use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};

use self::pods::Pods;
use crate::api::objects::{NodeObject, PodObject};

pub async fn run(client: Client) {
    let mut node_events =
        watcher(Api::<NodeObject>::all(client.clone()), watcher::Config::default()).default_backoff().boxed();
    let bound = watcher::Config::default().fields("spec.nodeName!=");
    let mut pod_events = watcher(Api::<PodObject>::all(client.clone()), bound).default_backoff().boxed();
    let mut pods = Pods::new(client.clone());
    let mut listed = Vec::new();
    loop {
        tokio::select! {
            // Node events go first, so that a pod is checked against its node as the scheduler saw it.
            biased;
            Some(event) = node_events.next() => match event {
                Ok(watcher::Event::Apply(node) | watcher::Event::InitApply(node)) => {
                    if let Some(report) = nodes::report(&client, &node) {
                        pods.spawn(report);
                    }
                    pods.set_node(node.name_any(), Some(nodes::Machine::of(&node)));
                }
                Ok(watcher::Event::Delete(node)) => pods.set_node(node.name_any(), None),
                _ => {}
            },
            Some(event) = pod_events.next() => match event {
                Ok(watcher::Event::Init) => listed.clear(),
                Ok(watcher::Event::InitApply(pod)) => listed.push(pod),
                Ok(watcher::Event::Apply(pod)) => pods.apply(pod),
                Ok(watcher::Event::Delete(pod)) => pods.remove(&pod),
                Ok(watcher::Event::InitDone) => pods.replace_all(std::mem::take(&mut listed)),
                Err(_) => {}
            },
            else => return,
        }
    }
}
