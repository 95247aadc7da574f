//! The config's values that are more than a string: addresses, rates, and URLs that may hold a password.

use std::{
    borrow::Cow,
    fmt,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

use crate::domain::{text::quoted, time::Span};

/// A URL that may hold a password, so it has no `Debug` or `Display`.
#[derive(Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(inline, description = "")]
pub struct SecretUrl(pub String);

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, with = "String")]
pub struct Network(pub IpNet);

/// `count` exchanges in each `period`, all of which may come at once.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Rate {
    pub count: u32,
    pub period: Duration,
}

#[derive(Clone, Copy)]
pub struct RateLimit(pub Option<Rate>);

impl Default for RateLimit {
    fn default() -> Self {
        Self(Some(Rate { count: 100, period: Duration::from_secs(1) }))
    }
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let network = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| format!("{} is not an address or a network like 10.0.0.0/8", quoted(&text)))
    }
}

impl Serialize for Network {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = || {
            let (count, period) = text.split_once('/')?;
            let Span(period) = period.parse().or_else(|_| format!("1{}", period.trim()).parse()).ok()?;
            let count = count.trim().parse().ok().filter(|count| (1..=1_000_000).contains(count))?;
            (1..=24 * 3600).contains(&period.as_secs()).then_some(Self { count, period })
        };
        parse().ok_or_else(|| {
            format!("{} is not a rate like 100/s, 600/m or 5/10s; `rateLimit: off` lifts the limit", quoted(&text))
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.count, Span(self.period))
    }
}

impl<'de> Deserialize<'de> for RateLimit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RateLimitVisitor)
    }
}

impl Serialize for RateLimit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Some(Rate { count, period }) => {
                serializer.collect_map([("perSubject", format!("{count}/{}", Span(period)))])
            }
            None => serializer.serialize_str("off"),
        }
    }
}

struct RateLimitVisitor;

impl<'de> Visitor<'de> for RateLimitVisitor {
    type Value = RateLimit;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("off, or {perSubject: 100/s}")
    }

    /// YAML 1.1, which Helm and many editors follow, reads `off` as false.
    fn visit_bool<E: de::Error>(self, on: bool) -> Result<RateLimit, E> {
        Ok(if on { RateLimit::default() } else { RateLimit(None) })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<RateLimit, E> {
        if text.eq_ignore_ascii_case("off") {
            Ok(RateLimit(None))
        } else {
            Err(E::invalid_value(de::Unexpected::Str(text), &self))
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<RateLimit, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "camelCase")]
        struct Limits {
            per_subject: Rate,
        }
        Ok(RateLimit(Some(Limits::deserialize(MapAccessDeserializer::new(map))?.per_subject)))
    }
}

impl JsonSchema for RateLimit {
    fn schema_name() -> Cow<'static, str> {
        "RateLimit".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [
            {"enum": ["off", false]},
            {
                "type": "object",
                "properties": {"perSubject": {"type": "string", "examples": ["100/s", "600/m", "5/10s"]}},
                "required": ["perSubject"],
                "additionalProperties": false,
            },
        ]})
    }
}

/// `127.0.0.1:8443` or `[::]:8443`, and the `:8443` and `localhost:8443` that users of Go programs write.
pub fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SocketAddr>, D::Error> {
    let Some(text) = Option::<String>::deserialize(deserializer)? else { return Ok(None) };
    let address = match text.trim().split_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}").parse(),
        Some(("localhost", port)) => format!("127.0.0.1:{port}").parse(),
        _ => text.trim().parse(),
    };
    address.map(Some).map_err(|_| de::Error::custom(format!("{} is not an address like 127.0.0.1:8443", quoted(&text))))
}

/// `when: true` is CEL as much as it is YAML.
pub fn text_or_boolean<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::String(text) => Ok(text),
        serde_json::Value::Bool(value) => Ok(value.to_string()),
        _ => Err(de::Error::custom("`when` must be a CEL expression in quotes, or true")),
    }
}
