//! Which Services an agent's Work reports on.
//!
//! Karmada adds a reported EndpointSlice to whichever Service the Work's labels name, whether or not the member was
//! asked to export that. It asks by placing a ServiceExport or a MultiClusterService in the member's execution
//! namespace, where admission lets no agent put one. So the gate looks for that Work, which no webhook can do.

use serde::Deserialize;

use super::Objection;
use crate::domain::{
    authorization::work::{EXPORTS, Export, Work},
    json::{Object, optional_object},
    karmada::{execution_namespace, work_name},
    targets::check_namespace,
    text::quoted,
};

/// A Work's word that its member exports a Service.
#[derive(Debug, PartialEq)]
pub struct Claim {
    kind: &'static str,
    namespace: String,
    name: String,
}

// The body is sent on as it came. Each key that is read is a field, since serde then refuses it if it is repeated,
// where an apiserver would take the last.
#[derive(Deserialize)]
struct Sent {
    #[serde(default, deserialize_with = "optional_object")]
    metadata: Option<Metadata>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    deletion_timestamp: Option<String>,
    #[serde(default, deserialize_with = "optional_object")]
    labels: Option<Labels>,
}

/// In the order of [`EXPORTS`].
#[derive(Default, Deserialize)]
struct Labels {
    #[serde(rename = "endpointslice.karmada.io/namespace")]
    export_namespace: Option<String>,
    #[serde(rename = "endpointslice.karmada.io/name")]
    export_name: Option<String>,
    #[serde(rename = "multiclusterservice.karmada.io/namespace")]
    service_namespace: Option<String>,
    #[serde(rename = "multiclusterservice.karmada.io/name")]
    service_name: Option<String>,
}

/// What must be true for this Work to be written.
pub fn claims(body: &[u8], is_new: bool) -> Result<Vec<Claim>, Objection> {
    let Object(Sent { metadata }) = serde_json::from_slice(body)
        .map_err(|_| Objection::Malformed("the body is not a Work in JSON, or it repeats a key".to_owned()))?;
    let Metadata { deletion_timestamp, labels } = metadata.unwrap_or_default();
    // Karmada copies no Work that is being deleted, and the apiserver refuses an update that only says so. It takes the
    // year 1 for no time at all.
    if !is_new && deletion_timestamp.is_some_and(|time| time.starts_with('2')) {
        return Ok(Vec::new());
    }
    let Labels { export_namespace, export_name, service_namespace, service_name } = labels.unwrap_or_default();
    let named = EXPORTS.into_iter().zip([(export_namespace, export_name), (service_namespace, service_name)]);
    let claim = |(Export { kind, .. }, (namespace, name)): (Export, (Option<String>, Option<String>))| {
        let claim = Claim { kind, namespace: namespace.unwrap_or_default(), name: name? };
        // The name goes into a path.
        let invalid = |_| Objection::forbidden(format!("{} is not a Service's name", quoted(&claim.name)));
        Some(check_namespace(&claim.name).map_err(invalid).map(|()| claim))
    };
    named.filter_map(claim).collect()
}

impl Claim {
    /// The Work in which the control plane would have asked for it.
    pub fn path(&self, cluster: &str) -> String {
        let (namespace, name) = (execution_namespace(cluster), work_name(self.kind, &self.namespace, &self.name));
        format!("/apis/work.karmada.io/v1alpha1/namespaces/{namespace}/works/{name}")
    }

    /// `stored` is the Work at [`Self::path`], if there is one.
    pub fn check(&self, cluster: &str, stored: Option<&[u8]>) -> Result<(), Objection> {
        let Self { kind, namespace, name } = self;
        let work = stored.and_then(|stored| serde_json::from_slice::<Work>(stored).ok());
        if work.is_some_and(|work| work.places(kind, namespace, name)) {
            return Ok(());
        }
        let service = quoted(&format!("{namespace}/{name}"));
        Err(Objection::forbidden(format!(
            "the agent of {cluster} may not report on the Service {service}: Karmada has placed no such {kind} on it"
        )))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    fn object(keys: &'static [&'static str], value: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
        let entry = (proptest::sample::select(keys), value).prop_map(|(key, value)| format!(r#""{key}":{value}"#));
        proptest::collection::vec(entry, 0..4).prop_map(|entries| format!("{{{}}}", entries.join(",")))
    }

    fn works() -> impl Strategy<Value = String> {
        const LABELS: &[&str] = &[
            "endpointslice.karmada.io/name",
            r"endpointslice.karmada.io\/name",
            "endpointslice.karmada.io/namespace",
            "multiclusterservice.karmada.io/name",
            "Multiclusterservice.karmada.io/name",
            "multiclusterservice.karmada.io/namespace",
        ];
        let labels =
            object(LABELS, proptest::sample::select(&[r#""a""#, r#""b""#, "null"][..]).prop_map(str::to_owned));
        object(&["metadata", "Metadata", r"m\u0065tadata"], object(&["labels", "Labels", "annotations"], labels))
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// A `Value` takes the last of a repeated key, as an apiserver does.
        #[test]
        fn a_work_is_refused_or_claims_exactly_what_the_apiserver_will_store(body in works()) {
            let Ok(found) = claims(body.as_bytes(), true) else { return Ok(()) };
            let labels = serde_json::from_str::<Value>(&body).unwrap()["metadata"]["labels"].clone();
            let stored = EXPORTS.iter().filter_map(|export| {
                let namespace = labels[export.namespace_label].as_str().unwrap_or_default().to_owned();
                Some(Claim { kind: export.kind, namespace, name: labels[export.name_label].as_str()?.to_owned() })
            });
            prop_assert_eq!(found, stored.collect::<Vec<_>>());
        }
    }
}
