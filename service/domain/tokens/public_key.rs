//! One of Brevet's public keys, parsed once.

use aws_lc_rs::{
    digest,
    rsa::{self, PublicKeyComponents},
    signature::{ECDSA_P256_SHA256_FIXED, ParsedPublicKey, RSA_PKCS1_2048_8192_SHA256},
};
use base64::Engine;
use serde_json::{Value, json};

use super::{
    Algorithm,
    jws::{BASE64, Parts},
};

pub struct PublicKey {
    /// Follows from the key, so a row cannot claim another key's id.
    pub id: String,
    pub jwk: Value,
    /// The encoded header of every token that it signs. Finding a token's key is one comparison, and parses nothing.
    pub header: String,
    /// An uncompressed point, or PKCS #1.
    pub bytes: Vec<u8>,
    parsed: ParsedPublicKey,
}

impl PublicKey {
    pub fn parse(algorithm: Algorithm, bytes: &[u8]) -> Option<Self> {
        let (parsed, mut jwk) = match algorithm {
            Algorithm::ES256 => {
                let (x, y) = bytes.strip_prefix(&[4])?.split_at_checked(32)?;
                let jwk = json!({"kty": "EC", "crv": "P-256", "x": BASE64.encode(x), "y": BASE64.encode(y)});
                (ParsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, bytes).ok()?, jwk)
            }
            Algorithm::RS256 => {
                let parts = PublicKeyComponents::<Vec<u8>>::from(&rsa::PublicKey::from_der(bytes).ok()?);
                let jwk = json!({"kty": "RSA", "n": BASE64.encode(parts.n), "e": BASE64.encode(parts.e)});
                (ParsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, bytes).ok()?, jwk)
            }
        };
        // Hex, so that it never starts with a dash on a command line.
        let id = hex::encode(&digest::digest(&digest::SHA256, bytes).as_ref()[..12]);
        (jwk["kid"], jwk["alg"], jwk["use"]) = (id.as_str().into(), algorithm.name().into(), "sig".into());
        // These bytes never change: a token is matched to its key by them.
        let header = BASE64.encode(format!(r#"{{"alg":"{}","typ":"JWT","kid":"{id}"}}"#, algorithm.name()));
        Some(Self { id, jwk, header, bytes: bytes.to_vec(), parsed })
    }

    pub fn verifies(&self, Parts { signed, signature, .. }: Parts<'_>) -> bool {
        BASE64.decode(signature).is_ok_and(|signature| self.parsed.verify_sig(signed.as_bytes(), &signature).is_ok())
    }
}
