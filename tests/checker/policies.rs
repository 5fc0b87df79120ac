//! The rules of a GresPolicy, as far as the soak and the simulator write them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::history::{GPU, Node, Pod, ResourceList, quantities, strings};

#[derive(Clone, Debug)]
pub struct Policy {
    pub name: String,
    namespaces: Namespaces,
    pub per: Per,
    /// `grpTres`, by the names of resources.
    pub caps: ResourceList,
    pub most_per_pod: ResourceList,
    pub minimum: ResourceList,
    /// In GPU-seconds.
    pub budget: Option<f64>,
    /// Its budget is reset or topped up, which the checker does not follow.
    pub budget_varies: bool,
    pub has_fair_share: bool,
    pub allowance: Option<Allowance>,
    node_labels: BTreeMap<String, String>,
    headroom_per_gpu: ResourceList,
    pub status: Value,
}

/// The GPUs that may be booked for one instant.
#[derive(Clone, Debug)]
pub struct Allowance {
    pub of_namespace: i64,
    pub of_user: i64,
}

#[derive(Clone, Debug)]
enum Namespaces {
    Only(Vec<String>),
    AllBut(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Per {
    Policy,
    Namespace,
    User,
}

fn tres(map: &Value) -> ResourceList {
    let mut amounts = quantities(map);
    if let Some(gpus) = amounts.remove("gpu") {
        amounts.insert(GPU.into(), gpus);
    }
    amounts
}

impl Namespaces {
    fn read(pods: &Value) -> Self {
        for field in ["selector", "within", "optIn"] {
            assert!(pods[field].is_null(), "the checker cannot read pods.{field}");
        }
        let selector = &pods["namespaceSelector"];
        if selector.is_null() {
            return Self::Only(strings(&pods["namespaces"]));
        }
        let expression = &selector["matchExpressions"][0];
        assert!(
            expression.is_null() || expression["operator"] == "NotIn",
            "the checker cannot read {selector}"
        );
        Self::AllBut(strings(&expression["values"]))
    }
}

impl Policy {
    pub fn read(object: &Value) -> Self {
        let pods = &object["spec"]["pods"];
        let nodes = &object["spec"]["nodes"];
        let limits = &pods["limits"];
        let bookable = |field: &str| tres(&pods["bookings"][field]).get(GPU).copied().unwrap_or(i64::MAX);
        Self {
            name: object["metadata"]["name"].as_str().unwrap().into(),
            namespaces: Namespaces::read(pods),
            per: match limits["per"].as_str() {
                Some("Namespace") => Per::Namespace,
                Some("User") => Per::User,
                _ => Per::Policy,
            },
            caps: tres(&limits["grpTres"]),
            most_per_pod: tres(&limits["maxTresPerPod"]),
            minimum: tres(&pods["minimum"]),
            budget: tres(&limits["grpTresMins"]).get(GPU).map(|&minutes| 60.0 * minutes as f64),
            budget_varies: limits["resetPeriod"].is_string() || limits["extra"][0].is_object(),
            has_fair_share: pods["fairShare"].is_object(),
            allowance: pods["bookings"].is_object().then(|| Allowance {
                of_namespace: bookable("maxTres"),
                of_user: bookable("maxTresPerUser"),
            }),
            node_labels: serde_json::from_value(nodes["selector"]["matchLabels"].clone()).unwrap_or_default(),
            headroom_per_gpu: tres(&nodes["headroom"]["perGpu"]),
            status: object["status"].clone(),
        }
    }

    pub fn selects(&self, namespace: &str) -> bool {
        match &self.namespaces {
            Namespaces::Only(names) => names.iter().any(|name| name == namespace),
            Namespaces::AllBut(names) => names.iter().all(|name| name != namespace),
        }
    }

    /// Which of the policy's pools a pod is in, if the policy selects it.
    pub fn pool_of<'a>(&self, pod: &'a Pod) -> Option<&'a str> {
        self.selects(&pod.namespace).then_some(match self.per {
            Per::Policy => "",
            Per::Namespace => &pod.namespace,
            Per::User => &pod.user,
        })
    }

    pub fn share_a_pool(&self, one: &Pod, other: &Pod) -> bool {
        let pool = self.pool_of(one);
        pool.is_some() && pool == self.pool_of(other)
    }

    /// What pods without GPUs must leave of the node.
    pub fn headroom_on(&self, node: &Node) -> ResourceList {
        if !node.has_labels(&self.node_labels) {
            return ResourceList::new();
        }
        self.headroom_per_gpu
            .iter()
            .map(|(resource, each)| (resource.clone(), each * node.load.gpu))
            .collect()
    }
}
