//! The cryptography of one key. p256 makes and encodes keys; aws-lc-rs, with the key parsed once, signs and verifies.

use aws_lc_rs::{
    digest,
    encoding::AsDer,
    rand::SystemRandom,
    rsa::{self, KeySize, PublicKeyComponents},
    signature::{
        ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair, ParsedPublicKey,
        RSA_PKCS1_2048_8192_SHA256, RSA_PKCS1_SHA256, RsaKeyPair,
    },
};
use base64::Engine;
use p256::{elliptic_curve::Generate, pkcs8::EncodePrivateKey};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use crate::tokens::{Algorithm, jws::BASE64};

pub enum PrivateKey {
    Ec(EcdsaKeyPair),
    Rsa(RsaKeyPair),
}

pub struct PublicKey {
    /// Follows from the key, so a row cannot claim another key's id.
    pub id: String,
    pub jwk: Value,
    parsed: ParsedPublicKey,
}

/// A new private key as PKCS #8. An RSA key can take a second.
pub fn generate(algorithm: Algorithm) -> Option<Zeroizing<Vec<u8>>> {
    Some(Zeroizing::new(match algorithm {
        Algorithm::ES256 => p256::SecretKey::try_generate().ok()?.to_pkcs8_der().ok()?.as_bytes().to_vec(),
        Algorithm::RS256 => RsaKeyPair::generate(KeySize::Rsa2048).ok()?.as_der().ok()?.as_ref().to_vec(),
    }))
}

impl PrivateKey {
    pub fn parse(algorithm: Algorithm, pkcs8: &[u8]) -> Option<Self> {
        match algorithm {
            Algorithm::ES256 => EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, pkcs8).ok().map(Self::Ec),
            Algorithm::RS256 => RsaKeyPair::from_pkcs8(pkcs8).ok().map(Self::Rsa),
        }
    }

    /// An uncompressed point, or PKCS #1.
    pub fn public_bytes(&self) -> &[u8] {
        match self {
            Self::Ec(key) => key.public_key().as_ref(),
            Self::Rsa(key) => key.public_key().as_ref(),
        }
    }

    /// Appends `.signature` to `header.payload`.
    pub fn sign(&self, token: &mut String) -> Option<()> {
        let random = SystemRandom::new();
        let signature = match self {
            Self::Ec(key) => key.sign(&random, token.as_bytes()).ok()?.as_ref().to_vec(),
            Self::Rsa(key) => {
                let mut signature = vec![0; key.public_modulus_len()];
                key.sign(&RSA_PKCS1_SHA256, &random, token.as_bytes(), &mut signature).ok()?;
                signature
            }
        };
        token.push('.');
        BASE64.encode_string(signature, token);
        Some(())
    }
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
        Some(Self { id, jwk, parsed })
    }

    pub fn verifies(&self, signed: &str, signature: &str) -> bool {
        BASE64.decode(signature).is_ok_and(|signature| self.parsed.verify_sig(signed.as_bytes(), &signature).is_ok())
    }
}
