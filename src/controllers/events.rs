//! Events. Each is named after what it says, so a new leader cannot say the same thing twice.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Api;
use kube::api::PostParams;

use super::succeeded;
use crate::operator::Operator;
use crate::rules::pod::Pod;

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

    pub async fn publish(self, operator: &Operator) {
        self.publish_with(&operator.client).await;
    }

    pub async fn publish_with(self, client: &kube::Client) {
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
