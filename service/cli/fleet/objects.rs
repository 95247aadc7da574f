//! Naming Kubernetes objects, and reading them as plain JSON.

use std::fmt::{self, Display};

use base64::prelude::*;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use crate::domain::karmada::CLUSTER_API_VERSION;

/// On each object that `join` makes, with the member's name. `leave` finds them by it.
pub const MEMBER_LABEL: &str = "brevet.dev/member";

pub const CLUSTER: Kind = Kind(CLUSTER_API_VERSION, "Cluster");
pub const CLUSTER_ROLE: Kind = Kind("rbac.authorization.k8s.io/v1", "ClusterRole");
pub const CLUSTER_ROLE_BINDING: Kind = Kind("rbac.authorization.k8s.io/v1", "ClusterRoleBinding");
pub const CONFIG_MAP: Kind = Kind("v1", "ConfigMap");
pub const DEPLOYMENT: Kind = Kind("apps/v1", "Deployment");
pub const EVENT: Kind = Kind("v1", "Event");
pub const LEASE: Kind = Kind("coordination.k8s.io/v1", "Lease");
pub const NAMESPACE: Kind = Kind("v1", "Namespace");
pub const POD: Kind = Kind("v1", "Pod");
pub const ROLE: Kind = Kind("rbac.authorization.k8s.io/v1", "Role");
pub const ROLE_BINDING: Kind = Kind("rbac.authorization.k8s.io/v1", "RoleBinding");
pub const SECRET: Kind = Kind("v1", "Secret");
pub const SERVICE: Kind = Kind("v1", "Service");
pub const SERVICE_ACCOUNT: Kind = Kind("v1", "ServiceAccount");
pub const WORK: Kind = Kind("work.karmada.io/v1alpha1", "Work");

/// A role's name may hold any character, and must not be able to change the path or add a query.
const IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b':');

/// An API version and a kind.
#[derive(Clone, Copy)]
pub struct Kind(pub &'static str, pub &'static str);

/// One object, which may or may not exist.
#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

impl Kind {
    pub fn named(self, name: &str) -> Name {
        Name { api_version: self.0.to_owned(), kind: self.1.to_owned(), namespace: None, name: name.to_owned() }
    }

    pub fn within(self, namespace: &str, name: &str) -> Name {
        Name { namespace: Some(namespace.to_owned()), ..self.named(name) }
    }

    /// The path of all such objects, in one namespace or in the whole cluster.
    pub fn path(self, namespace: Option<&str>) -> String {
        collection(self.0, self.1, namespace)
    }
}

impl Name {
    pub fn of(object: &Value) -> Self {
        Self {
            api_version: text(&object["apiVersion"]).to_owned(),
            kind: text(&object["kind"]).to_owned(),
            namespace: object["metadata"]["namespace"].as_str().map(str::to_owned),
            name: text(&object["metadata"]["name"]).to_owned(),
        }
    }

    pub fn collection(&self) -> String {
        collection(&self.api_version, &self.kind, self.namespace.as_deref())
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.collection(), utf8_percent_encode(&self.name, IN_A_NAME))
    }

    /// The object, with these fields besides its kind and its name.
    pub fn with(&self, mut fields: Value) -> Value {
        (fields["apiVersion"], fields["kind"]) = (self.api_version.as_str().into(), self.kind.as_str().into());
        fields["metadata"]["name"] = self.name.as_str().into();
        if let Some(namespace) = &self.namespace {
            fields["metadata"]["namespace"] = namespace.as_str().into();
        }
        fields
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// Labels an object as this member's. A namespace is left as it is: others keep things in it, so it outlasts the member.
pub fn owned_by(member: &str, mut object: Value) -> Value {
    if object["kind"] != NAMESPACE.1 {
        object["metadata"]["labels"][MEMBER_LABEL] = json!(member);
    }
    object
}

/// The member that `join` made this object for.
pub fn owner(object: &Value) -> Option<&str> {
    object["metadata"]["labels"][MEMBER_LABEL].as_str()
}

pub fn annotation<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][name].as_str()
}

/// One key of a Secret, as text.
pub fn secret_text(secret: &Value, key: &str) -> Option<Zeroizing<String>> {
    String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok().map(Zeroizing::new)
}

/// Empty unless it is a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty unless it is a list.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The resource of a kind, as Kubernetes' own tools guess it. The kind's CRD need not exist yet, so it cannot be looked up.
pub fn plural(kind: &str) -> String {
    let singular = kind.to_lowercase();
    match singular.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if singular.ends_with(['s', 'x']) => format!("{singular}es"),
        _ => format!("{singular}s"),
    }
}

fn collection(api_version: &str, kind: &str, namespace: Option<&str>) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let within = namespace.map(|name| format!("/namespaces/{}", utf8_percent_encode(name, IN_A_NAME)));
    format!("/{root}/{api_version}{}/{}", within.unwrap_or_default(), plural(kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment_of_the_path() {
        assert_eq!(SECRET.within("a", "b-1.c").path(), "/api/v1/namespaces/a/secrets/b-1.c");
        let path = CLUSTER_ROLE.named("a:b/../c?d").path();
        assert_eq!(path, "/apis/rbac.authorization.k8s.io/v1/clusterroles/a:b%2F..%2Fc%3Fd");
    }
}
