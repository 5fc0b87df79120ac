//! The AdmissionReview envelope. Its objects stay raw JSON until a webhook parses them as the type it needs.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::cache::approval::Run;
use crate::cache::denial::Denial;
use crate::model::pod::submitter::Submitter;
use crate::parse::{Invalid, quoted};
use crate::runtime::endpoint::{Answer, Unanswered, parse};

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<'a> {
    uid: String,
    pub kind: Kind,
    #[serde(default)]
    pub sub_resource: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub name: String,
    /// The options of the operation, such as a deletion's grace period.
    #[serde(default)]
    pub options: Value,
    #[serde(default)]
    pub user_info: Submitter,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct Kind {
    pub kind: String,
}

impl<'a> Request<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Unanswered> {
        parse(body, "AdmissionReview").map(|Review { request }| request).map_err(Unanswered::Malformed)
    }

    pub fn object<T: Deserialize<'a>>(&self) -> Result<T, Invalid> {
        let object = self.object.ok_or_else(|| Invalid::new("request.object", "is missing"))?;
        parse(object.get().as_bytes(), "request.object")
    }

    pub fn old_object<T: Deserialize<'a>>(&self) -> Result<Option<T>, Invalid> {
        self.old_object.map(|old| parse(old.get().as_bytes(), "request.oldObject")).transpose()
    }

    pub(super) fn run(&self) -> Run {
        if self.dry_run { Run::Dry } else { Run::Real }
    }

    pub fn wrong_kind(&self) -> Denial {
        let message = format!("{} is not handled here", quoted(&self.kind.kind));
        Invalid::new("request.kind", message).into()
    }
}

#[derive(Default)]
pub struct Approval {
    pub patch: json_patch::Patch,
    pub warnings: Vec<String>,
}

impl Approval {
    /// Approves the object as changed from `before` to `after`.
    pub fn changing(before: &Value, after: &Value) -> Self {
        Self { patch: json_patch::diff(before, after), warnings: Vec::new() }
    }
}

impl From<kube::Error> for Denial {
    fn from(error: kube::Error) -> Self {
        Self::Unavailable(format!("gres-operator cannot read from the API server: {error}"))
    }
}

pub type Decision = Result<Approval, Denial>;

pub fn answer(request: &Request, decision: Decision) -> Answer {
    let mut response = json!({"uid": request.uid, "allowed": false});
    match decision {
        Ok(Approval { patch, warnings }) => {
            response["allowed"] = true.into();
            if !warnings.is_empty() {
                response["warnings"] = warnings.into();
            }
            if !patch.is_empty() {
                response["patchType"] = "JSONPatch".into();
                response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
            }
        }
        Err(Denial::Refused(message)) => response["status"] = json!({"code": 403, "message": message}),
        Err(Denial::Invalid(invalid)) => {
            response["status"] = json!({"code": 403, "message": invalid.to_string()})
        }
        Err(Denial::Unfit(refusal)) => {
            response["status"] = json!({"code": 403, "message": refusal.to_string()})
        }
        Err(Denial::Unavailable(message)) => response["status"] = json!({"code": 503, "message": message}),
        Err(Denial::NeedsLeader) => return Err(Unanswered::NeedsLeader),
    }
    let review =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Ok(review.to_string().into())
}
