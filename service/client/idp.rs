//! The OAuth client-credentials grant at the company IdP.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, StatusCode, header::AUTHORIZATION};
use openidconnect::{
    AuthType, ClientId, ClientSecret, HttpRequest, HttpResponse, IssuerUrl, JsonWebKeySet, OAuth2TokenResponse,
    RequestTokenError, Scope, TokenUrl,
    core::{CoreClient, CoreErrorResponseType},
};
use serde_json::{Value, json};
use url::Url;
use zeroize::Zeroizing;

use super::{Error, Kind, error::retry_after, idp_answer};
use crate::{
    domain::{text::quoted, tokens::company::FOR_EVERY_TENANT},
    infra::{files, net::outbound},
};

const LARGEST_ANSWER: usize = 1 << 20;
const SECRET_IN_A_PARAM: &str = "the client's secret belongs in --idp-client-secret-file";
const DEFAULT_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone, Default, PartialEq, clap::Args)]
pub struct IdpArgs {
    /// With --from-idp: the client's id
    #[arg(long, value_name = "ID")]
    idp_client_id: Option<String>,
    /// With --from-idp: the file that holds the client's secret
    #[arg(long, value_name = "FILE")]
    idp_client_secret_file: Option<PathBuf>,
    /// With --from-idp: a scope to ask for; may be repeated
    #[arg(long, value_name = "SCOPE")]
    idp_scope: Vec<String>,
    /// With --from-idp: another parameter of the grant, such as audience=brevet; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    idp_param: Vec<String>,
    /// With --from-idp: the CA of the IdP's TLS certificate [default: the system's CAs]
    #[arg(long, value_name = "FILE")]
    idp_ca_file: Option<PathBuf>,
}

impl IdpArgs {
    pub fn any(&self) -> bool {
        *self != Self::default()
    }

    /// The same flags, with absolute paths.
    pub fn flags(&self) -> Result<Vec<String>> {
        ensure!(!self.idp_param.iter().any(|param| param.starts_with("client_secret=")), "{SECRET_IN_A_PARAM}");
        let mut flags = Vec::from_iter(self.idp_client_id.iter().map(|id| format!("--idp-client-id={id}")));
        flags.extend(self.idp_scope.iter().map(|scope| format!("--idp-scope={scope}")));
        flags.extend(self.idp_param.iter().map(|param| format!("--idp-param={param}")));
        for (flag, path) in [("client-secret-file", &self.idp_client_secret_file), ("ca-file", &self.idp_ca_file)] {
            if let Some(path) = path {
                flags.push(format!("--idp-{flag}={}", files::absolute_text(path)?));
            }
        }
        Ok(flags)
    }
}

pub struct Idp {
    issuer: Url,
    client_id: String,
    secret_file: PathBuf,
    scopes: Vec<Scope>,
    params: Vec<(String, String)>,
    ca_file: Option<PathBuf>,
    /// The [`Method`] that last worked, which is tried first: an IdP may lock out a client that fails often.
    method: AtomicUsize,
}

/// How the client's secret is sent. Discovery cannot say which works: it speaks for the IdP, and not for one client.
#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// Percent-encoded first, as RFC 6749 has it.
    Basic,
    /// As `curl -u` sends it, for an IdP that does not decode.
    PlainBasic,
    Form,
}

struct Failure {
    error: anyhow::Error,
    /// The IdP did not recognise the client, so another method may work.
    is_about_the_client: bool,
}

impl Idp {
    pub fn new(issuer: &str, args: &IdpArgs) -> Result<Self> {
        let param = |text: &String| match text.split_once('=') {
            Some(("client_secret", _)) => bail!(SECRET_IN_A_PARAM),
            Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
            None => bail!("--idp-param takes NAME=VALUE"),
        };
        Ok(Self {
            issuer: outbound::secure_url(issuer).context("cannot use --from-idp")?,
            client_id: args.idp_client_id.clone().context("--from-idp needs --idp-client-id")?,
            secret_file: args.idp_client_secret_file.clone().context("--from-idp needs --idp-client-secret-file")?,
            scopes: args.idp_scope.iter().cloned().map(Scope::new).collect(),
            params: args.idp_param.iter().map(param).collect::<Result<_>>()?,
            ca_file: args.idp_ca_file.clone(),
            method: AtomicUsize::new(Method::Basic as usize),
        })
    }

    /// An access token and its lifetime. The secret and the CA are read again each time, so both can rotate.
    pub async fn grant(&self) -> Result<(Zeroizing<String>, Duration)> {
        let secret = files::read_secret(&self.secret_file)?;
        let (endpoint, mut methods) = self.discover().await?;
        // Without redirects, which would take the secret elsewhere.
        let http = outbound::builder(&endpoint, self.ca_file.as_deref())?.build()?;
        let login = [self.client_id.as_str(), secret.as_str()];
        // The two kinds of Basic are mostly the same, and the plain kind cannot hold an id with a colon.
        if login.iter().all(|part| encoded(part) == *part) || self.client_id.contains(':') {
            methods.retain(|method| *method != Method::PlainBasic);
        }
        methods.sort_by_key(|method| *method as usize != self.method.load(Relaxed));
        let mut first_refusal = None;
        for method in methods {
            match Box::pin(self.ask(&http, &endpoint, &secret, method)).await {
                Ok(granted) => {
                    self.method.store(method as usize, Relaxed);
                    return Ok(granted);
                }
                Err(failure) if failure.is_about_the_client => first_refusal = first_refusal.or(Some(failure.error)),
                Err(failure) => return Err(failure.error),
            }
        }
        Err(first_refusal.unwrap_or_else(|| anyhow!("the IdP takes no client secret")))
    }

    async fn ask(
        &self,
        http: &reqwest::Client,
        endpoint: &Url,
        secret: &str,
        method: Method,
    ) -> Result<(Zeroizing<String>, Duration), Failure> {
        let issuer = IssuerUrl::from_url(self.issuer.clone());
        let client = CoreClient::new(ClientId::new(self.client_id.clone()), issuer, JsonWebKeySet::default())
            .set_client_secret(ClientSecret::new(secret.to_owned()))
            .set_auth_type(if method == Method::Form { AuthType::RequestBody } else { AuthType::BasicAuth })
            .set_token_uri(TokenUrl::from_url(endpoint.clone()));
        let mut request = client.exchange_client_credentials().add_scopes(self.scopes.clone());
        for (name, value) in &self.params {
            request = request.add_extra_param(name, value);
        }
        let basic = |id: &str, secret: &str| BASE64_STANDARD.encode(format!("{id}:{secret}"));
        let plain = basic(&self.client_id, secret);
        let header = HeaderValue::try_from(format!("Basic {plain}")).ok().filter(|_| method == Method::PlainBasic);
        let http = http.clone();
        let transport = move |request| grant_request(http.clone(), request, header.clone());
        let answer = request.request_async(&transport).await.map_err(|error| match error {
            RequestTokenError::ServerResponse(refusal) => {
                use CoreErrorResponseType::{InvalidScope, UnsupportedGrantType};
                // An IdP may repeat what it was sent.
                let sent = [basic(&encoded(&self.client_id), &encoded(secret)), plain, encoded(secret), secret.into()];
                let why = sent.iter().fold(refusal.to_string(), |why, form| why.replace(form, "(the secret)"));
                Failure {
                    error: anyhow!("the IdP refused the client {}: {}", quoted(&self.client_id), quoted(&why)),
                    is_about_the_client: !matches!(refusal.error(), InvalidScope | UnsupportedGrantType),
                }
            }
            RequestTokenError::Request(error) => Failure { error: error.into(), is_about_the_client: false },
            // The parser's error is left out, since it can quote the token.
            _ => Failure {
                error: anyhow!("the IdP's token endpoint did not give an OAuth answer"),
                is_about_the_client: false,
            },
        })?;
        let token = Zeroizing::new(answer.access_token().secret().clone());
        Ok((token, answer.expires_in().unwrap_or(DEFAULT_LIFETIME)))
    }

    /// Finds the token endpoint. Discovery is parsed here, because `openidconnect` demands fields that an issuer for
    /// machines need not publish.
    async fn discover(&self) -> Result<(Url, Vec<Method>)> {
        let issuer = self.issuer.as_str().trim_end_matches('/');
        let url = format!("{issuer}/.well-known/openid-configuration");
        let http = outbound::builder(&self.issuer, self.ca_file.as_deref())?;
        let http = http.redirect(outbound::redirects(self.issuer.clone(), false)).build()?;
        let answer = fetch(&http, http.get(&url).build()?).await?;
        ensure!(answer.status().is_success(), "{url} answered {}: --from-idp takes the issuer's URL", answer.status());
        let document = idp_answer::json(answer.body());
        let document: Value =
            document.with_context(|| format!("{url} is not JSON: --from-idp takes the issuer's URL"))?;
        let named = document["issuer"].as_str().unwrap_or_default();
        ensure!(!named.contains("{tenantid}"), "{url} {FOR_EVERY_TENANT}");
        ensure!(
            Url::parse(named).is_ok_and(|named| named.as_str().trim_end_matches('/') == issuer),
            "{url} is for the issuer {}: give --from-idp exactly that",
            quoted(named)
        );
        let endpoint = document["token_endpoint"].as_str().with_context(|| format!("{url} has no token_endpoint"))?;
        let endpoint =
            outbound::secure_url(endpoint).context("the client's secret cannot go to this token_endpoint")?;
        ensure!(outbound::may_lead_to(&self.issuer, &endpoint), "the token_endpoint in {url} must use https");
        let methods = document["token_endpoint_auth_methods_supported"].as_array();
        let offers = |method: &str| methods.is_some_and(|methods| methods.contains(&json!(method)));
        let methods = match (offers("client_secret_basic"), offers("client_secret_post")) {
            (true, false) => vec![Method::Basic, Method::PlainBasic],
            (false, true) => vec![Method::Form],
            _ => vec![Method::Basic, Method::PlainBasic, Method::Form],
        };
        Ok((endpoint, methods))
    }
}

fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

async fn grant_request(
    http: reqwest::Client,
    mut request: HttpRequest,
    authorization: Option<HeaderValue>,
) -> Result<HttpResponse, Error> {
    if let Some(value) = authorization {
        request.headers_mut().insert(AUTHORIZATION, value);
    }
    let request = request.try_into().map_err(|error| unreachable_idp(&outbound::describe(&error)))?;
    idp_answer::standard(&fetch(&http, request).await?).map_err(|why| Error::new(Kind::CompanyJwt, why))
}

pub(super) async fn fetch(http: &reqwest::Client, request: reqwest::Request) -> Result<HttpResponse, Error> {
    let response = http.execute(request).await.map_err(|error| unreachable_idp(&outbound::describe(&error)))?;
    let (status, headers) = (response.status(), response.headers().clone());
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        let mut error = Error::new(Kind::CompanyJwt, format!("the IdP answered {status}"));
        error.retry_after = retry_after(&headers);
        return Err(error);
    }
    let body = outbound::body(response, LARGEST_ANSWER).await.and_then(|body| outbound::unzipped(body, LARGEST_ANSWER));
    let mut answer = HttpResponse::new(body.map_err(|why| unreachable_idp(&why.to_string()))?);
    (*answer.status_mut(), *answer.headers_mut()) = (status, headers);
    Ok(answer)
}

fn unreachable_idp(why: &str) -> Error {
    Error::new(Kind::CompanyJwt, format!("cannot reach the IdP: {}", why.replace("caFile, --ca-file", "--idp-ca-file")))
}
