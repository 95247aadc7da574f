//! An issuer with a fixed Ed25519 key, so that an input gives the same result on every run.

use std::sync::LazyLock;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::*;
use serde_json::{Value, json};

static KEY: LazyLock<Ed25519KeyPair> = LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap());

pub fn public_key() -> &'static [u8] {
    KEY.public_key().as_ref()
}

pub fn jwk() -> Value {
    json!({"kty": "OKP", "crv": "Ed25519", "x": BASE64_URL_SAFE_NO_PAD.encode(public_key())})
}

pub fn sign(header: &[u8], payload: &[u8]) -> String {
    let signed = [header, payload].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(KEY.sign(signed.as_bytes())))
}
