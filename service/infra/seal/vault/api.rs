//! One request to Vault's HTTP API.

use anyhow::Result;
use http::HeaderValue;
use serde_json::Value;
use zeroize::Zeroizing;

use crate::{
    domain::text::quoted,
    infra::{
        net::outbound,
        seal::{SealError, VaultTransitConfig},
    },
};

const LARGEST_ANSWER: usize = 256 << 10;

pub struct Api {
    http: reqwest::Client,
    address: String,
    namespace: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Failure {
    /// Set if Vault answered this very request with an error.
    pub status: Option<u16>,
    why: String,
}

impl Api {
    pub fn new(config: &VaultTransitConfig) -> Result<Self> {
        let url = outbound::secure_url(&config.address)?;
        Ok(Self {
            http: outbound::builder(&url, config.ca_file.as_deref())?.build()?,
            address: url.as_str().trim_end_matches('/').trim_end_matches("/v1").to_owned(),
            namespace: config.namespace.clone(),
        })
    }

    pub async fn post(&self, path: &str, token: Option<&str>, body: &Value) -> Result<Value, Failure> {
        // A Vault Proxy may be set to refuse requests without this header.
        let mut request = self.http.post(format!("{}/v1/{path}", self.address)).header("x-vault-request", "true");
        if let Some(namespace) = &self.namespace {
            request = request.header("x-vault-namespace", namespace);
        }
        if let Some(token) = token {
            let mut value = HeaderValue::from_str(token).map_err(|_| {
                Failure::new("the Vault token is not one line of text: tokenFile holds the token alone")
            })?;
            value.set_sensitive(true);
            request = request.header("x-vault-token", value);
        }
        let unreachable = |why: String| Failure::new(format!("cannot reach Vault at {}: {why}", self.address));
        let response = request.json(body).send().await.map_err(|error| unreachable(outbound::describe(&error)))?;
        let status = response.status();
        let bytes = outbound::body(response, LARGEST_ANSWER).await.map_err(|error| unreachable(error.to_string()))?;
        let answer: Value = serde_json::from_slice(&Zeroizing::new(bytes)).unwrap_or_default();
        if status.is_success() {
            return Ok(answer);
        }
        let fix = match status.as_u16() {
            300..400 => " (redirects are not followed: name the active node, or turn request forwarding on)",
            403 if token.is_some() => " (the token has ended, or its policy lacks `update` on that path)",
            404 => " (check the mount and the namespace)",
            _ => "",
        };
        let why = format!("Vault answered {} for {path}{}{fix}", status.as_u16(), errors_in(&answer, token));
        Err(Failure { status: Some(status.as_u16()), why })
    }
}

impl Failure {
    pub fn new(why: impl Into<String>) -> Self {
        Self { status: None, why: why.into() }
    }

    pub fn not_vault() -> Self {
        Self::new("the answer is not one that Vault gives: check the address and the mounts")
    }
}

impl From<Failure> for SealError {
    fn from(failure: Failure) -> Self {
        Self::Unavailable(failure.why)
    }
}

/// Moves the text at a JSON pointer out of an answer, so that it is wiped after use.
pub fn take_text(answer: &mut Value, pointer: &str) -> Result<Zeroizing<String>, Failure> {
    match answer.pointer_mut(pointer).map(Value::take) {
        Some(Value::String(text)) => Ok(Zeroizing::new(text)),
        _ => Err(Failure::not_vault()),
    }
}

/// Vault's error messages, on one line. The token is removed, because a proxy in front of Vault may echo the request.
fn errors_in(answer: &Value, token: Option<&str>) -> String {
    let errors = answer["errors"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let words = errors.flat_map(str::split_whitespace).filter(|word| !token.is_some_and(|token| word.contains(token)));
    let text = words.collect::<Vec<_>>().join(" ");
    if text.is_empty() { text } else { format!(": {}", quoted(&text)) }
}
