//! Fields that take a number or a string.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A number or a string. Kubernetes' own `IntOrString` has only 32 bits, which is too few for a node's
/// memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Scalar {
    Number(serde_json::Number),
    Text(String),
    /// Any other JSON value. Our parsers refuse it, but it must deserialize, or a stored object that has one
    /// would stop a watch.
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

/// A schema that also accepts a fraction such as 0.25, which an int-or-string does not. CEL rules cannot see
/// such a field.
pub fn loose(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
}

pub fn loose_map(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "object", "maxProperties": 16, "additionalProperties": loose(generator) })
}
