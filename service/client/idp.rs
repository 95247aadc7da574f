//! The OAuth client-credentials grant at the company IdP.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use openidconnect::{
    AuthType, ClientId, ClientSecret, HttpRequest, HttpResponse, IssuerUrl, JsonWebKeySet, OAuth2TokenResponse,
    RequestTokenError, Scope, TokenUrl, core::CoreClient,
};
use serde_json::{Value, json};
use url::Url;
use zeroize::Zeroizing;

use super::{Error, Kind, error::retry_after};
use crate::{
    net::outbound,
    support::{files, text::quoted},
};

const LARGEST_ANSWER: usize = 1 << 20;
const LIFETIME_IF_UNSAID: Duration = Duration::from_secs(60);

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
}

pub struct Idp {
    issuer: Url,
    client_id: String,
    secret_file: PathBuf,
    scopes: Vec<Scope>,
    params: Vec<(String, String)>,
    ca_file: Option<PathBuf>,
}

impl Idp {
    pub fn new(issuer: &str, args: &IdpArgs) -> Result<Self> {
        let param = |text: &String| match text.split_once('=') {
            Some(("client_secret", _)) => bail!("the client's secret belongs in --idp-client-secret-file"),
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
        })
    }

    /// An access token and its lifetime. The secret and the CA are read again each time, so both can rotate.
    pub async fn grant(&self) -> Result<(Zeroizing<String>, Duration)> {
        let secret = files::read_secret(&self.secret_file)?;
        let http = outbound::builder(&self.issuer, self.ca_file.as_deref())?.build()?;
        let (endpoint, auth_type) = self.discover(&http).await?;
        let issuer = IssuerUrl::from_url(self.issuer.clone());
        let client = CoreClient::new(ClientId::new(self.client_id.clone()), issuer, JsonWebKeySet::default())
            .set_client_secret(ClientSecret::new(secret.to_string()))
            .set_auth_type(auth_type)
            .set_token_uri(TokenUrl::from_url(endpoint));
        let mut request = client.exchange_client_credentials().add_scopes(self.scopes.clone());
        for (name, value) in &self.params {
            request = request.add_extra_param(name, value);
        }
        let transport = move |request| grant_request(http.clone(), request);
        let answer = request.request_async(&transport).await.map_err(|error| match error {
            RequestTokenError::ServerResponse(refusal) => {
                let why = refusal.to_string().replace(secret.as_str(), "(the secret)");
                anyhow!("the IdP refused the client {}: {}", quoted(&self.client_id), quoted(&why))
            }
            RequestTokenError::Request(error) => error.into(),
            // The parser's complaint is left out, since it can quote the token.
            _ => anyhow!("the IdP's token endpoint did not give an OAuth answer"),
        })?;
        let token = Zeroizing::new(answer.access_token().secret().clone());
        Ok((token, answer.expires_in().unwrap_or(LIFETIME_IF_UNSAID)))
    }

    /// Read by hand, because the crate demands fields that an issuer for machines need not publish.
    async fn discover(&self, http: &reqwest::Client) -> Result<(Url, AuthType)> {
        let issuer = self.issuer.as_str().trim_end_matches('/');
        let url = format!("{issuer}/.well-known/openid-configuration");
        let answer = fetch(http, http.get(&url).build()?).await?;
        ensure!(answer.status().is_success(), "{url} answered {}: --from-idp takes the issuer's URL", answer.status());
        let document: Value = serde_json::from_slice(answer.body()).with_context(|| format!("{url} is not JSON"))?;
        let named = document["issuer"].as_str().unwrap_or_default();
        ensure!(
            Url::parse(named).is_ok_and(|named| named.as_str().trim_end_matches('/') == issuer),
            "{url} is for the issuer {}: give --from-idp exactly that",
            quoted(named)
        );
        let endpoint = document["token_endpoint"].as_str().with_context(|| format!("{url} has no token_endpoint"))?;
        let endpoint =
            outbound::secure_url(endpoint).context("the client's secret cannot go to this token_endpoint")?;
        let methods = document["token_endpoint_auth_methods_supported"].as_array();
        let offers = |method: &str| methods.is_some_and(|methods| methods.contains(&json!(method)));
        let in_body = offers("client_secret_post") && !offers("client_secret_basic");
        Ok((endpoint, if in_body { AuthType::RequestBody } else { AuthType::BasicAuth }))
    }
}

async fn grant_request(http: reqwest::Client, request: HttpRequest) -> Result<HttpResponse, Error> {
    let request = request.try_into().map_err(|error| unreachable_idp(&outbound::describe(&error)))?;
    let mut answer = fetch(&http, request).await?;
    // Some IdPs write `expires_in` as a string, which the crate refuses.
    if let Ok(Value::Object(mut fields)) = serde_json::from_slice(answer.body())
        && let Some(seconds) = fields.get("expires_in").and_then(|value| value.as_str()?.parse::<u64>().ok())
    {
        fields.insert("expires_in".into(), seconds.into());
        *answer.body_mut() = Value::Object(fields).to_string().into_bytes();
    }
    Ok(answer)
}

async fn fetch(http: &reqwest::Client, request: reqwest::Request) -> Result<HttpResponse, Error> {
    let response = http.execute(request).await.map_err(|error| unreachable_idp(&outbound::describe(&error)))?;
    let (status, headers) = (response.status(), response.headers().clone());
    if status.is_server_error() || status == http::StatusCode::TOO_MANY_REQUESTS {
        let mut error = Error::new(Kind::CompanyJwt, format!("the IdP answered {status}"));
        error.retry_after = retry_after(&headers);
        return Err(error);
    }
    let body = outbound::body(response, LARGEST_ANSWER).await.map_err(|why| unreachable_idp(&why.to_string()))?;
    let mut answer = HttpResponse::new(body);
    (*answer.status_mut(), *answer.headers_mut()) = (status, headers);
    Ok(answer)
}

fn unreachable_idp(why: &str) -> Error {
    Error::new(Kind::CompanyJwt, format!("cannot reach the IdP: {}", why.replace("caFile, --ca-file", "--idp-ca-file")))
}
