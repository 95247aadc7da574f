//! Requests to an apiserver, whose every status is an answer.

use std::{error::Error, path::Path, time::Duration};

use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE},
};
use http_body_util::{BodyExt, Limited};
use kube::{Config, client::Body};
use serde_json::{Value, json};
use url::Url;

use super::clock::Ahead;
use crate::{
    net::{outbound, tls},
    support::{clock, text::looks_like_token},
};

/// Longer than the 30 s that an apiserver waits for its webhook, so that its own error is what we see.
const TIMEOUT: Duration = Duration::from_secs(40);
const JSON: &str = "application/json";
/// With this, no Secret's data leaves the cluster.
pub const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
pub const WHOLE: &str = JSON;

/// An error is a sentence for the report.
type Result<T> = std::result::Result<T, String>;

#[derive(Clone)]
pub struct Api {
    pub url: String,
    client: kube::Client,
    bearer: Option<HeaderValue>,
}

pub struct Reply {
    pub status: StatusCode,
    pub body: Value,
    pub ahead: Option<Ahead>,
}

impl Api {
    /// Signs in as the kubeconfig says.
    pub fn new(mut config: Config) -> Result<Self> {
        config.default_retry = false;
        let url = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        // The cause is left out, since it can hold what an exec plugin printed.
        let client = kube::Client::try_from(config)
            .map_err(|_| "the kubeconfig's CA or credential cannot be used: `kubectl auth whoami` says why")?;
        Ok(Self { url, client, bearer: None })
    }

    /// The kubeconfig's cluster alone. Its client certificate would be let in before the token was looked at.
    pub fn without_credentials(mut config: Config) -> Result<Self> {
        outbound::secure_url(&config.cluster_url.to_string())
            .map_err(|why| format!("the kubeconfig's server: {why}"))?;
        (config.auth_info, config.headers) = Default::default();
        Self::new(config)
    }

    pub fn at(url: &Url, ca_file: Option<&Path>) -> Result<Self> {
        let mut config = Config::new(url.as_str().parse().map_err(|_| "--apiserver is not a URL")?);
        let roots = ca_file.map(tls::certificates).transpose().map_err(|why| format!("{why:#}"))?;
        config.root_cert = roots.map(|roots| roots.iter().map(|root| root.to_vec()).collect());
        Self::new(config)
    }

    pub fn holding(&self, token: &str) -> Self {
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}")).ok();
        bearer.iter_mut().for_each(|bearer| bearer.set_sensitive(true));
        Self { bearer, ..self.clone() }
    }

    pub async fn get(&self, path: &str) -> Result<Reply> {
        self.ask(path, JSON, None).await
    }

    /// Creates one of the reviews of `authentication` or `authorization`, none of which is stored.
    pub async fn review(&self, group: &str, kind: &str, spec: Value) -> Result<Reply> {
        let version = format!("{group}.k8s.io/v1");
        let mut body = json!({"apiVersion": version, "kind": kind});
        if !spec.is_null() {
            body["spec"] = spec;
        }
        self.ask(&format!("/apis/{version}/{}s", kind.to_lowercase()), JSON, Some(body)).await
    }

    /// Every page of a list.
    pub async fn list(&self, path: &str, fields: &str, accept: &str) -> Result<Vec<Value>> {
        let (mut items, mut next) = (Vec::new(), String::new());
        loop {
            let pairs = [("limit", "500"), ("fieldSelector", fields), ("continue", &next)];
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let mut page = self.ask(&format!("{path}?{query}"), accept, None).await?.success()?;
            // A login page must not pass for an empty list.
            if !page["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) {
                return Err(format!("{} does not answer as an apiserver does", self.url));
            }
            if let Value::Array(more) = page["items"].take() {
                items.extend(more);
            }
            match page["metadata"]["continue"].as_str() {
                Some(token) if !token.is_empty() && token != next => next = token.to_owned(),
                _ => return Ok(items),
            }
        }
    }

    /// A GET, or a POST if there is a body. Returns once the head of the answer has come.
    pub async fn open(&self, path: &str, accept: &str, body: Option<Value>) -> Result<Response<Body>> {
        let mut request =
            if body.is_some() { Request::post(path).header(CONTENT_TYPE, JSON) } else { Request::get(path) };
        if let Some(bearer) = &self.bearer {
            request = request.header(AUTHORIZATION, bearer);
        }
        let body = body.map_or_else(Body::empty, |body| body.to_string().into_bytes().into());
        let request = request.header(ACCEPT, accept).body(body).map_err(|error| self.unreachable(&error))?;
        let sent = tokio::time::timeout(TIMEOUT, self.client.send(request)).await;
        sent.map_err(|error| self.unreachable(&error))?.map_err(|error| self.unreachable(&error))
    }

    async fn ask(&self, path: &str, accept: &str, body: Option<Value>) -> Result<Reply> {
        let asked = clock::now();
        let (head, body) = self.open(path, accept, body).await?.into_parts();
        let ahead = Ahead::of(&head.headers, asked);
        let body = tokio::time::timeout(TIMEOUT, Limited::new(body, 64 << 20).collect()).await;
        let body = body.map_err(|error| self.unreachable(&error))?.map_err(|error| self.unreachable(&*error))?;
        Ok(Reply { status: head.status, body: serde_json::from_slice(&body.to_bytes()).unwrap_or_default(), ahead })
    }

    fn unreachable(&self, error: &(dyn Error + 'static)) -> String {
        let root = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
        format!("cannot reach {}: {}", self.url, harmless(&root.to_string()))
    }
}

impl Reply {
    pub fn success(self) -> Result<Value> {
        if self.status.is_success() { Ok(self.body) } else { Err(self.complaint()) }
    }

    pub fn message(&self) -> String {
        harmless(self.body["message"].as_str().unwrap_or_default())
    }

    pub fn complaint(&self) -> String {
        format!("the cluster answered {}: {}", self.status, self.message()).trim_end_matches([':', ' ']).to_owned()
    }
}

/// Another program's words, cut short, and with no token in them.
pub fn harmless(text: &str) -> String {
    let words: Vec<&str> =
        text.split_whitespace().map(|word| if looks_like_token(word) { "(a token)" } else { word }).collect();
    let text = words.join(" ");
    text[..text.floor_char_boundary(600)].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_a_server_echoes_is_not_repeated() {
        assert_eq!(harmless("bad\nheader: eyJhbGciOiJFUzI1NiJ9.e30.c2ln, sorry"), "bad header: (a token) sorry");
    }
}
