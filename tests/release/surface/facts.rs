//! Turning JSON, metrics and audit logs into lines that hold names and types, and none of one run's values.

use std::{collections::BTreeSet, fmt};

use serde_json::Value;

use crate::harness::{Answer, http_client, until};

/// Fields whose value is one of a few fixed words, on which programs branch.
const FIXED_WORDS: &str = "alg algorithm apiVersion cause crv error issued_token_type kind kty result route state \
                           token_type typ use verdict voids what";

#[derive(Default)]
pub struct Facts(BTreeSet<String>);

impl Facts {
    pub fn add(&mut self, line: String) {
        self.0.insert(line);
    }

    pub fn has(&self, line: &str) -> bool {
        self.0.contains(line)
    }

    /// The path and the type of each field.
    pub fn json(&mut self, place: &str, value: &Value) {
        self.field(&format!("{place} "), "", value);
    }

    fn field(&mut self, path: &str, name: &str, value: &Value) {
        let is_fixed = FIXED_WORDS.split(' ').any(|fixed| fixed == name) || name.ends_with("_supported");
        match value {
            Value::Object(fields) => {
                fields.iter().for_each(|(name, value)| self.field(&format!("{path}.{name}"), name, value));
            }
            Value::Array(items) if items.is_empty() => self.add(format!("{path}: list")),
            Value::Array(items) => items.iter().for_each(|item| self.field(&format!("{path}[]"), name, item)),
            Value::String(word) if is_fixed && !word.contains(' ') => self.add(format!("{path} = {word}")),
            Value::String(_) => self.add(format!("{path}: string")),
            Value::Number(_) => self.add(format!("{path}: number")),
            Value::Bool(_) => self.add(format!("{path}: boolean")),
            Value::Null => self.add(format!("{path}: null")),
        }
    }

    /// The status, the headers that programs read, and the body's fields. Returns the body.
    pub fn answer(&mut self, request: &str, answer: Answer) -> Value {
        let place = format!("answer {request} {}", answer.status);
        for name in ["cache-control", "retry-after", "www-authenticate", "x-request-id"] {
            if answer.headers.contains_key(name) {
                self.add(format!("{place} header {name}"));
            }
        }
        if let Some(media_type) = answer.headers.get("content-type") {
            self.add(format!("{place} header content-type = {}", media_type.to_str().unwrap()));
            self.json(&place, &answer.json);
        }
        answer.json
    }

    /// Each event with its fields. Lines that are not audit lines are passed over.
    pub fn audit(&mut self, log: &str) {
        for line in log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            if let Some(event) = line["event"].as_str() {
                self.json(&format!("audit {event}"), &line);
            }
        }
    }

    /// Each metric's type, and each value of each label on a line of its own, so that a new label is an addition.
    pub fn metrics(&mut self, command: &str, exposition: &str) {
        for line in exposition.lines() {
            if let Some(name_and_type) = line.strip_prefix("# TYPE ") {
                self.add(format!("metric {command} {}", name_and_type.replace(' ', ": ")));
            } else if !line.starts_with('#') {
                let series = line.rsplit_once(' ').unwrap().0.trim_end_matches('}');
                let (name, labels) = series.split_once('{').unwrap_or((series, ""));
                for label in labels.split(',') {
                    self.add(format!("metric {command} {name} {label}").trim_end().to_owned());
                }
            }
        }
    }

    /// The routes and the metrics at a command's `--ops-listen` address.
    pub async fn operations(&mut self, command: &str, address: &str) {
        let http = http_client(None).build().unwrap();
        let get = async |path: &str| Answer::try_to(http.get(format!("http://{address}{path}"))).await.ok();
        for path in ["/healthz", "/readyz", "/metrics"] {
            let what = format!("{path} of {command}");
            until(&what, async || get(path).await.is_some_and(|answer| answer.status == 200)).await;
            self.add(format!("route {command} GET {path}"));
        }
        self.metrics(command, &get("/metrics").await.unwrap().text);
    }
}

impl fmt::Display for Facts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}
