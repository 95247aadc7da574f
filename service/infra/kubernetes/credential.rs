//! A kubeconfig user's credential, renewed as its files change or its plugin's answer ends.

use std::{
    fs,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use jiff::{SignedDuration, Timestamp};
use kube::{
    Config,
    client::{Body, ConfigExt},
    config::AuthInfo,
};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use zeroize::Zeroizing;

use super::{exec, settings::decode};
use crate::infra::{
    files::{self, shown},
    net::tls::Identity,
};

/// However badly things go, a plugin runs no more often than this.
const SHORTEST_USE: Duration = Duration::from_secs(1);
const REREAD_FILES_AFTER: Duration = Duration::from_secs(10);
/// So that a token does not end on its way to the apiserver.
const RENEW_BEFORE_END: SignedDuration = SignedDuration::from_secs(10);
/// The library that reads an `auth-provider` does not say when its token ends.
const ASK_PROVIDER_AFTER: SignedDuration = SignedDuration::from_secs(50);

pub struct Credential {
    config: Config,
    last: Mutex<Option<Attempt>>,
    renewing: Arc<tokio::sync::Mutex<()>>,
}

/// What is shown to the apiserver. An anonymous user has neither.
#[derive(Default)]
pub struct Shown {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<Identity>,
    /// By the wall clock, which goes on while a machine sleeps.
    renew_at: Option<Timestamp>,
}

/// Why there is no credential. It holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoCredential(String);

struct Attempt {
    outcome: Result<Arc<Shown>, NoCredential>,
    made: Instant,
    is_refused: bool,
}

impl Credential {
    /// Reads the files, and runs nothing yet.
    pub fn new(config: &Config) -> Result<Arc<Self>> {
        let written = Arc::new(read(&config.auth_info)?);
        let last = (!runs_a_program(&config.auth_info)).then(|| Attempt::new(Ok(written)));
        Ok(Arc::new(Self { config: config.clone(), last: Mutex::new(last), renewing: Arc::default() }))
    }

    /// Callers that come at once share one run of the plugin.
    pub async fn current(self: &Arc<Self>) -> Result<Arc<Shown>, NoCredential> {
        if let Some(outcome) = self.fresh() {
            return outcome;
        }
        let (this, turn) = (Arc::clone(self), Arc::clone(&self.renewing).lock_owned().await);
        // A task of its own, so that a plugin that is slower than a caller's time limit still serves the next caller.
        let renewal = tokio::spawn(async move {
            let _turn = turn;
            if let Some(outcome) = this.fresh() {
                return outcome;
            }
            let outcome = this.renew().await.map_err(|why| NoCredential(format!("{why:#}")));
            *this.last.lock() = Some(Attempt::new(outcome.clone()));
            outcome
        });
        renewal.await.map_err(|_| NoCredential("reading the kubeconfig's credential was cut short".to_owned()))?
    }

    /// The apiserver has answered 401, and a file or the plugin may have a better credential.
    pub fn refused(&self) {
        self.last.lock().iter_mut().for_each(|last| last.is_refused = true);
    }

    fn fresh(&self) -> Option<Result<Arc<Shown>, NoCredential>> {
        let is_fresh = |last: &&Attempt| match &last.outcome {
            _ if last.made.elapsed() < SHORTEST_USE => true,
            Ok(_) if last.is_refused => false,
            Ok(_) if !runs_a_program(&self.config.auth_info) => last.made.elapsed() < REREAD_FILES_AFTER,
            Ok(shown) => shown.renew_at.is_none_or(|time| Timestamp::now() < time),
            Err(_) => false,
        };
        self.last.lock().as_ref().filter(is_fresh).map(|last| last.outcome.clone())
    }

    async fn renew(&self) -> Result<Arc<Shown>> {
        let user = &self.config.auth_info;
        if let Some(plugin) = &user.exec {
            let issued = exec::run(plugin).await?;
            return Ok(Arc::new(Shown {
                authorization: issued.token.map(|token| bearer(&token, "the exec plugin's token")).transpose()?,
                identity: issued.identity,
                renew_at: issued.expires.map(|end| end.checked_sub(RENEW_BEFORE_END).unwrap_or(end)),
            }));
        }
        if user.auth_provider.is_some() {
            let authorization = ask_provider(self.config.clone()).await?;
            let renew_at = Timestamp::now().checked_add(ASK_PROVIDER_AFTER).ok();
            return Ok(Arc::new(Shown { authorization, identity: identity(user)?, renew_at }));
        }
        // The last good credential stays if a file is half-written or gone, or is a pipe, which cannot be read again.
        let mut paths = [&user.token_file, &user.client_certificate, &user.client_key].into_iter().flatten();
        let has_pipe = paths.any(|path| fs::metadata(path).is_ok_and(|file| !file.is_file()));
        let reread = (!has_pipe).then(|| read(user).ok()).flatten().map(Arc::new);
        let last = || self.last.lock().as_ref()?.outcome.clone().ok();
        reread.or_else(last).context("the kubeconfig's credential cannot be read")
    }
}

impl Attempt {
    fn new(outcome: Result<Arc<Shown>, NoCredential>) -> Self {
        Self { outcome, made: Instant::now(), is_refused: false }
    }
}

fn runs_a_program(user: &AuthInfo) -> bool {
    user.exec.is_some() || user.auth_provider.is_some()
}

fn read(user: &AuthInfo) -> Result<Shown> {
    let from_file = user.token_file.as_deref().map(|path| files::read_secret(Path::new(path)).context("tokenFile"));
    // As with kubectl, the file comes first, and `token` serves while the file cannot be read.
    let authorization = match (from_file, &user.token) {
        (Some(Ok(token)), _) => Some(bearer(&token, "the token in the kubeconfig's tokenFile")?),
        (_, Some(token)) => Some(bearer(token.expose_secret(), "the kubeconfig's token")?),
        (Some(Err(error)), None) => return Err(error),
        (None, None) => user.username.as_ref().map(|name| basic(name, user)).transpose()?,
    };
    Ok(Shown { authorization, identity: identity(user)?, renew_at: None })
}

fn identity(user: &AuthInfo) -> Result<Option<Identity>> {
    let load = |key: &str, data: Option<&str>, path: Option<&str>| match (data, path.map(Path::new)) {
        (Some(data), _) => {
            let key = format!("{key}-data");
            decode(&key, data).map(|pem| Some((key, pem)))
        }
        (None, Some(path)) => {
            files::read(path).map(|pem| Some((format!("{key} {}", shown(path)), Zeroizing::new(pem))))
        }
        (None, None) => Ok(None),
    };
    let certificate = user.client_certificate_data.as_deref();
    let Some(certificate) = load("client-certificate", certificate, user.client_certificate.as_deref())? else {
        return Ok(None);
    };
    let key = user.client_key_data.as_ref().map(|key| key.expose_secret());
    let key = load("client-key", key, user.client_key.as_deref())?;
    let key = key.context("the kubeconfig has a client certificate and no key: add client-key or client-key-data")?;
    Identity::from_pem((&certificate.0, &certificate.1), (&key.0, &key.1)).map(Some)
}

fn bearer(token: &str, name: &str) -> Result<HeaderValue> {
    sensitive(format!("Bearer {token}")).map_err(|_| anyhow!("{name} must be one line, with no newline at its end"))
}

fn basic(name: &str, user: &AuthInfo) -> Result<HeaderValue> {
    let password = user.password.as_ref().map_or("", |password| password.expose_secret());
    sensitive(format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}"))))
}

fn sensitive(text: String) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(text)?;
    value.set_sensitive(true);
    Ok(value)
}

/// kube reads the two providers that came before exec plugins. Its errors are left out: they can quote a token.
async fn ask_provider(config: Config) -> Result<Option<HeaderValue>> {
    let ask = tokio::task::spawn_blocking(move || {
        // kube gives out the header only by adding it to a request, so it is handed one that is never sent.
        let take_header = service_fn(|mut request: Request<Body>| {
            std::future::ready(Ok::<_, BoxError>(Response::new(request.headers_mut().remove(AUTHORIZATION))))
        });
        let answer = config.auth_layer().ok()??.layer(take_header).oneshot(Request::new(Body::empty()));
        tokio::runtime::Handle::current().block_on(answer).ok().map(Response::into_body)
    });
    let header = tokio::time::timeout(exec::TIMEOUT, ask).await.ok().and_then(Result::ok).flatten();
    header.context("the kubeconfig's auth-provider gives no token: use an exec plugin in its place")
}
