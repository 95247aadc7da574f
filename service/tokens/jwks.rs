//! A trusted issuer's keys. Each is read by itself, so that one odd key never costs the others.

use anyhow::{Result, anyhow, ensure};
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P384_SHA384_FIXED, ECDSA_P521_SHA512_FIXED, ParsedPublicKey,
    RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents, VerificationAlgorithm,
};
use base64::Engine;
use jsonwebtoken::DecodingKey;
use serde_json::Value;

use super::{
    company::{ALGORITHMS, Unverified, key_id},
    jws::BASE64,
};
use crate::support::text::{self, quoted};

#[derive(Default)]
pub struct KeySet {
    keys: Vec<TrustedKey>,
    /// Why each key that is not here was skipped.
    pub skipped: Vec<String>,
}

pub struct TrustedKey {
    id: Option<String>,
    algorithms: Vec<&'static str>,
    material: Vec<u8>,
    key: DecodingKey,
    /// The key parsed once, for one algorithm: RS256, which most issuers use and jsonwebtoken would parse the key
    /// for each time, or ES512, which it lacks.
    parsed: Option<(&'static str, ParsedPublicKey)>,
}

impl KeySet {
    /// Fails if no key is usable.
    pub fn parse(document: &[u8]) -> Result<Self> {
        let document = text::decode(document).ok().and_then(|text| serde_json::from_str::<Value>(&text).ok());
        let keys = document.as_ref().and_then(|document| document["keys"].as_array());
        let mut set = Self::default();
        for jwk in keys.ok_or_else(|| anyhow!("it is not a JWKS, which is JSON like {{\"keys\": [...]}}"))? {
            match TrustedKey::parse(jwk) {
                Ok(key) => set.keys.push(key),
                Err(why) => {
                    set.skipped.push(format!("the key {} {why}", quoted(jwk["kid"].as_str().unwrap_or_default())))
                }
            }
        }
        let reasons: String = set.skipped.iter().take(3).map(|why| format!("; {why}")).collect();
        ensure!(!set.keys.is_empty(), "it holds no usable signing key{reasons}");
        Ok(set)
    }

    pub fn all(&self) -> &[TrustedKey] {
        &self.keys
    }

    /// The keys that could have signed this JWT. Where either side has no `kid`, the signature alone tells.
    pub fn candidates<'a>(&'a self, jwt: &'a Unverified<'_>) -> impl Iterator<Item = &'a TrustedKey> {
        let has_id = |key: &TrustedKey| key.id.is_none() || jwt.key_id.is_none() || key.id == jwt.key_id;
        self.keys.iter().filter(move |key| has_id(key) && key.algorithms.contains(&jwt.algorithm))
    }
}

impl TrustedKey {
    /// The same for the same key, however it was written.
    pub fn material(&self) -> &[u8] {
        &self.material
    }

    pub fn verifies(&self, jwt: &Unverified<'_>) -> bool {
        let (signed, signature) = (jwt.parts.signed.as_bytes(), jwt.parts.signature.trim_end_matches('='));
        match &self.parsed {
            Some((algorithm, key)) if *algorithm == jwt.algorithm => {
                BASE64.decode(signature).is_ok_and(|signature| key.verify_sig(signed, &signature).is_ok())
            }
            _ => {
                let verify = |algorithm| jsonwebtoken::crypto::verify(signature, signed, &self.key, algorithm);
                jwt.algorithm.parse().and_then(verify).unwrap_or(false)
            }
        }
    }

    fn parse(jwk: &Value) -> Result<Self, &'static str> {
        let field = |name: &str| jwk[name].as_str().filter(|text| !text.is_empty());
        let may_verify = jwk["key_ops"]
            .as_array()
            .is_none_or(|ops| ops.is_empty() || ops.iter().any(|op| op == "verify" || op == "sign"));
        if field("use").is_some_and(|purpose| purpose != "sig") || !may_verify {
            return Err("is not for signing");
        }
        let bytes = |name: &str| {
            let text = field(name).map(|text| text.trim().replace('+', "-").replace('/', "_"));
            text.and_then(|text| BASE64.decode(text).ok()).ok_or("is broken: a field is missing or not base64")
        };
        let number =
            |name: &str| bytes(name).map(|bytes| bytes.into_iter().skip_while(|byte| *byte == 0).collect::<Vec<u8>>());
        let point = |curve: &'static dyn VerificationAlgorithm, size: usize| {
            let mut point = vec![4];
            for coordinate in [number("x")?, number("y")?] {
                point.extend(std::iter::repeat_n(0, size.saturating_sub(coordinate.len())).chain(coordinate));
            }
            ParsedPublicKey::new(curve, &point)
                .map(|parsed| (point, parsed))
                .map_err(|_| "is broken: it is not on its curve")
        };
        let ec = |(point, _): (Vec<u8>, ParsedPublicKey)| (DecodingKey::from_ec_der(&point), None, point);

        let (family, (key, parsed, material)) = match (field("kty"), field("crv")) {
            (Some("RSA"), _) => {
                let (n, e) = (number("n")?, number("e")?);
                let parsed = RsaPublicKeyComponents { n: &n, e: &e }.to_parsed_public_key(&RSA_PKCS1_2048_8192_SHA256);
                let parsed = parsed
                    .ok()
                    .filter(|_| (256..=1024).contains(&n.len()))
                    .ok_or("is not an RSA key of 2048 to 8192 bits")?;
                (&ALGORITHMS[..6], (DecodingKey::from_rsa_raw_components(&n, &e), Some(("RS256", parsed)), n))
            }
            (Some("EC"), Some("P-256")) => (&["ES256"][..], ec(point(&ECDSA_P256_SHA256_FIXED, 32)?)),
            (Some("EC"), Some("P-384")) => (&["ES384"][..], ec(point(&ECDSA_P384_SHA384_FIXED, 48)?)),
            (Some("EC"), Some("P-521")) => {
                let (point, parsed) = point(&ECDSA_P521_SHA512_FIXED, 66)?;
                (&["ES512"][..], (DecodingKey::from_ec_der(&point), Some(("ES512", parsed)), point))
            }
            (Some("OKP"), Some("Ed25519")) => {
                let key = bytes("x").ok().filter(|key| key.len() == 32).ok_or("is broken: it is not 32 bytes")?;
                (&["EdDSA"][..], (DecodingKey::from_ed_der(&key), None, key))
            }
            _ => return Err("is of a type that Brevet does not verify with"),
        };
        let named = field("alg").map(|name| if name == "Ed25519" { "EdDSA" } else { name });
        let algorithms: Vec<_> =
            family.iter().copied().filter(|known| named.is_none_or(|named| named == *known)).collect();
        if algorithms.is_empty() {
            return Err("names an algorithm that is not a signature of its type");
        }
        Ok(Self { id: key_id(jwk["kid"].clone()), algorithms, material, key, parsed })
    }
}
