//! The `inventory` key: `off`, or how long and how much is kept.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

use crate::domain::time::Span;

const DEFAULT_KEEP: Span = Span::from_secs(7 * 24 * 3600);
/// A full disk would stop revocations too, so both fit a small volume.
const DEFAULT_MIB_IN_POSTGRES: u32 = 2048;
const DEFAULT_MIB_IN_SQLITE: u32 = 256;

/// As written. `None` is `off`.
#[derive(Clone, Copy)]
pub struct InventoryEntry(Option<Bounds>);

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Bounds {
    #[serde(skip_serializing_if = "Option::is_none")]
    keep: Option<Span>,
    #[serde(rename = "maxMiB", skip_serializing_if = "Option::is_none")]
    max_mib: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct InventorySettings {
    pub is_on: bool,
    /// How many seconds a record outlasts its token.
    pub keep: i64,
    pub most_bytes: i64,
}

impl InventorySettings {
    pub(super) fn new(entry: Option<InventoryEntry>, is_sqlite: bool) -> Self {
        let bounds = entry.map_or(Some(Bounds::default()), |entry| entry.0);
        let Bounds { keep, max_mib } = bounds.unwrap_or_default();
        let mib = max_mib.unwrap_or(if is_sqlite { DEFAULT_MIB_IN_SQLITE } else { DEFAULT_MIB_IN_POSTGRES });
        Self { is_on: bounds.is_some(), keep: keep.unwrap_or(DEFAULT_KEEP).seconds(), most_bytes: i64::from(mib) << 20 }
    }
}

impl<'de> Deserialize<'de> for InventoryEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EntryVisitor)
    }
}

struct EntryVisitor;

impl<'de> Visitor<'de> for EntryVisitor {
    type Value = InventoryEntry;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("off, or {keep: 7d}")
    }

    /// YAML 1.1, which Helm and many editors follow, reads `off` as false.
    fn visit_bool<E: de::Error>(self, is_on: bool) -> Result<InventoryEntry, E> {
        Ok(InventoryEntry(is_on.then(Bounds::default)))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<InventoryEntry, E> {
        match text.to_ascii_lowercase().as_str() {
            "off" => self.visit_bool(false),
            "on" => self.visit_bool(true),
            _ => Err(E::invalid_value(de::Unexpected::Str(text), &self)),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<InventoryEntry, A::Error> {
        Ok(InventoryEntry(Some(Bounds::deserialize(MapAccessDeserializer::new(map))?)))
    }
}

impl Serialize for InventoryEntry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(bounds) => bounds.serialize(serializer),
            None => serializer.serialize_str("off"),
        }
    }
}

impl JsonSchema for InventoryEntry {
    fn schema_name() -> Cow<'static, str> {
        "Inventory".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut keep = generator.subschema_for::<Span>();
        keep.insert("description".into(), "How long a record outlasts its token. Default: 7d.".into());
        json_schema!({"anyOf": [
            {"enum": ["off", false, "on", true]},
            {
                "type": "object",
                "properties": {
                    "keep": keep,
                    "maxMiB": {
                        "description": "Past this size, the largest namespaces lose their oldest records. Default: 2048, or 256 with SQLite.",
                        "type": "integer",
                        "minimum": 1,
                    },
                },
                "additionalProperties": false,
            },
        ]})
    }
}
