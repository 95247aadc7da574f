//! Reading Kubernetes objects that strangers write.
//!
//! An object's author controls `metadata.managedFields`, and the apiserver accepts things there that the generated
//! types do not: a date at the end of the year 9999, or JSON nested past the parser's limit. One such object would
//! fail every list, and so stop a controller for everybody. Here that field is skipped without being parsed.

use std::borrow::Cow;

use kube::{Resource, api::ObjectMeta};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, IgnoredAny},
};
use serde_json::{Map, Value};

/// An object of the kind `K`, without its managed fields.
#[derive(Clone, Debug)]
pub struct WithoutManagedFields<K>(pub K);

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(default, rename = "managedFields")]
    _skipped: IgnoredAny,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for WithoutManagedFields<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Object { metadata, mut rest } = Object::deserialize(deserializer)?;
        rest.insert("metadata".to_owned(), metadata.rest.into());
        serde_json::from_value(rest.into()).map(Self).map_err(D::Error::custom)
    }
}

impl<K: Resource> Resource for WithoutManagedFields<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic)
    }

    fn group(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::group(dynamic)
    }

    fn version(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::version(dynamic)
    }

    fn plural(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic)
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}
