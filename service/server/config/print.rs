//! A config as one file, with its included files and its members written out, for `brevet check --print`.

use anyhow::{Result, bail};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use url::Url;

use super::{Database, Settings, file::ConfigFile, values::SecretUrl};

/// The keys that come before the others, and those that come after them.
const FIRST: [&str; 6] = ["name", "issuer", "trust", "targets", "target", "when"];
const LAST: [&str; 5] = ["trust", "rules", "clusters", "blocks", "tests"];

/// YAML that means the same from any folder. It holds no password, and a comment says where one was left out.
pub fn yaml(mut file: ConfigFile, settings: &Settings) -> Result<String> {
    let mut notes = String::new();
    for (key, url, variable) in
        [("database", &mut file.database, "BREVET_DATABASE_URL"), ("redis", &mut file.redis, "BREVET_REDIS_URL")]
    {
        let public = url.as_ref().and_then(without_password);
        if public != *url {
            notes.push_str(&format!("# The password in `{key}` is left out: give the whole URL in {variable}.\n"));
            *url = public;
        }
    }
    if let Database::Sqlite(path) = &settings.database {
        file.database = Some(SecretUrl(format!("sqlite:{}", path.display())));
    }
    if file.seal.is_some() || matches!(settings.database, Database::Sqlite(_)) {
        file.seal = Some(settings.seal.clone());
    }

    let mut document = written(&file)?;
    let lists = [
        all_written(&file.trust),
        all_written(&file.rules),
        all_written(&file.clusters),
        all_written(&file.blocks),
        all_written(&file.tests),
    ];
    for (key, entries) in LAST.into_iter().zip(lists) {
        // A list that is empty has been left out already.
        if let Some(list) = document.get_mut(key) {
            *list = entries?.into();
        }
    }
    document.get_mut("seal").into_iter().for_each(drop_nulls);
    Ok(notes + &serde_saphyr::to_string(&Ordered { value: &document.into(), last: &LAST })?)
}

/// The keys of an entry that differ from their defaults.
pub fn written<T: Default + Serialize>(entry: &T) -> Result<Map<String, Value>> {
    let (Value::Object(mut keys), defaults) = (serde_json::to_value(entry)?, serde_json::to_value(T::default())?)
    else {
        bail!("an entry of the config is not a map");
    };
    keys.retain(|key, value| defaults.get(key) != Some(value));
    Ok(keys)
}

fn all_written<T: Default + Serialize>(entries: &[T]) -> Result<Vec<Map<String, Value>>> {
    entries.iter().map(written).collect()
}

fn drop_nulls(value: &mut Value) {
    if let Value::Object(keys) = value {
        keys.retain(|_, value| !value.is_null());
        keys.values_mut().for_each(drop_nulls);
    }
}

/// `None` if the URL is so broken that a password could be anywhere in it.
fn without_password(written: &SecretUrl) -> Option<SecretUrl> {
    if written.0.trim_start().starts_with("sqlite:") {
        return Some(written.clone());
    }
    let mut url = Url::parse(written.0.trim()).ok()?;
    let is_secret = |key: &str| key.to_lowercase().contains("pass");
    let has_secret_parameter = url.query_pairs().any(|(key, _)| is_secret(&key));
    let has_secret = url.password().is_some() || has_secret_parameter;
    if url.password().is_some() {
        url.set_password(None).ok()?;
    }
    if has_secret_parameter {
        let kept: Vec<_> = url.query_pairs().into_owned().filter(|(key, _)| !is_secret(key)).collect();
        url.set_query(None);
        if !kept.is_empty() {
            url.query_pairs_mut().extend_pairs(kept);
        }
    }
    // A password with a `/`, `?` or `#` that is not percent-encoded ends the host early, and spills into the rest.
    let has_spilled = url[url::Position::BeforePath..].contains(['@', '#']);
    (!has_spilled).then(|| if has_secret { SecretUrl(url.into()) } else { written.clone() })
}

/// Serializes a value with its keys in the order in which people write them.
struct Ordered<'a> {
    value: &'a Value,
    last: &'a [&'a str],
}

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let inner = |value| Ordered { value, last: &[] };
        match self.value {
            Value::Array(items) => serializer.collect_seq(items.iter().map(inner)),
            Value::Object(keys) => {
                let among = |list: &[&str], key: &str| list.iter().position(|listed| *listed == key);
                let mut keys: Vec<_> = keys.iter().collect();
                keys.sort_by_key(|(key, _)| (among(self.last, key), among(&FIRST, key).unwrap_or(FIRST.len())));
                serializer.collect_map(keys.into_iter().map(|(key, value)| (key, inner(value))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}
