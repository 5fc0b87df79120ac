//! What is stored in the API server: our three custom resources, the keys on a pod, and the
//! parts of Pods and Nodes that we read.
//!
//! These types hold text as the user wrote it. [`crate::model`] parses it.

// Clippy takes the printer columns of a CustomResource for repeated attributes.
#![allow(clippy::duplicated_attributes)]

pub mod keys;
pub mod objects;
pub mod policy;
pub mod reservation;
pub mod selector;
pub mod tiered;

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use policy::GresPolicy;
pub use reservation::GpuReservation;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
pub use tiered::TieredResource;

pub fn crds() -> [CustomResourceDefinition; 3] {
    [GpuReservation::crd(), GresPolicy::crd(), TieredResource::crd()]
}

/// A number or a string. Kubernetes' own `IntOrString` stops at 32 bits, short of a node's memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Scalar {
    Number(serde_json::Number),
    Text(String),
    /// The parsers refuse it. It must not stop a watch if it is stored all the same.
    Other(serde_json::Value),
}

impl Scalar {
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Number(number) => number.to_string().into(),
            Self::Text(text) => text.into(),
            Self::Other(value) => value.to_string().into(),
        }
    }
}

impl JsonSchema for Scalar {
    fn schema_name() -> Cow<'static, str> {
        "Scalar".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "x-kubernetes-int-or-string": true, "maxLength": 64 })
    }
}

/// Amounts by TRES name.
pub type TresMap = BTreeMap<String, Scalar>;

/// A schema that also takes 0.25, which an int-or-string does not. CEL cannot see such a field.
fn loose(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
}

fn loose_map(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "object", "maxProperties": 16, "additionalProperties": loose(generator) })
}
