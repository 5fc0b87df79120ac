//! Who created a pod, or the workload that it comes from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::parse::Name;

/// A user as the API server authenticated them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Submitter {
    pub username: Name,
    pub groups: Vec<Name>,
    /// The UID and `extra` are needed only by an authorizer, so they are not stored on the pod.
    #[serde(skip_serializing)]
    pub uid: Option<Name>,
    #[serde(skip_serializing)]
    pub extra: Option<BTreeMap<Name, Vec<Name>>>,
}

impl Submitter {
    pub fn from_annotation(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn to_annotation(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// The user's name, unless the user is a ServiceAccount. Whoever may edit a namespace can act as any
    /// ServiceAccount in it.
    pub fn person(&self) -> Option<&Name> {
        if self.username.starts_with("system:serviceaccount:") { None } else { Some(&self.username) }
    }

    /// Whether this is one of the named controllers of kube-controller-manager.
    pub fn is_controller(&self, controllers: &[&str]) -> bool {
        if self.username == "system:kube-controller-manager" {
            return true;
        }
        let service_account = self.username.strip_prefix("system:serviceaccount:kube-system:");
        let controller = service_account.and_then(|name| name.strip_suffix("-controller"));
        controller.is_some_and(|controller| controllers.contains(&controller))
    }

    /// Whether this is a controller that copies pod templates on behalf of whoever wrote them. The submitter
    /// that such a template names was put there by our own webhook.
    pub fn acts_for_others(&self) -> bool {
        self.is_controller(&[
            "job",
            "cronjob",
            "deployment",
            "replicaset",
            "statefulset",
            "replication",
            "daemon-set",
        ])
    }
}
