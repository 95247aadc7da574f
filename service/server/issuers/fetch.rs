//! Fetching an issuer's discovery document and keys. Every URL here comes from the config or from that document.

use std::{
    collections::HashMap,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Client, Response};
use serde::Deserialize;
use tokio::sync::{Mutex, Semaphore};
use url::Url;

use crate::{
    domain::{
        text::{self, quoted},
        tokens::{company::FOR_EVERY_TENANT, jwks::KeySet},
    },
    infra::{files, net::outbound},
    server::config::trust::Remote,
};

const LARGEST_ANSWER: usize = 1 << 20;
/// Only a few answers that are larger than this are read at once.
const USUAL_ANSWER: usize = 64 << 10;
const LARGE_ANSWERS_AT_ONCE: usize = 8;
/// The memory for fetched keys, of which each trust has an equal share.
const ALL_KEYS_BYTES: usize = 32 << 20;
const LEAST_KEYS_BYTES: usize = 16 << 10;
const MOST_KEYS_BYTES: usize = 1 << 20;
/// How long the system's CAs are used before they are read again.
const KEEP_CLIENT_FOR: Duration = Duration::from_secs(60);

pub struct Fetcher {
    /// The clients of trusts with no `caFile`, by what sets them apart: https, loopback, and a token.
    clients: Mutex<HashMap<[bool; 3], (Instant, Client)>>,
    large_answers: Semaphore,
    keys_bytes: AtomicUsize,
}

/// Two fields and no more: Kubernetes and GitHub publish less than OpenID Connect demands.
#[derive(Deserialize)]
struct Discovery {
    issuer: Option<String>,
    jwks_uri: Option<String>,
}

impl Default for Fetcher {
    fn default() -> Self {
        let large_answers = Semaphore::new(LARGE_ANSWERS_AT_ONCE);
        Self { clients: Mutex::default(), large_answers, keys_bytes: MOST_KEYS_BYTES.into() }
    }
}

impl Fetcher {
    pub fn share_memory_between(&self, trusts: usize) {
        self.keys_bytes.store((ALL_KEYS_BYTES / trusts.max(1)).clamp(LEAST_KEYS_BYTES, MOST_KEYS_BYTES), Relaxed);
    }

    /// The set may be empty.
    pub async fn fetch(&self, origin: &Remote) -> Result<KeySet> {
        let url = if origin.is_jwks { origin.url.clone() } else { self.discover(origin).await? };
        KeySet::parse_within(&self.get(origin, &url).await?, self.keys_bytes.load(Relaxed)).with_context(|| shown(&url))
    }

    async fn discover(&self, origin: &Remote) -> Result<Url> {
        let (body, place) = (self.get(origin, &origin.url).await?, shown(&origin.url));
        let document = text::decode(&body).ok().and_then(|text| serde_json::from_str::<Discovery>(&text).ok());
        let document =
            document.ok_or_else(|| anyhow!("{place} is not a discovery document: check the issuer, or set jwksUri"))?;
        let issuer = document.issuer.unwrap_or_default();
        ensure!(!issuer.contains("{tenantid}"), "{place} {}", FOR_EVERY_TENANT);
        ensure!(
            issuer == origin.issuer,
            "{place} names the issuer {}, and the config has {}: they must be exactly the same",
            quoted(&issuer),
            quoted(&origin.issuer)
        );
        let uri = document.jwks_uri.ok_or_else(|| anyhow!("{place} has no jwks_uri: set jwksUri"))?;
        let url = outbound::secure_url(&uri).with_context(|| format!("the jwks_uri in {place}"))?;
        ensure!(outbound::may_lead_to(&origin.url, &url), "the jwks_uri in {place} must use https");
        Ok(url)
    }

    async fn get(&self, origin: &Remote, url: &Url) -> Result<Vec<u8>> {
        let get = async {
            let send = async |url: &Url, token_file: Option<&Path>| {
                let accept = "application/json, application/jwk-set+json, */*";
                let client = self.client(origin, url, token_file.is_some()).await?;
                let mut request = client.get(url.clone()).header("accept", accept);
                if let Some(path) = token_file {
                    request = request.bearer_auth(&*files::read_secret(path)?);
                }
                request.send().await.map_err(|error| anyhow!(outbound::describe(&error)))
            };
            let mut response = send(url, origin.bearer_file.as_deref()).await?;
            // A redirect to another origin is followed without the token.
            if origin.bearer_file.is_some()
                && let Some(next) = redirect_of(&response).filter(|next| outbound::may_lead_to(url, next))
            {
                response = send(&next, None).await?;
            }
            let status = response.status();
            let hint = match status.as_u16() {
                401 | 403 if origin.bearer_file.is_some() => "; check the token in bearerFile, and its rights",
                401 | 403 => "; if it wants a token, set bearerFile",
                300..=399 => "; a redirect is followed only to https, and at most 10 times",
                _ => "",
            };
            ensure!(status.is_success(), "it answered {status}{hint}");
            self.body(response).await
        };
        get.await.with_context(|| shown(url))
    }

    async fn body(&self, mut response: Response) -> Result<Vec<u8>> {
        let (mut body, mut place) = (Vec::new(), None);
        while let Some(chunk) = response.chunk().await.map_err(|error| anyhow!(outbound::describe(&error)))? {
            let length = body.len() + chunk.len();
            ensure!(length <= LARGEST_ANSWER, "the answer is over the limit of {} KiB", LARGEST_ANSWER >> 10);
            if length > USUAL_ANSWER && place.is_none() {
                place = Some(self.large_answers.acquire().await?);
            }
            body.extend_from_slice(&chunk);
        }
        outbound::unzipped(body, LARGEST_ANSWER)
    }

    /// Building a client reads files and takes a thread, so one is built at a time. A trust with a CA file gets a new
    /// one for each fetch, so that a change to the file counts at once.
    async fn client(&self, origin: &Remote, url: &Url, has_token: bool) -> Result<Client> {
        let kind = origin.ca_file.is_none().then(|| [url.scheme() == "https", outbound::is_loopback(url), has_token]);
        let mut clients = self.clients.lock().await;
        let kept = kind.and_then(|kind| clients.get(&kind)).filter(|(built, _)| built.elapsed() < KEEP_CLIENT_FOR);
        if let Some((_, client)) = kept {
            return Ok(client.clone());
        }
        let (url, ca_file) = (url.clone(), origin.ca_file.clone());
        let client = tokio::task::spawn_blocking(move || build_client(url, ca_file.as_deref(), has_token)).await??;
        clients.extend(kind.map(|kind| (kind, (Instant::now(), client.clone()))));
        Ok(client)
    }
}

fn build_client(url: Url, ca_file: Option<&Path>, has_token: bool) -> Result<Client> {
    // With thousands of hosts, idle connections would use up the process's file descriptors.
    Ok(outbound::builder(&url, ca_file)?
        .pool_max_idle_per_host(0)
        .redirect(outbound::redirects(url, has_token))
        .build()?)
}

fn redirect_of(response: &Response) -> Option<Url> {
    let location = response.headers().get("location").filter(|_| response.status().is_redirection())?;
    response.url().join(location.to_str().ok()?).ok()
}

/// Without the query, where some issuers take a key.
fn shown(url: &Url) -> String {
    url[..url::Position::AfterPath].to_owned()
}
