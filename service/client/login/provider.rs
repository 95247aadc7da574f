//! OpenID Connect at the company IdP, for `brevet login` and for the console.
//!
//! An ID token's signature is not checked here. It comes straight from the token endpoint, and it is good for nothing
//! until a Brevet server has verified it in an exchange.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::BoxFuture;
use openidconnect::{
    AsyncHttpClient, AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, DeviceAuthorizationUrl,
    EndpointNotSet, EndpointSet, ErrorResponse, HttpRequest, HttpResponse, IssuerUrl, JsonWebKeySet, Nonce,
    OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope,
    TokenUrl,
    core::{CoreAuthenticationFlow, CoreClient, CoreDeviceAuthorizationResponse, CoreTokenResponse},
};
use serde_json::Value;
use url::Url;
use zeroize::Zeroizing;

use super::{
    LoginOffer,
    endpoints::{Endpoints, fetch},
};
use crate::{
    client::{Error, Kind, idp_answer},
    domain::{text::quoted, tokens::jws::unverified_claims},
};

/// Asking for any `max_age` obliges the IdP to put `auth_time` in its ID tokens.
const MAX_AGE: &str = "86400";

type Client = CoreClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet, EndpointNotSet>;

pub struct Provider {
    offer: LoginOffer,
    endpoints: Endpoints,
}

/// What one sign-in keeps to itself between sending the browser away and its return.
pub struct Attempt {
    pub state: String,
    pub nonce: String,
    pub verifier: String,
    pub redirect: Url,
}

/// The query with which the IdP sends the browser back.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Callback {
    pub state: String,
    code: Option<String>,
    iss: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

pub struct Tokens {
    /// An IdP need not send one when it refreshes.
    pub id: Option<Zeroizing<String>>,
    pub refresh: Option<Zeroizing<String>>,
}

/// The IdP has said no, as opposed to not answering.
#[derive(Debug, thiserror::Error)]
#[error("the IdP refused: {0}")]
pub struct Refused(String);

impl Provider {
    pub async fn discover(offer: LoginOffer) -> Result<Self> {
        Ok(Self { endpoints: Endpoints::discover(&offer).await?, offer })
    }

    pub fn has_device_flow(&self) -> bool {
        self.endpoints.device.is_some()
    }

    /// Where to send the browser. `afresh` makes the IdP ask for the password even if it knows the browser.
    pub fn authorize_url(&self, attempt: &Attempt, afresh: bool) -> Url {
        let client = self.client().set_auth_uri(AuthUrl::from_url(self.endpoints.authorization.clone()));
        let client = client.set_redirect_uri(RedirectUrl::from_url(attempt.redirect.clone()));
        let (state, nonce) = (CsrfToken::new(attempt.state.clone()), Nonce::new(attempt.nonce.clone()));
        let challenge = PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(attempt.verifier.clone()));
        let request = client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce);
        let mut request = request.add_scopes(self.scopes()).set_pkce_challenge(challenge);
        for (name, value) in self.params(afresh).into_iter().chain(self.prompt(afresh)) {
            request = request.add_extra_param(name, value);
        }
        request.url().0
    }

    /// Exchanges the code that the browser brought back. The caller has compared the `state`.
    pub async fn redeem(&self, attempt: &Attempt, callback: Callback, secret: Option<&str>) -> Result<Tokens> {
        // RFC 9207: a code from one IdP must never go to another.
        ensure!(
            callback.iss.as_ref().is_none_or(|iss| *iss == self.offer.issuer),
            "the browser came back from another IdP"
        );
        let Some(code) = callback.code else {
            let why = callback.error_description.or(callback.error).unwrap_or_else(|| "it sent no code".to_owned());
            return Err(Refused(quoted(&why)).into());
        };
        ensure!(callback.iss.is_some() || !self.endpoints.names_itself, "the browser came back from an unnamed IdP");
        let mut client = self.client().set_redirect_uri(RedirectUrl::from_url(attempt.redirect.clone()));
        if let Some(secret) = secret {
            let way = if self.endpoints.takes_secret_in_form { AuthType::RequestBody } else { AuthType::BasicAuth };
            client = client.set_client_secret(ClientSecret::new(secret.to_owned())).set_auth_type(way);
        }
        let request = client.exchange_code(AuthorizationCode::new(code));
        let request = request.set_pkce_verifier(PkceCodeVerifier::new(attempt.verifier.clone()));
        let answer = request.request_async(&self.transport(true)).await.map_err(|error| failure(error, secret))?;
        self.tokens(&answer, Some(&attempt.nonce))
    }

    /// The device flow, from start to end. `show` gets the address to visit and the code to confirm there.
    pub async fn by_device(&self, afresh: bool, show: impl FnOnce(&str, &str)) -> Result<Tokens> {
        let url = self.endpoints.device.clone().context("the IdP does not offer the device flow: use --browser")?;
        let client = self.client().set_device_authorization_url(DeviceAuthorizationUrl::from_url(url));
        let mut request = client.exchange_device_code().add_scopes(self.scopes());
        for (name, value) in self.params(afresh) {
            request = request.add_extra_param(name, value);
        }
        let started: CoreDeviceAuthorizationResponse =
            request.request_async(&self.transport(false)).await.map_err(|error| failure(error, None))?;
        let complete = started.verification_uri_complete().map(|url| url.secret().as_str());
        show(complete.unwrap_or(started.verification_uri().as_str()), started.user_code().secret());
        let pause = |wait: Duration| tokio::time::sleep(wait.max(Duration::from_secs(1)));
        let transport = self.transport(true);
        let answer = client.exchange_device_access_token(&started).request_async(&transport, pause, None).await;
        self.tokens(&answer.map_err(|error| failure(error, None))?, None)
    }

    pub async fn refresh(&self, token: &str) -> Result<Tokens> {
        let (client, transport, sent) = (self.client(), self.transport(true), RefreshToken::new(token.to_owned()));
        let answer = client.exchange_refresh_token(&sent).request_async(&transport).await;
        self.tokens(&answer.map_err(|error| failure(error, Some(token)))?, None)
    }

    /// RFC 7009. `openidconnect` has it too, but refuses an IdP on loopback.
    pub async fn revoke(&self, refresh_token: &str) -> Result<()> {
        let url = self.endpoints.revocation.clone().context("the IdP has no revocation_endpoint")?;
        let form =
            [("token", refresh_token), ("token_type_hint", "refresh_token"), ("client_id", &self.offer.client_id)];
        let http = &self.endpoints.http;
        let status = fetch(http, http.post(url).form(&form).build()?).await?.status();
        ensure!(status.is_success(), "the IdP answered {status}");
        Ok(())
    }

    fn client(&self) -> Client {
        let issuer = IssuerUrl::from_url(self.endpoints.issuer.clone());
        CoreClient::new(ClientId::new(self.offer.client_id.clone()), issuer, JsonWebKeySet::default())
            .set_token_uri(TokenUrl::from_url(self.endpoints.token.clone()))
    }

    fn transport(&self, is_for_tokens: bool) -> Transport {
        Transport { http: self.endpoints.http.clone(), is_for_tokens }
    }

    /// Without `openid`, which the crate adds itself.
    fn scopes(&self) -> Vec<Scope> {
        self.offer.scopes.iter().filter(|scope| *scope != "openid").cloned().map(Scope::new).collect()
    }

    fn params(&self, afresh: bool) -> Vec<(String, String)> {
        let mut params = self.offer.params.clone();
        params.remove("prompt");
        let max_age = params.entry("max_age".to_owned()).or_insert(MAX_AGE.to_owned());
        if afresh {
            "0".clone_into(max_age);
        }
        params.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    /// OpenID Connect gives a refresh token only with `prompt=consent`. The config may know better for its IdP.
    fn prompt(&self, afresh: bool) -> Option<(String, String)> {
        let is_offline = self.offer.scopes.iter().any(|scope| scope == "offline_access");
        let prompt = match (self.offer.params.get("prompt"), afresh, is_offline) {
            (None, true, true) => "login consent",
            (_, true, _) => "login",
            (None, false, true) => "consent",
            (given, false, _) => given?.as_str(),
        };
        (!prompt.is_empty()).then(|| ("prompt".to_owned(), prompt.to_owned()))
    }

    /// The ID token is where the access token would be: see [`idp_answer::for_person`].
    fn tokens(&self, answer: &CoreTokenResponse, nonce: Option<&str>) -> Result<Tokens> {
        let id = Some(answer.access_token().secret().clone()).filter(|id| !id.is_empty()).map(Zeroizing::new);
        if let Some(id) = &id {
            let claims: Value = unverified_claims(id).context("the IdP's ID token is not a signed JWT")?;
            let (audience, client) = (&claims["aud"], Value::from(self.offer.client_id.as_str()));
            let is_ours = *audience == client || audience.as_array().is_some_and(|all| all.contains(&client));
            ensure!(claims["iss"] == self.offer.issuer && is_ours, "the ID token is of another issuer or client");
            ensure!(nonce.is_none_or(|nonce| claims["nonce"] == nonce), "the ID token is from another sign-in");
        }
        Ok(Tokens { id, refresh: answer.refresh_token().map(|token| token.secret().clone().into()) })
    }
}

impl Attempt {
    pub fn new(redirect: Url) -> Self {
        let random = || CsrfToken::new_random_len(32).into_secret();
        Self { state: random(), nonce: random(), verifier: random(), redirect }
    }
}

struct Transport {
    http: reqwest::Client,
    is_for_tokens: bool,
}

impl<'c> AsyncHttpClient<'c> for Transport {
    type Error = Error;
    type Future = BoxFuture<'c, Result<HttpResponse, Error>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let failed = |why: String| Error::new(Kind::CompanyJwt, why);
            let request = request.try_into().map_err(|_| failed("the request to the IdP cannot be made".to_owned()))?;
            let answer = fetch(&self.http, request).await?;
            if self.is_for_tokens { idp_answer::for_person(&answer).map_err(failed) } else { Ok(answer) }
        })
    }
}

/// An IdP may repeat the `secret` that it was sent.
fn failure(error: RequestTokenError<Error, impl ErrorResponse + 'static>, secret: Option<&str>) -> anyhow::Error {
    match error {
        RequestTokenError::ServerResponse(refusal) => {
            let why = secret.iter().fold(refusal.to_string(), |why, secret| why.replace(secret, "(a secret)"));
            Refused(quoted(&why)).into()
        }
        RequestTokenError::Request(error) => error.into(),
        // The parser's error is left out, since it can quote a token.
        _ => anyhow!("the IdP did not give an OAuth answer"),
    }
}
