//! An issuer's JSON Web Key Set. Each key must be judged by itself, and only a public signing key may be used.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{assert_safe_to_show, issuer, with_token};
use crate::domain::{
    text,
    tokens::{company::Unverified, jwks::KeySet},
};

static JWT: LazyLock<String> = LazyLock::new(|| issuer::sign(br#"{"alg":"EdDSA"}"#, br#"{"sub":"a"}"#));

pub fn check(input: &[u8]) -> bool {
    let input = with_token(input);
    let usable = usable_keys(&input);
    let document = text::decode(&input).ok().and_then(|text| serde_json::from_str::<Value>(&text).ok());
    // The parser reads each key by itself, and so forgives a number out of range, say, in another.
    let Some(document) = document else { return !usable.is_empty() };
    let Some(listed) = document["keys"].as_array() else {
        assert!(KeySet::parse(&input).is_err());
        return false;
    };
    // Longer lists show nothing new, and would take most of the fuzzer's time.
    if listed.len() <= 8 {
        let alone: Vec<_> = listed.iter().filter_map(check_alone).collect();
        assert_eq!(usable_keys(document.to_string().as_bytes()), alone);
        // As it was written, the document may have `keys` twice, and is then refused.
        assert!(usable == alone || usable.is_empty());
        check_beside_a_good_key(listed);
    }
    !usable.is_empty()
}

fn usable_keys(document: &[u8]) -> Vec<Vec<u8>> {
    let Ok(set) = KeySet::parse(document).map_err(|error| assert_safe_to_show(format!("{error:#}"))) else {
        return Vec::new();
    };
    set.skipped.iter().for_each(assert_safe_to_show);
    set.all().iter().map(|key| key.material().to_vec()).collect()
}

fn check_alone(jwk: &Value) -> Option<Vec<u8>> {
    let material = usable_keys(json!({"keys": [jwk]}).to_string().as_bytes()).pop()?;
    let sizes = match (jwk["kty"].as_str(), jwk["crv"].as_str()) {
        (Some("RSA"), _) => 256..=1024,
        (Some("EC"), Some("P-256")) => 65..=65,
        (Some("EC"), Some("P-384")) => 97..=97,
        (Some("EC"), Some("P-521")) => 133..=133,
        (Some("OKP"), Some("Ed25519")) => 32..=32,
        _ => panic!("a key of another type is used: {jwk}"),
    };
    assert!(sizes.contains(&material.len()), "{jwk}");
    assert!(jwk["use"] != "enc" && jwk["key_ops"] != json!(["encrypt"]), "{jwk}");
    let algorithm = jwk["alg"].as_str().unwrap_or_default();
    assert!(algorithm != "none" && !algorithm.starts_with("HS") && !algorithm.starts_with("RSA"), "{jwk}");
    Some(material)
}

/// No other key may hide the issuer's real one, or pass for it.
fn check_beside_a_good_key(listed: &[Value]) {
    let keys = [listed, &[issuer::jwk()]].concat();
    let set = KeySet::parse(json!({ "keys": keys }).to_string().as_bytes()).unwrap();
    let jwt = Unverified::parse(&JWT).unwrap();
    let signers: Vec<_> = set.candidates(&jwt).filter(|key| key.verifies(&jwt)).collect();
    assert!(!signers.is_empty() && signers.iter().all(|key| key.material() == issuer::public_key()));
}
