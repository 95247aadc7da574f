//! The Kubernetes documents that several plans share, and their YAML. Values are serialised, never pasted in.

use anyhow::Result;
use base64::prelude::*;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

pub const RBAC: &str = "rbac.authorization.k8s.io";

pub fn yaml(documents: &[Value]) -> Result<String> {
    let each: Result<Vec<String>, _> = documents.iter().map(|each| serde_saphyr::to_string(&Ordered(each))).collect();
    Ok(each?.join("---\n"))
}

/// A kubeconfig with one cluster, and a context for each user. The first context is current. An apiserver's webhooks
/// are configured by the same kind of file.
pub fn kubeconfig(name: &str, server: &str, ca: Option<&str>, users: &[(&str, Value)]) -> Value {
    let context = |user: &str| if users.len() == 1 { name.to_owned() } else { format!("{user}@{name}") };
    let contexts =
        users.iter().map(|(user, _)| json!({"name": context(user), "context": {"cluster": name, "user": user}}));
    json!({
        "apiVersion": "v1", "kind": "Config",
        "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": ca.map(base64)}}],
        "users": users.iter().map(|(name, user)| json!({"name": name, "user": user})).collect::<Value>(),
        "contexts": contexts.collect::<Value>(),
        "current-context": users.first().map(|(user, _)| context(user)),
    })
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub fn cluster_role(name: &str, rules: Value) -> Value {
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

/// Binds a ClusterRole, in one namespace or in all.
pub fn binding(name: &str, namespace: Option<&str>, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
        "metadata": {"name": name, "namespace": namespace},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    })
}

/// A `User` or a `Group`.
pub fn subject(kind: &str, name: &str) -> Value {
    json!({"apiGroup": RBAC, "kind": kind, "name": name})
}

/// A service account in its namespace, with a ClusterRole of these rules.
pub fn account(in_namespace: &str, name: &str, role: &str, rules: Value) -> [Value; 4] {
    [
        namespace(in_namespace),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": in_namespace}}),
        cluster_role(role, rules),
        binding(role, None, role, json!({"kind": "ServiceAccount", "name": name, "namespace": in_namespace})),
    ]
}

pub fn base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

/// Serialises a value without its null fields, and with keys such as `apiVersion`, `kind` and `name` first.
struct Ordered<'a>(&'a Value);

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const FIRST: [&str; 7] = ["apiVersion", "kind", "name", "metadata", "trust", "targets", "rules"];
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Ordered)),
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().filter(|(_, value)| !value.is_null()).collect();
                fields.sort_by_key(|(key, _)| FIRST.iter().position(|first| first == key).unwrap_or(FIRST.len()));
                serializer.collect_map(fields.into_iter().map(|(key, value)| (key, Ordered(value))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_text_comes_back_as_the_same_text(text in "[ -~\n]{0,120}|no|on|y|null|~|[0-9][0-9e.x]{0,4}") {
            let document = json!({"a": [text, {"b": text}]});
            let written = yaml(std::slice::from_ref(&document)).unwrap();
            prop_assert_eq!(crate::infra::yaml::parse::<Value>(written.as_bytes()).unwrap(), document);
        }
    }
}
