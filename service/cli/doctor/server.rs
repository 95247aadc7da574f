//! The checks of Brevet itself, up to getting a token and having Brevet review it.

use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::{Method, Response, tls::TlsInfo};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::{
    Options, TokenFrom,
    clock::{self, ClockOffset},
    report::{Finding, Report, Step},
};
use crate::{
    client::{Client, Issued, Kind, renewal::Lease},
    domain::{
        text::quoted,
        time::{Span, rfc3339},
        tokens::{self, Claims, company::Unverified, jwks::KeySet, jws::unverified_claims},
    },
    infra::net::outbound,
};

/// The one token that `doctor` gets, tries and revokes.
pub struct TestToken {
    pub token: Zeroizing<String>,
    pub claims: Claims,
    pub lease: Lease,
    /// Brevet has been asked to revoke it, and the outcome is in the report.
    pub revoke_attempted: bool,
}

/// Fills `test_token` as soon as there is a token to revoke. Returns how far Brevet's clock is ahead.
pub async fn examine(
    options: &Options,
    report: &mut Report<'_>,
    test_token: &mut Option<TestToken>,
) -> Option<ClockOffset> {
    let (client, asked) = (&options.client, crate::infra::clock::now());
    let discovery = match discover(options).await {
        Ok(response) => response,
        Err(why) => {
            let fix = "check --server and --ca-file, that Brevet runs, and that this machine may reach it";
            report
                .add(Step::Connection, Finding::failed("brevet-unreachable", format!("{}: {why}", client.url()), fix));
            report.skip(&Step::SERVER_STEPS, "Brevet cannot be reached");
            return None;
        }
    };
    let clock_offset = ClockOffset::of(discovery.headers(), asked);
    report.add(Step::Connection, Finding::passed(format!("{} answers", client.url())));
    let leaf = discovery.extensions().get::<TlsInfo>().and_then(TlsInfo::peer_certificate);
    report.add(Step::Certificate, certificate(leaf, asked));
    if !report.add(Step::Issuer, issuer(client.url(), discovery).await) {
        report.skip(&Step::SERVER_STEPS, "--server is not Brevet, so it gets no company JWT");
        return None;
    }
    let keys = keys(client).await;
    let fix = "a replica that is not ready says why at /readyz and in its log: look at its database and its seal";
    report.add(
        Step::Keys,
        match &keys {
            Ok(keys) => Finding::passed(format!("{} public keys are published", keys.all().len())),
            Err(why) => Finding::failed("no-keys", format!("{why:#}"), fix),
        },
    );
    report.add(Step::Clock, clock::compare(("Brevet", clock_offset), ("this machine", Some(ClockOffset::default()))));
    match exchange(options).await {
        Ok(obtained) => {
            let test_token = test_token.insert(obtained);
            report.add(Step::Exchange, judge_token(test_token, keys.as_ref().ok()));
            report.add(Step::Review, review(options, test_token).await);
        }
        Err(finding) => {
            report.add(Step::Exchange, finding);
            report.skip(&[Step::Review], "there is no token to try");
        }
    }
    clock_offset
}

async fn discover(options: &Options) -> Result<Response> {
    let url = format!("{}/.well-known/openid-configuration", options.client.url()).parse()?;
    let http = outbound::builder(&url, options.ca_file.as_deref())?.tls_info(true).build()?;
    http.get(url).send().await.map_err(|error| anyhow!(outbound::describe(&error)))
}

/// Warns when less than a fifth of the certificate's lifetime, and less than 14 days, is left. A fraction suits a
/// certificate that lasts a day as well as one that lasts a year.
fn certificate(leaf: Option<&[u8]>, now: i64) -> Finding {
    let Some(Ok((_, leaf))) = leaf.map(x509_parser::parse_x509_certificate) else {
        return Finding::skipped("there is none to read: the connection is plain http, or the certificate is odd");
    };
    let (start, end) = (leaf.validity().not_before.timestamp(), leaf.validity().not_after.timestamp());
    let until = rfc3339(end);
    if end - now < ((end - start) / 5).min(14 * 24 * 3600) {
        let fix = "renew it: Brevet loads the new files by itself, and every webhook fails once it has expired";
        return Finding::warning("certificate-expiring", format!("the TLS certificate ends at {until}"), fix);
    }
    Finding::passed(format!("the TLS certificate is trusted, and good until {until}"))
}

async fn issuer(server: &str, response: Response) -> Finding {
    let status = response.status();
    let body = outbound::body(response, 1 << 20).await.unwrap_or_default();
    let document: Value = serde_json::from_slice(&body).unwrap_or_default();
    // The company IdP has a discovery document too, so look for the claim that only Brevet lists.
    let is_brevet = document["claims_supported"].as_array().is_some_and(|claims| claims.contains(&json!("brevet")));
    match document["issuer"].as_str().filter(|_| is_brevet) {
        Some(issuer) if issuer.trim_end_matches('/') == server => Finding::passed(format!("it is {}", quoted(issuer))),
        Some(issuer) => Finding::warning(
            "issuer-differs",
            format!("it is {}, which is not --server", quoted(issuer)),
            "webhooks do not mind, but a cloud fetches keys from the issuer: run doctor at that URL too",
        ),
        None => Finding::failed(
            "not-brevet",
            format!("{server} answered {status}, and not with Brevet's discovery document"),
            "--server must be the issuer's URL, with its path, and not a --verify-only replica",
        ),
    }
}

async fn keys(client: &Client) -> Result<KeySet> {
    KeySet::parse(client.json::<Value>(client.request(Method::GET, "/jwks")).await?.to_string().as_bytes())
}

async fn exchange(options: &Options) -> Result<TestToken, Finding> {
    let issued = match &options.token {
        TokenFrom::Exchange { source, target } => options.client.obtain(source, target, None).await,
        TokenFrom::Given(token) => options
            .client
            .lease_of(token)
            .await
            .map(|lease| Issued { token: token.clone(), lease: lease.unwrap_or_else(|| Lease::new(Duration::ZERO)) }),
    };
    let Issued { token, lease } = issued.map_err(|error| {
        let (cause, fix) = match error.kind {
            Kind::CompanyJwt => {
                ("company-jwt", "get a fresh JWT, and compare its iss and aud with `trust` in the config")
            }
            Kind::Target => ("target-refused", "`brevet explain` shows each rule, and `brevet revocations` each block"),
            Kind::RateLimited => ("rate-limited", "try again, or raise rateLimit.perSubject"),
            Kind::Unavailable => ("brevet-unavailable", "Brevet's log says why: look at its database and the IdP"),
        };
        Finding::failed(cause, error, fix)
    })?;
    match unverified_claims(&token) {
        Some(claims) => Ok(TestToken { token, claims, lease, revoke_attempted: false }),
        None => Err(Finding::failed("not-brevet", "the answer is not a token of Brevet's", "check --server")),
    }
}

fn judge_token(test_token: &TestToken, keys: Option<&KeySet>) -> Finding {
    let verifies = |keys: &KeySet| {
        Unverified::parse_up_to(tokens::LARGEST, &test_token.token)
            .is_ok_and(|jwt| keys.candidates(&jwt).any(|key| key.verifies(&jwt)))
    };
    if keys.is_some_and(|keys| !verifies(keys)) {
        let fix = "every replica behind this URL must use the same database";
        return Finding::failed("key-unpublished", "no published key verifies the token", fix);
    }
    let Claims { sub, iat, exp, brevet, .. } = &test_token.claims;
    let life = Span::from_secs(exp.abs_diff(*iat));
    let message = format!("the rule {} gives {} a token for {life}", quoted(&brevet.rule), quoted(sub));
    if brevet.namespace == "karmada-cluster" && life.seconds() < 11 * 60 {
        let fix = "Karmada reads its Secrets every 5 minutes: give the rule a ttl of 15m or more, and use a company \
                    JWT that lasts as long";
        return Finding::warning("short-lifetime", message, fix);
    }
    Finding::passed(message)
}

/// Sends Brevet the TokenReview that the apiserver will send.
async fn review(options: &Options, test_token: &TestToken) -> Finding {
    let Some(cluster) = &test_token.claims.brevet.cluster else {
        return Finding::skipped("the token is for no cluster");
    };
    let client = &options.client;
    let body =
        json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": *test_token.token}});
    let mut request = client.request(Method::POST, &format!("/clusters/{cluster}/tokenreview")).json(&body);
    if let Some(token) = &options.caller_token {
        request = request.bearer_auth(&**token);
    }
    let refused = |why: &str| {
        let why = format!("the webhook of the cluster {cluster} says: {}", quoted(why));
        Finding::failed("review-refused", why, "mend that in Brevet's config, under `clusters`")
    };
    let response = match client.send(request).await {
        Ok(response) => response,
        Err(error) => return Finding::failed("brevet-unreachable", error, "check that Brevet runs"),
    };
    let status = response.status();
    let answer: Value =
        serde_json::from_slice(&outbound::body(response, 1 << 20).await.unwrap_or_default()).unwrap_or_default();
    let detail = answer["detail"].as_str().unwrap_or_default();
    match status.as_u16() {
        200 if answer["status"]["authenticated"] == true => {
            Finding::passed(format!("Brevet accepts the token for the cluster {cluster}"))
        }
        200 => refused(answer["status"]["error"].as_str().unwrap_or("it is not a token of this Brevet")),
        401 if detail.contains("client certificate") => Finding::skipped("the webhook demands a client certificate"),
        401 if options.caller_token.is_none() => {
            Finding::skipped("the webhook demands a caller token: --caller-token-file gives it")
        }
        401 => Finding::failed(
            "caller-refused",
            format!("Brevet refuses the caller token: {}", quoted(detail)),
            "--caller-token-file must hold one line of the cluster's callerTokenFile",
        ),
        _ => refused(&format!("{status} {detail}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_late_when_a_fifth_of_its_life_is_left() {
        let mut params = rcgen::CertificateParams::default();
        params.not_before = time::OffsetDateTime::from_unix_timestamp(1_000_000).unwrap();
        params.not_after = params.not_before + time::Duration::seconds(1000);
        let leaf = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap();
        assert_eq!(certificate(Some(leaf.der()), 1_000_700).cause, None);
        assert_eq!(certificate(Some(leaf.der()), 1_000_900).cause, Some("certificate-expiring"));
    }
}
