//! A Cluster in JSON, and how two of them differ.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

use super::fields::Field;

/// Parsed, a short list of small objects takes many times its size. Annotations may take 256 KiB of this.
const LARGEST_WITHOUT_STATUS: usize = 320 << 10;
/// The apiserver keeps these itself. The agent's cache drops `managedFields`, and its copy of the rest may be old.
const KEPT_BY_THE_APISERVER: [&str; 5] = ["uid", "resourceVersion", "generation", "creationTimestamp", "selfLink"];

type Object = Map<String, Value>;

#[derive(Clone)]
pub struct Document<'a> {
    pub top: Object,
    /// Without the labels, the annotations and `managedFields`.
    pub metadata: Object,
    pub labels: Object,
    pub annotations: Object,
    pub spec: Object,
    /// Most of a Cluster's size, and the agent's to fill, so it is never parsed.
    pub status: Option<&'a RawValue>,
}

impl<'a> Document<'a> {
    /// The parser's own words are left out of the error, since they can quote the body.
    pub fn parse(json: &'a [u8]) -> Result<Self, String> {
        let mut parts: BTreeMap<String, &RawValue> = serde_json::from_slice(json).map_err(|error| {
            format!("it is not one JSON object, from line {} column {}", error.line(), error.column())
        })?;
        let status = parts.remove("status");
        if json.len() - status.map_or(0, |status| status.get().len()) > LARGEST_WITHOUT_STATUS {
            return Err(format!("without its status it is over the limit of {} KiB", LARGEST_WITHOUT_STATUS >> 10));
        }
        let mut metadata: BTreeMap<String, &RawValue> = object(parts.remove("metadata"), "metadata")?;
        // An update without them leaves them as they are.
        metadata.remove("managedFields");
        Ok(Self {
            labels: object(metadata.remove("labels"), "metadata.labels")?,
            annotations: object(metadata.remove("annotations"), "metadata.annotations")?,
            spec: object(parts.remove("spec"), "spec")?,
            metadata: values(metadata)?,
            top: values(parts)?,
            status,
        })
    }

    /// A field of the metadata that should be a string. Anything else is empty.
    pub fn text(&self, name: &str) -> &str {
        self.metadata.get(name).and_then(Value::as_str).unwrap_or_default()
    }

    /// What `sent` would change, apart from the status, each with its new value or with `None` for a removal.
    pub fn changes<'d>(&'d self, sent: &'d Document<'_>) -> Vec<(Field<'d>, Option<&'d Value>)> {
        let mut changes = Vec::new();
        let mut compare = |old: &'d Object, new: &'d Object, field: &dyn Fn(&'d str) -> Field<'d>| {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let (field, old, new) = (field(key), old.get(key), new.get(key));
                let is_change = match field {
                    // A label with an empty value can be selected.
                    Field::Entry(..) => old != new,
                    Field::Metadata(name) if KEPT_BY_THE_APISERVER.contains(&name) => false,
                    _ if new.is_none() && !field.is_known_to_agents() => false,
                    _ => filled(old) != filled(new),
                };
                changes.extend(is_change.then_some((field, new)));
            }
        };
        compare(&self.top, &sent.top, &Field::Top);
        compare(&self.metadata, &sent.metadata, &Field::Metadata);
        compare(&self.spec, &sent.spec, &Field::Spec);
        compare(&self.labels, &sent.labels, &|key| Field::Entry("labels", key));
        compare(&self.annotations, &sent.annotations, &|key| Field::Entry("annotations", key));
        changes
    }

    pub fn set(&mut self, field: Field<'_>, value: Option<&Value>) {
        let (object, key) = match field {
            Field::Top(name) => (&mut self.top, name),
            Field::Metadata(name) => (&mut self.metadata, name),
            Field::Entry("labels", key) => (&mut self.labels, key),
            Field::Entry(_, key) => (&mut self.annotations, key),
            Field::Spec(name) => (&mut self.spec, name),
        };
        match value {
            Some(value) => object.insert(key.to_owned(), value.clone()),
            None => object.remove(key),
        };
    }

    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Whole<'a> {
            #[serde(flatten)]
            top: &'a Object,
            metadata: Object,
            spec: &'a Object,
            #[serde(skip_serializing_if = "Option::is_none")]
            status: Option<&'a RawValue>,
        }
        let mut metadata = self.metadata.clone();
        let maps = [("labels", &self.labels), ("annotations", &self.annotations)].into_iter();
        metadata
            .extend(maps.filter(|(_, map)| !map.is_empty()).map(|(name, map)| (name.to_owned(), map.clone().into())));
        serde_json::to_vec(&Whole { top: &self.top, metadata, spec: &self.spec, status: self.status })
    }
}

/// Go reads an empty value as it reads none, and versions of an agent differ in which of the two they write.
pub fn filled(value: Option<&Value>) -> Option<&Value> {
    value.filter(|value| match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        Value::Bool(true) | Value::Number(_) => true,
    })
}

fn object<'a, T: Default + Deserialize<'a>>(json: Option<&'a RawValue>, name: &str) -> Result<T, String> {
    let parsed = serde_json::from_str::<Option<T>>(json.map_or("null", RawValue::get));
    parsed.map(Option::unwrap_or_default).map_err(|_| format!("its {name} is not an object that can be read"))
}

fn values(parts: BTreeMap<String, &RawValue>) -> Result<Object, String> {
    let parsed = parts.into_iter().map(|(key, json)| serde_json::from_str(json.get()).map(|value| (key, value)));
    parsed.collect::<Result<_, _>>().map_err(|_| "it has a value that is nested too deeply or out of range".to_owned())
}
