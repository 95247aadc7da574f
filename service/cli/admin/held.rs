//! `brevet revoke --this-token`: revoking a token that one holds, with no sign-in.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{Access, read_token};
use crate::{
    cli::output::{self, Format},
    domain::{
        text::{printable, shell_word},
        time::rfc3339,
        tokens::jws::{Parts, decode_json},
    },
    infra::clock,
    server::revoke::Selection,
};

/// `/revoke` answers 200 for any text at all, so the token is introspected first. Otherwise a wrong file or a wrong
/// server would look like success.
pub async fn revoke(access: &Access, path: &Path, format: Format) -> Result<()> {
    let token = read_token(path)?;
    if let Some(advice) = advice_for_company_jwt(token.trim_matches('"')) {
        bail!("{advice}");
    }
    let client = access.server.client()?;
    let claims = client.introspect(&token).await;
    let id = || Some(decode_json::<Value>(Parts::split(&token)?.payload)?["jti"].as_str()?.to_owned());
    let advise = |error| {
        super::no_database::advise(anyhow::Error::from(error), &Selection { token_id: id(), ..Selection::default() })
    };
    client.revoke(&token).await.map_err(advise)?;
    ensure!(
        !matches!(claims, Ok(None)),
        "nothing was revoked: the token is dead already, or is not from {}",
        client.url()
    );
    let claims = claims.ok().flatten().unwrap_or_default();
    if format.is_json() {
        return output::json(&json!({"kind": "token", "tokenId": claims["jti"]}));
    }
    let text = |value: &Value, or: &str| printable(value.as_str().unwrap_or(or)).into_owned();
    output::line(format_args!("revoked token {}", text(&claims["jti"], "")))?;
    if claims.is_null() {
        return Ok(());
    }
    let origin = &claims["brevet"];
    let (namespace, secret) = (text(&origin["namespace"], ""), text(&origin["secret"], ""));
    let (username, cluster) = (text(&claims["sub"], ""), text(&origin["cluster"], "no cluster"));
    output::line(format_args!("it killed 1 live token: that of {username} for {namespace}/{secret} at {cluster}"))
}

/// Only a revocation of its subject stops a company JWT. Its claims are not verified, and are only ever shown.
fn advice_for_company_jwt(text: &str) -> Option<String> {
    let parts = Parts::split(text)?;
    let claims = decode_json::<Value>(parts.payload).filter(|claims| claims.get("brevet").is_none())?;
    let [issuer, subject] = ["iss", "sub"].map(|name| claims[name].as_str().map(|text| printable(text).into_owned()));
    let (issuer, subject) = (issuer?, subject?);
    let expired = claims["exp"].as_f64().map(|time| time as i64).filter(|time| *time <= clock::now());
    let state = expired
        .map_or_else(|| "It may still be exchanged".to_owned(), |time| format!("It expired at {}", rfc3339(time)));
    let listing = format!("--subject={} --subject-fingerprint {}", shell_word(&subject), parts.fingerprint());
    let flags = Selection { trust: Some(issuer), subject: Some(subject), ..Selection::default() }.flags();
    Some(format!(
        "nothing was revoked: this is a company JWT, and no token of Brevet's. {state}.\n\
         To refuse it, and kill every token of its subject:\n  brevet revoke {flags}\n\
         To see the tokens that it was exchanged for:\n  brevet tokens --state all {listing}"
    ))
}
