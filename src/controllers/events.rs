//! Events. Each is named after what it says, so a new leader cannot say the same thing twice.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Api;
use kube::api::PostParams;
use tokio::sync::mpsc;

use super::{PARALLEL, succeeded};
use crate::rules::pod::Pod;

/// Beyond so many that wait to be written, Events are dropped.
const OUTBOX: usize = 10_000;

/// Writes Events in the background, so that no eviction or booking waits for one.
pub struct Outbox(mpsc::Sender<Notice>);

impl Outbox {
    pub fn start(client: kube::Client) -> Self {
        let (sender, mut receiver) = mpsc::channel::<Notice>(OUTBOX);
        let notices = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
        tokio::spawn(
            async move { notices.for_each_concurrent(PARALLEL, |notice| notice.publish(&client)).await },
        );
        Self(sender)
    }

    pub fn post(&self, notice: Notice) {
        if let Err(error) = self.0.try_send(notice) {
            tracing::warn!(%error, "cannot write an Event");
        }
    }

    /// Gives the Events that wait a moment to be written.
    pub async fn drain(&self, limit: Duration) {
        let _ = tokio::time::timeout(limit, self.0.reserve_many(OUTBOX)).await;
    }
}

pub struct Notice {
    pub about: ObjectReference,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Notice {
    pub fn to_pod(pod: &Pod, is_warning: bool, reason: &'static str, message: String) -> Self {
        let about = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(pod.namespace.to_string()),
            name: Some(pod.name.to_string()),
            uid: Some(pod.uid.to_string()),
            ..ObjectReference::default()
        };
        Self { about, is_warning, reason, message }
    }

    pub async fn publish(self, client: &kube::Client) {
        let digest = crate::digest((&self.about.uid, self.reason, &self.message));
        let name = self.about.name.as_deref().unwrap_or_default();
        let name = format!("{}.{:x}", name.get(..200).unwrap_or(name).trim_end_matches(['-', '.']), digest);
        let events = Api::namespaced(client.clone(), self.about.namespace.as_deref().unwrap_or("default"));
        let now = Some(Time(jiff::Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            involved_object: self.about,
            type_: Some(if self.is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(self.reason.into()),
            message: Some(self.message),
            source: Some(EventSource { component: Some("gres-operator".into()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Event::default()
        };
        succeeded("write an Event", &events.create(&PostParams::default(), &event).await);
    }
}
