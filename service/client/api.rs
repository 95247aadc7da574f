//! The HTTP client for a Brevet server.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde::{Deserialize, de::DeserializeOwned};
use url::Url;
use zeroize::Zeroizing;

use super::{
    Error, Kind, Source, SourceArgs,
    error::server_time,
    login::store::{self, Place},
    renewal::{Lease, Stopwatch},
};
use crate::infra::{files, net::outbound};

/// Far more than a token or its claims can fill.
const LARGEST_ANSWER: usize = 1 << 20;

/// The server of a command that a person may run.
#[derive(Clone, clap::Args)]
pub struct ServerArgs {
    /// Brevet's URL [default: that of the current login]
    #[arg(long, env = "BREVET_SERVER", value_name = "URL", hide_env_values = true)]
    server: Option<String>,
    /// The CA of Brevet's TLS certificate, in PEM [default: that of the server's login, or the system's CAs]
    #[arg(long, env = "BREVET_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

/// The server of a long-running component, which takes nothing from the login of whoever starts it.
#[derive(Clone, clap::Args)]
pub struct ComponentServerArgs {
    /// Brevet's URL
    #[arg(long, env = "BREVET_SERVER", value_name = "URL", hide_env_values = true)]
    server: String,
    /// The CA of Brevet's TLS certificate, in PEM [default: the system's CAs]
    #[arg(long, env = "BREVET_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
}

/// A mistake in the flags, which ends the command with the status that clap gives to one.
#[derive(Debug, thiserror::Error)]
#[error("name the server with --server{0}")]
pub struct NoServer(&'static str);

impl ServerArgs {
    /// A client that takes from the saved login whatever the flags leave out.
    pub fn client(&self) -> Result<Client> {
        let url = Self::url_or_current(self.server.as_deref())?;
        Client::new(&url, self.ca_file.clone().or_else(|| Place::of(&url)?.ca_file()))
    }

    /// For a command that may have been given a credential. Such a one takes nothing from a login, or a script's JWT
    /// would go to whichever server somebody last signed in to.
    pub fn client_for(&self, has_own_credential: bool) -> Result<Client> {
        if !has_own_credential {
            return self.client();
        }
        let server = self.server.as_deref().ok_or(NoServer(": a credential that is given never goes to a login's"))?;
        Client::new(server, self.ca_file.clone())
    }

    /// The client, and the source that is named or else the login.
    pub fn with_source(&self, source: &SourceArgs) -> Result<(Client, Source)> {
        let client = self.client_for(source.is_named())?;
        let source = source.or_login(client.url())?;
        Ok((client, source))
    }

    /// The URL as [`Client::url`] writes it, which is what a login is saved under.
    pub fn url_or_current(given: Option<&str>) -> Result<String> {
        let server = given.map(str::to_owned).or_else(store::current);
        let server = server.ok_or(NoServer(", or sign in with `brevet login --server URL`"))?;
        Ok(server_url(&server)?.as_str().trim_end_matches('/').to_owned())
    }
}

impl ComponentServerArgs {
    pub fn client(&self) -> Result<Client> {
        Client::new(&self.server, self.ca_file.clone())
    }
}

fn server_url(text: &str) -> Result<Url> {
    let url = outbound::secure_url(text.trim()).context("cannot use --server")?;
    ensure!(url.query().is_none() && url.fragment().is_none(), "--server must end before any '?' or '#'");
    Ok(url)
}

/// A token, fresh from the server.
pub struct Issued {
    pub token: Zeroizing<String>,
    pub lease: Lease,
}

pub struct Client {
    url: Url,
    ca_file: Option<PathBuf>,
    transport: Mutex<Transport>,
}

struct Transport {
    http: reqwest::Client,
    ca_fingerprint: Vec<u8>,
}

impl Client {
    pub(super) fn new(server: &str, ca_file: Option<PathBuf>) -> Result<Self> {
        let (url, ca_fingerprint) = (server_url(server)?, files::fingerprint(&ca_file));
        let http = outbound::builder(&url, ca_file.as_deref())?.build()?;
        Ok(Self { url, ca_file, transport: Mutex::new(Transport { http, ca_fingerprint }) })
    }

    pub fn ca_file(&self) -> Option<&Path> {
        self.ca_file.as_deref()
    }

    /// The server's URL, with no `/` at its end.
    pub fn url(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    /// Takes a company JWT from `source` and exchanges it.
    pub async fn obtain(&self, source: &Source, target: &str, ttl: Option<Duration>) -> Result<Issued, Error> {
        source.with_jwt(|jwt| async move { self.exchange(&jwt, target, ttl).await }).await
    }

    /// RFC 8693. `ttl` can only shorten what policy gives.
    pub async fn exchange(&self, jwt: &str, target: &str, ttl: Option<Duration>) -> Result<Issued, Error> {
        #[derive(Deserialize)]
        struct Answer {
            access_token: String,
            expires_in: u32,
        }
        let ttl = ttl.map(|ttl| ttl.as_secs().to_string());
        let mut form = vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("subject_token_type", "urn:ietf:params:oauth:token-type:jwt"),
            ("subject_token", jwt),
            ("audience", target),
        ];
        form.extend(ttl.as_deref().map(|ttl| ("expires_in", ttl)));
        let asked = Stopwatch::start();
        let answer: Answer = self.json(self.request(Method::POST, "/token").form(&form)).await?;
        let token = Zeroizing::new(answer.access_token);
        // This token may replace a working one in a file or a Secret, so refuse anything that cannot go in a header.
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(self.not_brevet());
        }
        Ok(Issued { token, lease: Lease::aged(Duration::from_secs(answer.expires_in.into()), asked.elapsed()) })
    }

    /// RFC 7662, with the token as its own bearer: its claims while it works, and `None` once it does not.
    pub async fn introspect(&self, token: &str) -> Result<Option<serde_json::Value>, Error> {
        Ok(self.introspect_with_time(token).await?.0)
    }

    /// How far through its life a token is by the server's clock, or `None` if it does not work.
    pub async fn lease_of(&self, token: &str) -> Result<Option<Lease>, Error> {
        let (Some(claims), now) = self.introspect_with_time(token).await? else { return Ok(None) };
        let (issued, expires) = claims["iat"].as_i64().zip(claims["exp"].as_i64()).ok_or_else(|| self.not_brevet())?;
        Ok(Some(Lease::between(issued, expires, now)))
    }

    /// RFC 7009.
    pub async fn revoke(&self, token: &str) -> Result<(), Error> {
        self.success(self.request(Method::POST, "/revoke").form(&[("token", token)])).await.map(drop)
    }

    /// Starts a request for a route such as `/admin/v1/keys`, under whatever path the server's URL has.
    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.transport.lock().http.request(method, format!("{}{route}", self.url()))
    }

    /// Sends a request. Any answer is `Ok`, whatever its status.
    pub async fn send(&self, request: RequestBuilder) -> Result<reqwest::Response, Error> {
        request.send().await.map_err(|error| {
            if error.is_connect() {
                self.reload_ca_file();
            }
            Error::new(Kind::Unavailable, format!("cannot reach {}: {}", self.url(), outbound::describe(&error)))
        })
    }

    /// Sends a request and parses a successful answer. An OAuth or RFC 9457 error becomes the message.
    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        // The parser's error is left out, since it can quote the token.
        serde_json::from_slice(&self.success(request).await?.1).map_err(|_| self.not_brevet())
    }

    async fn introspect_with_time(&self, token: &str) -> Result<(Option<serde_json::Value>, i64), Error> {
        let request = self.request(Method::POST, "/introspect").bearer_auth(token).form(&[("token", token)]);
        let (headers, body) = self.success(request).await?;
        let answer: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let active = answer["active"].as_bool().ok_or_else(|| self.not_brevet())?;
        Ok((active.then_some(answer), server_time(&headers).as_second()))
    }

    async fn success(&self, request: RequestBuilder) -> Result<(HeaderMap, Zeroizing<Vec<u8>>), Error> {
        let response = self.send(request).await?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = outbound::body(response, LARGEST_ANSWER).await.map(Zeroizing::new);
        if !status.is_success() {
            return Err(Error::from_answer(self.url(), status, &headers, &body.unwrap_or_default()));
        }
        let unreadable =
            |why| Error::new(Kind::Unavailable, format!("cannot read the answer of {}: {why}", self.url()));
        Ok((headers, body.map_err(unreadable)?))
    }

    fn not_brevet(&self) -> Error {
        Error::new(Kind::Unavailable, format!("{} does not answer as Brevet does: check --server", self.url()))
    }

    /// Rebuilds the HTTP client if the CA file has changed, since a client that runs for months can outlive the
    /// server's CA. A half-written file is tried again after the next failure to connect.
    fn reload_ca_file(&self) {
        let ca_fingerprint = files::fingerprint(&self.ca_file);
        let mut transport = self.transport.lock();
        if transport.ca_fingerprint != ca_fingerprint
            && let Ok(builder) = outbound::builder(&self.url, self.ca_file.as_deref())
            && let Ok(http) = builder.build()
        {
            *transport = Transport { http, ca_fingerprint };
        }
    }
}
