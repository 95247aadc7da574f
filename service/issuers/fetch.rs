//! Fetching an issuer's discovery document and keys. Every URL here comes from the config or from that document.

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Client, redirect};
use serde_json::Value;
use url::Url;

use crate::{
    config::trust::Remote,
    net::outbound,
    support::{
        files,
        text::{self, quoted},
    },
    tokens::jwks::KeySet,
};

const LARGEST: usize = 1 << 20;

pub async fn fetch(origin: &Remote) -> Result<KeySet> {
    let url = if origin.is_jwks { origin.url.clone() } else { discover(origin).await? };
    KeySet::parse(&get(origin, &url).await?).with_context(|| shown(&url))
}

/// Reads two fields and no more: Kubernetes and GitHub publish less than OpenID Connect demands.
async fn discover(origin: &Remote) -> Result<Url> {
    let (body, place) = (get(origin, &origin.url).await?, shown(&origin.url));
    let document = text::decode(&body).ok().and_then(|text| serde_json::from_str::<Value>(&text).ok());
    let document = document.ok_or_else(|| anyhow!("{place} is not JSON: check the issuer, or set jwksUri"))?;
    let issuer = document["issuer"].as_str().unwrap_or_default();
    ensure!(
        issuer == origin.issuer,
        "{place} names the issuer {}, and the config has {}: they must be exactly the same",
        quoted(issuer),
        quoted(&origin.issuer)
    );
    let uri = document["jwks_uri"].as_str().ok_or_else(|| anyhow!("{place} has no jwks_uri: set jwksUri"))?;
    let url = outbound::secure_url(uri).with_context(|| format!("the jwks_uri in {place}"))?;
    ensure!(may_lead_to(&origin.url, &url), "the jwks_uri in {place} must use https");
    Ok(url)
}

async fn get(origin: &Remote, url: &Url) -> Result<Vec<u8>> {
    let get = async {
        let (for_url, ca_file) = (url.clone(), origin.ca_file.clone());
        // A new client each time, so that a changed CA file counts. Reading the system's roots takes a while.
        let client = tokio::task::spawn_blocking(move || client(for_url, ca_file.as_deref())).await??;
        let mut request = client.get(url.clone()).header("accept", "application/json, application/jwk-set+json, */*");
        if let Some(path) = &origin.bearer_file {
            request = request.bearer_auth(&*files::read_secret(path)?);
        }
        let response = request.send().await.map_err(|error| anyhow!(outbound::describe(&error)))?;
        let status = response.status();
        let hint = if matches!(status.as_u16(), 401 | 403) { "; if it wants a token, set bearerFile" } else { "" };
        ensure!(status.is_success(), "it answered {status}{hint}");
        outbound::body(response, LARGEST).await
    };
    get.await.with_context(|| shown(url))
}

fn client(url: Url, ca_file: Option<&std::path::Path>) -> Result<Client> {
    let builder = outbound::builder(&url, ca_file)?;
    // reqwest drops the bearer token when a redirect leaves the host.
    let redirects = redirect::Policy::custom(move |attempt| {
        if attempt.previous().len() <= 3 && may_lead_to(&url, attempt.url()) {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    Ok(builder.redirect(redirects).build()?)
}

/// An issuer on the network may not send us to a plain port of this machine.
fn may_lead_to(from: &Url, to: &Url) -> bool {
    to.scheme() == "https" || (from.scheme() == "http" && outbound::is_loopback(to))
}

/// Without the query, where some issuers take a key.
fn shown(url: &Url) -> String {
    url[..url::Position::AfterPath].to_owned()
}
