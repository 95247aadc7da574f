//! Requests to an apiserver. An error status is returned as an ordinary reply, for the caller to interpret.

use std::{
    error::Error,
    path::Path,
    time::{Duration, Instant},
};

use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE},
    request::Builder,
};
use http_body_util::{BodyExt, Limited};
use kube::{Config, client::Body};
use serde_json::{Value, json};
use url::Url;

use crate::{
    domain::text::looks_like_token,
    infra::{
        clock, kubernetes,
        net::{outbound, tls},
    },
};

/// Longer than the 30 s that an apiserver waits for its webhook, so that its own error is what we see.
const TIMEOUT: Duration = Duration::from_secs(40);
/// Discovery, which every user may read: agents and confined tokens too.
pub const PROBE: &str = "/api";
/// A member's owner decides what its apiserver answers, and could go on for ever.
const LARGEST_LIST: usize = 256 << 20;
const LONGEST_LIST: Duration = Duration::from_secs(300);
const JSON: &str = "application/json";
/// An apiserver serves its keys only as the second.
const ANY_JSON: &str = "application/json, application/jwk-set+json";
/// Asks for metadata only, so that no Secret's data leaves the cluster.
pub const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
pub const FULL_OBJECTS: &str = JSON;

/// An error is a sentence for the report.
type Result<T> = std::result::Result<T, String>;

#[derive(Clone)]
pub struct Api {
    pub url: String,
    client: kube::Client,
    bearer: Option<HeaderValue>,
    /// Where the user names this server's CA.
    ca_setting: &'static str,
}

pub struct Reply {
    pub status: StatusCode,
    /// An object, or null.
    pub body: Value,
    size: usize,
    pub headers: HeaderMap,
    /// When the request was sent, on this machine's clock.
    pub asked: i64,
}

impl Api {
    /// Signs in as the kubeconfig says.
    pub fn new(mut config: Config) -> Result<Self> {
        config.default_retry = false;
        let url = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = kubernetes::client_for(config).map_err(|why| format!("{why:#}"))?;
        Ok(Self { url, client, bearer: None, ca_setting: kubernetes::dial::CA_SETTING })
    }

    /// Uses the kubeconfig's server and CA, but not its user. The apiserver would authenticate that user's client
    /// certificate first, and never look at the token under test.
    pub fn without_credentials(mut config: Config) -> Result<Self> {
        outbound::secure_url(&config.cluster_url.to_string())
            .map_err(|why| format!("the kubeconfig's server: {why}"))?;
        if config.cluster_url.scheme_str() != Some("https") && config.proxy_url.is_some() {
            return Err("the kubeconfig's server is plain http behind a proxy, which would see the token".to_owned());
        }
        (config.auth_info, config.headers) = Default::default();
        Self::new(config)
    }

    pub fn at(url: &Url, ca_file: Option<&Path>) -> Result<Self> {
        let mut config = Config::new(url.as_str().parse().map_err(|_| "--apiserver is not a URL")?);
        let roots = ca_file.map(tls::certificates).transpose().map_err(|why| format!("{why:#}"))?;
        config.root_cert = roots.map(|roots| roots.iter().map(|root| root.to_vec()).collect());
        Ok(Self { ca_setting: "--apiserver-ca-file", ..Self::new(config)? })
    }

    /// Like [`Self::at`], with the CA as PEM text.
    pub fn trusting(url: &str, ca: Option<&str>) -> Result<Self> {
        let mut config = Config::new(url.parse().map_err(|_| "the cluster's address is not a URL")?);
        let roots = ca.map(pem::parse_many).transpose().map_err(|_| "the cluster's CA is not PEM")?;
        config.root_cert = roots.map(|roots| roots.into_iter().map(pem::Pem::into_contents).collect());
        Self::new(config)
    }

    pub fn with_token(&self, token: &str) -> Self {
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}")).ok();
        bearer.iter_mut().for_each(|bearer| bearer.set_sensitive(true));
        Self { bearer, ..self.clone() }
    }

    pub async fn get(&self, path: &str) -> Result<Reply> {
        self.send(Method::GET, path, JSON, None).await
    }

    /// `form` is the body's content type.
    pub async fn send(&self, method: Method, path: &str, form: &str, body: Option<Value>) -> Result<Reply> {
        self.ask(Request::builder().method(method).uri(path).header(CONTENT_TYPE, form), ANY_JSON, body).await
    }

    /// Creates a review object in the API group `authentication` or `authorization`. The apiserver stores none of them.
    pub async fn review(&self, group: &str, kind: &str, spec: Value) -> Result<Reply> {
        let version = format!("{group}.k8s.io/v1");
        let mut body = json!({"apiVersion": version, "kind": kind});
        if !spec.is_null() {
            body["spec"] = spec;
        }
        self.send(Method::POST, &format!("/apis/{version}/{}s", kind.to_lowercase()), JSON, Some(body)).await
    }

    /// Every page of a list. `selectors` are query parameters, such as `fieldSelector`.
    pub async fn list(&self, path: &str, selectors: &[(&str, &str)], accept: &str) -> Result<Vec<Value>> {
        let (mut items, mut next) = (Vec::new(), String::new());
        let (mut size, started) = (0, Instant::now());
        while size <= LARGEST_LIST && started.elapsed() <= LONGEST_LIST {
            let pairs = [("limit", "500"), ("continue", &next)].into_iter().chain(selectors.iter().copied());
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let reply = self.ask(Request::get(format!("{path}?{query}")), accept, None).await?;
            size += reply.size;
            let mut page = reply.success()?;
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
        Err(format!("{} lists more than {} MiB, or takes too long", self.url, LARGEST_LIST >> 20))
    }

    /// A GET that returns once the head of the answer has come.
    pub async fn open(&self, path: &str) -> Result<Response<Body>> {
        self.start(Request::get(path), JSON, None).await
    }

    async fn start(&self, mut request: Builder, accept: &str, body: Option<Value>) -> Result<Response<Body>> {
        if let Some(bearer) = &self.bearer {
            request = request.header(AUTHORIZATION, bearer);
        }
        let body = body.map_or_else(Body::empty, |body| body.to_string().into_bytes().into());
        let request = request.header(ACCEPT, accept).body(body).map_err(|error| self.unreachable(&error))?;
        let sent = tokio::time::timeout(TIMEOUT, self.client.send(request)).await;
        sent.map_err(|error| self.unreachable(&error))?.map_err(|error| self.unreachable(&error))
    }

    async fn ask(&self, request: Builder, accept: &str, body: Option<Value>) -> Result<Reply> {
        let asked = clock::now();
        let (head, body) = self.start(request, accept, body).await?.into_parts();
        let body = tokio::time::timeout(TIMEOUT, Limited::new(body, 64 << 20).collect()).await;
        let body = body.map_err(|error| self.unreachable(&error))?.map_err(|error| self.unreachable(&*error))?;
        let bytes = body.to_bytes();
        Ok(Reply {
            status: head.status,
            body: serde_json::from_slice(&bytes).map(Value::Object).unwrap_or_default(),
            size: bytes.len(),
            headers: head.headers,
            asked,
        })
    }

    fn unreachable(&self, error: &(dyn Error + 'static)) -> String {
        let cause = tls::describe(error, self.ca_setting).unwrap_or_else(|| kubernetes::root_cause(error));
        format!("cannot reach {}: {}", self.url, sanitized(&cause))
    }
}

impl Reply {
    pub fn success(self) -> Result<Value> {
        if self.status.is_success() { Ok(self.body) } else { Err(self.error_text()) }
    }

    pub fn message(&self) -> String {
        sanitized(self.body["message"].as_str().unwrap_or_default())
    }

    pub fn error_text(&self) -> String {
        format!("the cluster answered {}: {}", self.status, self.message()).trim_end_matches([':', ' ']).to_owned()
    }
}

/// Makes another program's message fit for the report: on one line, shortened, and with any token removed.
pub fn sanitized(text: &str) -> String {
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
        assert_eq!(sanitized("bad\nheader: eyJhbGciOiJFUzI1NiJ9.e30.c2ln, sorry"), "bad header: (a token) sorry");
    }
}
