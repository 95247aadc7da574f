//! The parts of Karmada's objects that the rules read. Everything else, such as a Secret's data, is skipped unparsed.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{Error, SeqAccess, Visitor},
};

/// The most affinities in a placement, and the most overflow affinities in each.
pub const MOST_AFFINITIES: usize = 100;
/// The most entries in any other list.
pub const MOST_ENTRIES: usize = 10_000;

/// An object, or in a policy's selector a set of objects. An empty field is absent.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub deletion_timestamp: Option<String>,
    #[serde(deserialize_with = "entries")]
    pub finalizers: Vec<String>,
    pub annotations: Option<Annotations>,
}

#[derive(Debug, Default, Deserialize)]
pub struct Annotations {
    /// Karmada sets this on a Work after it has applied the overrides, so no tenant can choose it.
    #[serde(rename = "resourcebinding.karmada.io/namespace")]
    pub origin: Option<String>,
    /// The scheduler's note, on a binding, of the placement that it last scheduled.
    #[serde(rename = "policy.karmada.io/applied-placement")]
    pub applied_placement: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    pub cluster_affinity: Option<Affinity>,
    #[serde(deserialize_with = "affinities")]
    pub cluster_affinities: Vec<Term>,
    #[serde(deserialize_with = "entries")]
    pub cluster_tolerations: Vec<Toleration>,
    pub replica_scheduling: Option<ReplicaScheduling>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    #[serde(deserialize_with = "entries")]
    pub cluster_names: Vec<String>,
    #[serde(deserialize_with = "entries")]
    pub exclude: Vec<String>,
}

/// An entry of `clusterAffinities`. It repeats the fields of [`Affinity`], since `flatten` would buffer the whole entry.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "FlatTerm")]
pub struct Term {
    pub affinity: Affinity,
    pub overflow: Vec<Affinity>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FlatTerm {
    #[serde(deserialize_with = "entries")]
    cluster_names: Vec<String>,
    #[serde(deserialize_with = "entries")]
    exclude: Vec<String>,
    #[serde(deserialize_with = "affinities")]
    overflow_affinities: Vec<Affinity>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub operator: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaScheduling {
    pub replica_scheduling_type: String,
    pub weight_preference: Option<Weights>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Weights {
    #[serde(deserialize_with = "entries")]
    pub static_weight_list: Vec<Weight>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Weight {
    pub target_cluster: Affinity,
}

impl Reference {
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn is_namespace(&self) -> bool {
        (self.group(), self.kind.as_str()) == ("", "Namespace")
    }
}

impl Placement {
    /// Every affinity that the scheduler may use, with its JSON pointer from the placement.
    pub fn affinities(&self) -> Vec<(String, &Affinity)> {
        let mut all: Vec<_> = self.cluster_affinity.iter().map(|only| ("/clusterAffinity".to_owned(), only)).collect();
        for (index, term) in self.cluster_affinities.iter().enumerate() {
            let path = format!("/clusterAffinities/{index}");
            let overflow = term.overflow.iter().enumerate();
            all.extend(overflow.map(|(tier, affinity)| (format!("{path}/overflowAffinities/{tier}"), affinity)));
            all.push((path, &term.affinity));
        }
        all
    }

    pub fn divides(&self) -> bool {
        self.replica_scheduling.as_ref().is_some_and(|scheduling| scheduling.replica_scheduling_type == "Divided")
    }
}

impl From<FlatTerm> for Term {
    fn from(FlatTerm { cluster_names, exclude, overflow_affinities }: FlatTerm) -> Self {
        Self { affinity: Affinity { cluster_names, exclude }, overflow: overflow_affinities }
    }
}

/// For a list's `deserialize_with`. An entry can take far more memory than the three bytes of `{},`.
pub fn entries<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Vec<T>, D::Error> {
    field.deserialize_any(AtMost(MOST_ENTRIES, PhantomData))
}

fn affinities<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Vec<T>, D::Error> {
    field.deserialize_any(AtMost(MOST_AFFINITIES, PhantomData))
}

struct AtMost<T>(usize, PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for AtMost<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a list of at most {} entries", self.0)
    }

    fn visit_unit<E: Error>(self) -> Result<Vec<T>, E> {
        Ok(Vec::new())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Vec<T>, A::Error> {
        let mut all = Vec::new();
        while let Some(entry) = entries.next_element()? {
            if all.len() == self.0 {
                return Err(A::Error::invalid_length(self.0 + 1, &self));
            }
            all.push(entry);
        }
        Ok(all)
    }
}
