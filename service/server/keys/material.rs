//! One private key. p256 makes and encodes keys; aws-lc-rs, with the key parsed once, signs.

use aws_lc_rs::{
    encoding::AsDer,
    rand::SystemRandom,
    rsa::KeySize,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair, RSA_PKCS1_SHA256, RsaKeyPair},
};
use base64::Engine;
use p256::{elliptic_curve::Generate, pkcs8::EncodePrivateKey};
use zeroize::Zeroizing;

use crate::domain::tokens::{Algorithm, jws::BASE64};

pub enum PrivateKey {
    Ec(EcdsaKeyPair),
    Rsa(RsaKeyPair),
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
