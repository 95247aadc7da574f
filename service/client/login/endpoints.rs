//! Finding where the IdP signs people in. Discovery is read leniently, as it is for a trust's keys.

use anyhow::{Context, Result, anyhow, ensure};
use openidconnect::HttpResponse;
use url::Url;

use super::LoginOffer;
use crate::{
    client::{Error, idp, idp_answer},
    domain::{certificates::pem_file, text::quoted},
    infra::net::{outbound, tls::Authorities},
};

pub struct Endpoints {
    pub issuer: Url,
    pub authorization: Url,
    pub token: Url,
    pub device: Option<Url>,
    pub revocation: Option<Url>,
    /// The IdP takes a client's secret in the form, and not by HTTP Basic.
    pub takes_secret_in_form: bool,
    /// The IdP has promised to name itself when it sends the browser back (RFC 9207).
    pub names_itself: bool,
    /// It follows no redirect, which would take a code or a refresh token elsewhere.
    pub http: reqwest::Client,
}

impl Endpoints {
    pub async fn discover(offer: &LoginOffer) -> Result<Self> {
        let issuer = outbound::secure_url(&offer.issuer).context("cannot use the IdP's issuer")?;
        let url = format!("{}/.well-known/openid-configuration", offer.issuer.trim_end_matches('/'));
        let http = builder(offer, &issuer)?.redirect(outbound::redirects(issuer.clone(), false)).build()?;
        let answer = fetch(&http, http.get(&url).build()?).await?;
        ensure!(answer.status().is_success(), "{url} answered {}", answer.status());
        let document = idp_answer::json(answer.body()).with_context(|| format!("{url} is not JSON"))?;
        let named = document["issuer"].as_str().unwrap_or_default();
        ensure!(named == offer.issuer, "{url} is for another issuer, {}", quoted(named));

        let optional = |name: &str| -> Result<Option<Url>> {
            let Some(text) = document[name].as_str() else { return Ok(None) };
            let endpoint = outbound::secure_url(text).with_context(|| format!("cannot use the {name} in {url}"))?;
            ensure!(outbound::may_lead_to(&issuer, &endpoint), "the {name} in {url} must use https");
            Ok(Some(endpoint))
        };
        let required = |name: &str| {
            optional(name)?.with_context(|| format!("{url} has no {name}, so people cannot sign in at this issuer"))
        };
        let methods = document["token_endpoint_auth_methods_supported"].as_array();
        let offers = |method: &str| methods.is_some_and(|methods| methods.iter().any(|offered| offered == method));
        let token = required("token_endpoint")?;
        Ok(Self {
            authorization: required("authorization_endpoint")?,
            device: optional("device_authorization_endpoint").unwrap_or_default(),
            revocation: optional("revocation_endpoint").unwrap_or_default(),
            takes_secret_in_form: offers("client_secret_post") && !offers("client_secret_basic"),
            names_itself: document["authorization_response_iss_parameter_supported"] == true,
            http: builder(offer, &token)?.build()?,
            token,
            issuer,
        })
    }
}

/// The IdP's CA comes from the server's config, so that is where an untrusted certificate is fixed.
pub async fn fetch(http: &reqwest::Client, request: reqwest::Request) -> Result<HttpResponse, Error> {
    let for_a_person =
        |error: Error| Error::new(error.kind, error.to_string().replace("--idp-ca-file", "the trust's caFile"));
    idp::fetch(http, request).await.map_err(for_a_person)
}

fn builder(offer: &LoginOffer, url: &Url) -> Result<reqwest::ClientBuilder> {
    let Some(pem) = &offer.ca else { return outbound::builder(url, None) };
    let certificates = pem_file::chain(pem.as_bytes()).map_err(|why| anyhow!("the IdP's CA {why}"))?;
    outbound::builder_trusting(url, Authorities::new(certificates), None)
}
