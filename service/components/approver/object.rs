//! A CertificateSigningRequest as the controller holds it.
//!
//! It keeps the JSON as it came, so that what is written back differs only in the new condition or certificate.

use std::borrow::Cow;

use k8s_openapi::{
    ClusterResourceScope,
    api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec as Spec},
};
use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{domain::time::rfc3339, infra::kubernetes::managed_fields::WithoutManagedFields};

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WithoutManagedFields<Value>")]
pub struct Object {
    metadata: ObjectMeta,
    /// `None` once it is denied, failed or signed, so that those cost little memory.
    pub open: Option<Open>,
}

#[derive(Clone, Debug)]
pub struct Open {
    pub spec: Spec,
    pub is_approved: bool,
    /// Written back whole. Its `resourceVersion` makes the write fail if another approver came first.
    json: Value,
}

impl Open {
    pub fn with_condition(&self, kind: &str, reason: &str, message: &str, now: i64) -> Value {
        let mut conditions = self.json["status"]["conditions"].as_array().cloned().unwrap_or_default();
        conditions.push(
            json!({"type": kind, "status": "True", "reason": reason, "message": message, "lastUpdateTime": rfc3339(now)}),
        );
        self.with_status("conditions", conditions.into())
    }

    pub fn with_status(&self, field: &str, value: Value) -> Value {
        let mut status = self.json["status"].as_object().cloned().unwrap_or_default();
        status.insert(field.to_owned(), value);
        let mut object = self.json.as_object().cloned().unwrap_or_default();
        object.insert("status".to_owned(), status.into());
        object.into()
    }
}

impl From<WithoutManagedFields<Value>> for Object {
    fn from(WithoutManagedFields(json): WithoutManagedFields<Value>) -> Self {
        let text = |field: &str| json["metadata"][field].as_str().map(String::from);
        let (name, uid, resource_version) = (text("name"), text("uid"), text("resourceVersion"));
        let conditions = json["status"]["conditions"].as_array().map(Vec::as_slice).unwrap_or_default();
        let is = |kind: &str| conditions.iter().any(|found| found["type"] == kind && found["status"] == "True");
        let (is_approved, is_done) =
            (is("Approved"), is("Denied") || is("Failed") || json["status"]["certificate"].is_string());
        let spec = if is_done { None } else { Spec::deserialize(&json["spec"]).ok() };
        Self {
            metadata: ObjectMeta { name, uid, resource_version, ..Default::default() },
            open: spec.map(|spec| Open { spec, is_approved, json }),
        }
    }
}

impl Resource for Object {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        CertificateSigningRequest::kind(&())
    }

    fn group((): &()) -> Cow<'_, str> {
        CertificateSigningRequest::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        CertificateSigningRequest::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        CertificateSigningRequest::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
