//! Getting a Vault token, from a file or by signing in, and renewing it.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;
use zeroize::Zeroizing;

use super::api::{self, Api, Failure};
use crate::infra::{
    files,
    seal::{VaultJwtConfig, VaultTransitConfig, config::ONE_SIGN_IN},
};

/// How often the token is checked, and the shortest time between two sign-ins. Vault answers 403 both for a dead token
/// and for a policy that lacks a path. Without this limit, the second would fill Vault with new tokens.
const TICK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);
const LONGEST_RENEWAL_WAIT: Duration = Duration::from_secs(3600);

type Token = Zeroizing<String>;

pub struct Session {
    client: Arc<Client>,
    /// Started at first use, so that checking a config calls nobody.
    renewal: OnceLock<AbortOnDropHandle<()>>,
}

struct Client {
    api: Api,
    credential: Credential,
}

enum Credential {
    /// Read at each use, and not at start: a Vault Agent beside us may write it late, and replaces it.
    TokenFile(PathBuf),
    /// With the token of the last sign-in, and its time.
    Jwt(VaultJwtConfig, Mutex<Option<(Token, Instant)>>),
}

impl Session {
    pub fn new(config: &VaultTransitConfig) -> Result<Self> {
        let credential = match (&config.jwt, &config.token_file) {
            (Some(jwt), None) => Credential::Jwt(jwt.clone(), Mutex::default()),
            (None, Some(file)) => Credential::TokenFile(file.clone()),
            _ => bail!(ONE_SIGN_IN),
        };
        Ok(Self { client: Arc::new(Client { api: Api::new(config)?, credential }), renewal: OnceLock::new() })
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value, Failure> {
        self.renewal.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(Arc::clone(&self.client).keep_alive())));
        let token = self.client.token(None).await?;
        match self.client.api.post(path, Some(&token), body).await {
            Err(failure) if failure.status == Some(403) => match self.client.token(Some(&token)).await? {
                fresh if fresh != token => self.client.api.post(path, Some(&fresh), body).await,
                _ => Err(failure),
            },
            answer => answer,
        }
    }
}

impl Client {
    /// The token to use. If Vault has just `rejected` one, this tries to get a different one.
    async fn token(&self, rejected: Option<&Token>) -> Result<Token, Failure> {
        let (jwt, mut held) = match &self.credential {
            Credential::TokenFile(file) => return read(file),
            // Held across the sign-in, so that concurrent calls share one sign-in.
            Credential::Jwt(jwt, held) => (jwt, held.lock().await),
        };
        if let Some((token, since)) = &*held
            && (Some(token) != rejected || since.elapsed() < TICK)
        {
            return Ok(token.clone());
        }
        let body = json!({"role": jwt.role, "jwt": *read(&jwt.file)?});
        let answer = self.api.post(&format!("auth/{}/login", jwt.mount), None, &body).await;
        // The status is dropped, or the caller would take a 400 from the sign-in to mean that its ciphertext is bad.
        let mut answer = answer.map_err(|failure| Failure::new(format!("cannot sign in: {failure}")))?;
        let token = api::take_text(&mut answer, "/auth/client_token")?;
        tracing::info!(role = jwt.role, "signed in to Vault");
        *held = Some((token.clone(), Instant::now()));
        Ok(token)
    }

    /// Renews each token when it is first seen, which tells its lease, and then half-way through every lease. This
    /// cannot wait for the next use: a seal may lie idle for longer than its token lives.
    async fn keep_alive(self: Arc<Self>) {
        let (mut seen, mut due) = (None, Instant::now());
        loop {
            let current = match &self.credential {
                Credential::TokenFile(file) => read(file).ok(),
                Credential::Jwt(_, held) => held.lock().await.as_ref().map(|(token, _)| token.clone()),
            };
            if let Some(token) = current.filter(|token| Some(token) != seen.as_ref() || due <= Instant::now()) {
                due = Instant::now() + self.renew(&token).await;
                seen = Some(token);
            }
            sleep(TICK).await;
        }
    }

    /// Returns how long to wait before the next renewal.
    async fn renew(&self, token: &str) -> Duration {
        match self.api.post("auth/token/renew-self", Some(token), &json!({})).await {
            Ok(answer) => match answer["auth"]["lease_duration"].as_u64() {
                Some(lease @ 1..) => (Duration::from_secs(lease) / 2).min(LONGEST_RENEWAL_WAIT),
                _ => RETRY,
            },
            Err(failure) if failure.status == Some(400) => {
                tracing::info!("the Vault token never ends, or is of a kind that cannot be renewed: {failure}");
                LONGEST_RENEWAL_WAIT
            }
            // The token has reached its maximum TTL, and the next call signs in again.
            Err(failure) if failure.status == Some(403) && matches!(self.credential, Credential::Jwt(..)) => {
                LONGEST_RENEWAL_WAIT
            }
            Err(failure) => {
                tracing::warn!("cannot renew the Vault token: {failure}");
                if failure.status == Some(403) { 12 * RETRY } else { RETRY }
            }
        }
    }
}

fn read(file: &Path) -> Result<Token, Failure> {
    files::read_secret(file).map_err(|error| Failure::new(format!("no credential for Vault: {error:#}")))
}
