//! What only one pod on a node can have: a host port, or the node's IMEX channel.

use serde::{Deserialize, Serialize};

use crate::api::objects::{ContainerPort, PodSpec};
use crate::parse::Name;

/// The DeviceClass of the claims that NVIDIA's ComputeDomains give their pods. A node has one such device.
pub const IMEX_CHANNEL_CLASS: &str = "compute-domain-default-channel.nvidia.com";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Singleton {
    HostPort(HostPort),
    ImexChannel,
}

impl Singleton {
    pub fn host_ports_of(spec: &PodSpec) -> Box<[Self]> {
        spec.host_ports().map(HostPort::parse).map(Self::HostPort).collect()
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::HostPort(port), Self::HostPort(other)) => port.conflicts_with(other),
            _ => self == other,
        }
    }
}

/// Ports conflict by the rules of kube-scheduler's NodePorts plugin.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostPort {
    pub number: i64,
    protocol: Name,
    /// `None` stands for all of the node's addresses.
    address: Option<Name>,
}

impl HostPort {
    fn parse(port: &ContainerPort) -> Self {
        let protocol = if port.protocol.is_empty() { "TCP" } else { &port.protocol };
        let is_on_all = ["", "0.0.0.0"].contains(&port.host_ip.as_str());
        Self {
            number: port.host_port,
            protocol: protocol.into(),
            address: if is_on_all { None } else { Some(Name::from(&port.host_ip)) },
        }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let shares_address =
            self.address.is_none() || other.address.is_none() || self.address == other.address;
        self.number == other.number && self.protocol == other.protocol && shares_address
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::Singleton;

    fn conflict(one: &Value, other: &Value) -> bool {
        let [one, other] =
            [one, other].map(|spec| Singleton::host_ports_of(&from_value(spec.clone()).unwrap()));
        one.iter().any(|port| other.iter().any(|taken| port.conflicts_with(taken)))
    }

    #[test]
    fn ports_conflict_if_number_protocol_and_address_agree() {
        let with = |port: Value| json!({"containers": [{"ports": [port]}]});
        let at = |address: &str| with(json!({"hostPort": 80, "hostIP": address}));
        let init = |policy: Value| json!({"initContainers": [{"restartPolicy": policy, "ports": [{"hostPort": 80}]}]});
        let plain = with(json!({"hostPort": 80}));
        let udp = with(json!({"hostPort": 80, "protocol": "UDP"}));
        let inner = with(json!({"containerPort": 80}));
        for (one, other, expected) in [
            (&plain, &with(json!({"hostPort": 80, "protocol": "TCP"})), true),
            (&plain, &with(json!({"hostPort": 81})), false),
            (&plain, &udp, false),
            (&udp, &udp, true),
            (&plain, &at("10.0.0.1"), true),
            (&at("0.0.0.0"), &at("10.0.0.1"), true),
            (&at("10.0.0.1"), &at("10.0.0.1"), true),
            (&at("10.0.0.2"), &at("10.0.0.1"), false),
            (&plain, &init(json!("Always")), true),
            (&plain, &init(Value::Null), false),
            (&inner, &inner, false),
        ] {
            assert_eq!(conflict(one, other), expected, "{one} and {other}");
            assert_eq!(conflict(other, one), expected, "{other} and {one}");
        }
    }
}
