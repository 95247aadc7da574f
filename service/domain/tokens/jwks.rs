//! A trusted issuer's keys. Each is read by itself, so that one odd key never costs the others.

use anyhow::{Result, anyhow, ensure};
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P384_SHA384_FIXED, ECDSA_P521_SHA512_FIXED, ParsedPublicKey,
    RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents, VerificationAlgorithm,
};
use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use jsonwebtoken::DecodingKey;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use x509_parser::public_key::PublicKey;

use super::{
    company::{ALGORITHMS, Unverified, key_id},
    jws::BASE64,
};
use crate::domain::text::{self, quoted};

/// Bounds the work that one document can cause.
const MOST_ENTRIES: usize = 1000;
/// Enough for a chain of certificates in `x5c`.
const LARGEST_ENTRY: usize = 64 << 10;
const MOST_SKIPPED_LISTED: usize = 5;

#[derive(Default)]
pub struct KeySet {
    keys: Vec<TrustedKey>,
    /// Why keys were skipped, for the first few.
    pub skipped: Vec<String>,
}

pub struct TrustedKey {
    id: Option<String>,
    algorithms: Vec<&'static str>,
    material: Vec<u8>,
    /// Of an RSA key.
    exponent: Vec<u8>,
    verifier: Verifier,
}

enum Verifier {
    Jsonwebtoken(DecodingKey),
    /// The one algorithm that jsonwebtoken lacks.
    Es512(ParsedPublicKey),
}

impl KeySet {
    /// Fails if no key is usable.
    pub fn parse(document: &[u8]) -> Result<Self> {
        let set = Self::parse_within(document, usize::MAX)?;
        set.require_a_key()?;
        Ok(set)
    }

    /// Keeps the first keys that fit in this much memory, which may be none. Fails only on what is not a JWKS.
    pub fn parse_within(document: &[u8], mut bytes: usize) -> Result<Self> {
        #[derive(Deserialize)]
        struct Jwks<'a> {
            #[serde(borrow)]
            keys: Vec<&'a RawValue>,
        }
        let text = text::decode(document).ok().filter(|text| text.trim_start().starts_with('{'));
        let jwks = text.as_deref().and_then(|text| serde_json::from_str::<Jwks<'_>>(text).ok());
        let entries = jwks.ok_or_else(|| {
            let is_discovery = text.as_deref().is_some_and(|text| text.contains("\"jwks_uri\""));
            let hint = if is_discovery { "; it is a discovery document, so use the jwks_uri in it" } else { "" };
            anyhow!("it is not a JWKS, which is JSON like {{\"keys\": [...]}}{hint}")
        });
        let entries = entries?.keys;
        let mut set = Self::default();
        for (position, entry) in entries.into_iter().enumerate() {
            let jwk = Some(entry.get()).filter(|entry| entry.len() <= LARGEST_ENTRY);
            let jwk: Value = jwk.and_then(|entry| serde_json::from_str(entry).ok()).unwrap_or_default();
            let skipped = |why: &str| format!("the key {} {why}", quoted(jwk["kid"].as_str().unwrap_or_default()));
            let key = TrustedKey::parse(&jwk);
            if position == MOST_ENTRIES || key.as_ref().is_ok_and(|key| key.memory() > bytes) {
                set.skipped.push(skipped("and all after it are past the limit for one trust's keys"));
                break;
            }
            match key {
                Ok(key) => {
                    bytes -= key.memory();
                    set.keys.push(key);
                }
                Err(why) if set.skipped.len() < MOST_SKIPPED_LISTED => set.skipped.push(skipped(why)),
                Err(_) => {}
            }
        }
        set.keys.shrink_to_fit();
        Ok(set)
    }

    pub fn require_a_key(&self) -> Result<()> {
        let reasons: String = self.skipped.iter().take(3).map(|why| format!("; {why}")).collect();
        ensure!(!self.keys.is_empty(), "it holds no usable signing key{reasons}");
        Ok(())
    }

    pub fn all(&self) -> &[TrustedKey] {
        &self.keys
    }

    pub fn candidates<'a>(&'a self, jwt: &'a Unverified<'_>) -> impl Iterator<Item = &'a TrustedKey> {
        self.keys.iter().filter(move |key| key.could_have_signed(jwt))
    }
}

impl PartialEq for TrustedKey {
    fn eq(&self, other: &Self) -> bool {
        (&self.id, &self.algorithms, &self.material, &self.exponent)
            == (&other.id, &other.algorithms, &other.material, &other.exponent)
    }
}

impl TrustedKey {
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// Where either side has no `kid`, the signature alone tells.
    pub fn could_have_signed(&self, jwt: &Unverified<'_>) -> bool {
        (self.id.is_none() || jwt.key_id.is_none() || self.id == jwt.key_id) && self.algorithms.contains(&jwt.algorithm)
    }

    /// The same for the same key, however it was written.
    pub fn material(&self) -> &[u8] {
        &self.material
    }

    pub fn verifies(&self, jwt: &Unverified<'_>) -> bool {
        let (signed, signature) = (jwt.parts.signed.as_bytes(), jwt.parts.signature.trim_end_matches('='));
        match &self.verifier {
            Verifier::Jsonwebtoken(key) => {
                let verify = |algorithm| jsonwebtoken::crypto::verify(signature, signed, key, algorithm);
                jwt.algorithm.parse().and_then(verify).unwrap_or(false)
            }
            Verifier::Es512(key) => {
                BASE64.decode(signature).is_ok_and(|signature| key.verify_sig(signed, &signature).is_ok())
            }
        }
    }

    /// In bytes. The verifier holds the material a second time.
    fn memory(&self) -> usize {
        let parts = self.id().map_or(0, str::len) + size_of_val(&*self.algorithms);
        size_of::<Self>() + parts + 2 * (self.material.len() + self.exponent.len())
    }

    fn parse(jwk: &Value) -> Result<Self, &'static str> {
        let field = |name: &str| jwk[name].as_str().filter(|text| !text.is_empty());
        let may_verify = jwk["key_ops"]
            .as_array()
            .is_none_or(|ops| ops.is_empty() || ops.iter().any(|op| op == "verify" || op == "sign"));
        // A SPIFFE bundle marks its keys for JWTs so, and those of its CAs as `x509-svid`.
        let is_for_jwts = |purpose: &str| purpose.eq_ignore_ascii_case("sig") || purpose == "jwt-svid";
        if !field("use").is_none_or(is_for_jwts) || !may_verify {
            return Err("is not for signing");
        }
        let bytes = |name: &str| match field(name) {
            Some(text) => decode(text).ok_or("is broken: a field is not base64"),
            None => certified_part(jwk, name).ok_or("is broken: a field is missing"),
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
        let ec =
            |(point, _): (Vec<u8>, ParsedPublicKey)| (Verifier::Jsonwebtoken(DecodingKey::from_ec_der(&point)), point);

        let (family, (verifier, material)) = match (field("kty"), field("crv")) {
            (Some("RSA"), _) => {
                let (n, e) = (number("n")?, number("e")?);
                let parsed = RsaPublicKeyComponents { n: &n, e: &e }.to_parsed_public_key(&RSA_PKCS1_2048_8192_SHA256);
                if parsed.is_err() || !(256..=1024).contains(&n.len()) {
                    return Err("is not an RSA key of 2048 to 8192 bits");
                }
                (&ALGORITHMS[..6], (Verifier::Jsonwebtoken(DecodingKey::from_rsa_raw_components(&n, &e)), n))
            }
            (Some("EC"), Some("P-256")) => (&["ES256"][..], ec(point(&ECDSA_P256_SHA256_FIXED, 32)?)),
            (Some("EC"), Some("P-384")) => (&["ES384"][..], ec(point(&ECDSA_P384_SHA384_FIXED, 48)?)),
            (Some("EC"), Some("P-521")) => {
                let (point, parsed) = point(&ECDSA_P521_SHA512_FIXED, 66)?;
                (&["ES512"][..], (Verifier::Es512(parsed), point))
            }
            (Some("OKP"), Some("Ed25519")) => {
                let key = bytes("x").ok().filter(|key| key.len() == 32).ok_or("is broken: it is not 32 bytes")?;
                (&["EdDSA"][..], (Verifier::Jsonwebtoken(DecodingKey::from_ed_der(&key)), key))
            }
            _ => return Err("is of a type that Brevet does not verify with"),
        };
        let named = field("alg").map(|name| if name == "Ed25519" { "EdDSA" } else { name });
        let algorithms: Vec<_> =
            family.iter().copied().filter(|known| named.is_none_or(|named| named == *known)).collect();
        if algorithms.is_empty() {
            return Err("names an algorithm that is not a signature of its type");
        }
        // Copied, since decoding may have left far more capacity than length.
        let (material, exponent) = (material.to_vec(), number("e").unwrap_or_default().to_vec());
        Ok(Self { id: key_id(jwk["kid"].clone()), algorithms, material, exponent, verifier })
    }
}

/// Either alphabet of base64, padded or not, and wrapped or not.
fn decode(text: &str) -> Option<Vec<u8>> {
    const FORGIVING: GeneralPurposeConfig = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    let text = text.split_whitespace().collect::<String>().replace('+', "-").replace('/', "_");
    GeneralPurpose::new(&alphabet::URL_SAFE, FORGIVING).decode(text).ok()
}

/// A field of a key that is given only as a certificate in `x5c`. The certificate is not checked: the key is believed
/// because the issuer publishes it.
fn certified_part(jwk: &Value, name: &str) -> Option<Vec<u8>> {
    if jwk["n"].is_string() || jwk["x"].is_string() {
        return None;
    }
    let der = decode(jwk["x5c"][0].as_str()?)?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
    match (certificate.public_key().parsed().ok()?, jwk["kty"].as_str()?, name) {
        (PublicKey::RSA(key), "RSA", "n") => Some(key.modulus.to_vec()),
        (PublicKey::RSA(key), "RSA", "e") => Some(key.exponent.to_vec()),
        (PublicKey::EC(key), "EC", "x" | "y") => {
            let point = key.data().strip_prefix(&[4])?;
            let (x, y) = point.split_at(point.len() / 2);
            Some(if name == "x" { x } else { y }.to_vec())
        }
        _ => None,
    }
}
