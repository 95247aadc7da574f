//! The compact JWS form and the company JWT.
//!
//! An input of two lines is a header and a payload in JSON, which are encoded and signed here, so that the fuzzer can
//! change them freely. Any other input is the token as a caller would send it.

use std::sync::LazyLock;

use base64::prelude::*;
use serde_json::{Value, json};

use super::{assert_safe_to_show, issuer, with_token};
use crate::domain::tokens::{
    company::{CompanyClaims, JwtError, Unverified},
    jwks::KeySet,
    jws::Parts,
};

const ALGORITHMS: [&str; 11] =
    ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519"];
const AUDIENCE: &str = "brevet";
const NOW: i64 = 1000;
const CLOCK_SKEW: i64 = 60;

static KEYS: LazyLock<KeySet> =
    LazyLock::new(|| KeySet::parse(json!({"keys": [issuer::jwk()]}).to_string().as_bytes()).unwrap());

pub fn check(input: &[u8]) -> bool {
    let input = with_token(input);
    let (text, is_signed) = match input.split(|byte| *byte == b'\n').collect::<Vec<_>>()[..] {
        [header, payload] if !payload.is_empty() => (issuer::sign(header, payload), true),
        _ => (String::from_utf8_lossy(&input).into_owned(), false),
    };
    let pieces: Vec<_> = text.split('.').collect();
    let split = Parts::split(&text).map(|parts| vec![parts.header, parts.payload, parts.signature]);
    assert_eq!(split, Some(pieces).filter(|pieces| pieces.len() == 3));
    read(&text, is_signed).map_err(assert_safe_to_show).is_ok()
}

fn read(text: &str, is_signed: bool) -> Result<(), JwtError> {
    let jwt = Unverified::parse(text)?;
    let Parts { header, payload, signature, signed } = jwt.parts;
    assert!(signed == format!("{header}.{payload}") && text.contains(&format!("{signed}.{signature}")));

    // The header's parser skips the fields that it does not know, and so forgives some faults in them.
    if let Some(header) = decode(header) {
        assert!(header.is_object() && header.get("crit").is_none(), "{header}");
        let named = header["alg"].as_str().filter(|name| ALGORITHMS.contains(name)).expect("alg is not allowed");
        assert_eq!(jwt.algorithm, named.replace("Ed25519", "EdDSA"));
        if let Some(id) = header["kid"].as_str().filter(|id| !id.is_empty()) {
            assert_eq!(jwt.key_id.as_deref(), Some(id));
        }
    }
    let verifies = KEYS.candidates(&jwt).any(|key| key.verifies(&jwt));
    assert_eq!(verifies, is_signed && jwt.algorithm == "EdDSA");

    let payload = decode(payload).filter(Value::is_object).expect("the payload is not a JSON object");
    assert_eq!(jwt.issuer().ok(), payload["iss"].as_str().filter(|issuer| !issuer.is_empty()));
    check_claims(&jwt.into_claims()?, &payload)
}

fn check_claims(claims: &CompanyClaims, payload: &Value) -> Result<(), JwtError> {
    let subject = claims.subject();
    assert_eq!(payload["sub"], subject);
    assert!((1..=1024).contains(&subject.len()) && subject.trim() == subject && !subject.contains(char::is_control));
    assert!(!subject.contains(super::TOKEN));
    // A rule's `"admins" in claims.groups` must never become a search in a string.
    assert!(!claims.json()["groups"].is_string());

    let is_for_us = payload["aud"] == AUDIENCE
        || payload["aud"].as_array().is_some_and(|audiences| audiences.iter().any(|audience| audience == AUDIENCE));
    let time = |name: &str| match payload[name].as_str() {
        Some(text) => serde_json::from_str::<f64>(text).ok().filter(|_| text.trim() == text),
        None => payload[name].as_f64(),
    };
    let is_alive = time("exp").is_some_and(|expires| expires >= (NOW + 1) as f64);
    let has_begun =
        |name: &str| payload[name].is_null() || time(name).is_some_and(|time| time < (NOW + CLOCK_SKEW + 1) as f64);
    let outcome = claims.check(&[AUDIENCE.to_owned()], CLOCK_SKEW, NOW);
    assert_eq!(outcome.is_ok(), is_for_us && is_alive && has_begun("nbf") && has_begun("iat"), "{outcome:?}");
    assert!(outcome? as f64 <= time("exp").unwrap());
    Ok(())
}

fn decode(part: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).unwrap()).ok()
}
