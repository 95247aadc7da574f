//! The compact form of a signed JWT: `header.payload.signature`.

use aws_lc_rs::digest;
use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};

use crate::domain::json::Object;

/// base64url that writes no padding and forgives it.
pub const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::URL_SAFE,
    GeneralPurposeConfig::new().with_encode_padding(false).with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The three parts, still encoded.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub header: &'a str,
    pub payload: &'a str,
    pub signature: &'a str,
    /// `header.payload`.
    pub signed: &'a str,
}

impl<'a> Parts<'a> {
    pub fn split(token: &'a str) -> Option<Self> {
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, payload) = signed.split_once('.')?;
        (!payload.contains('.')).then_some(Self { header, payload, signature, signed })
    }

    /// Tells one JWT from another, also where they have no `jti` or the same one, and reveals nothing of either. The
    /// signature is left out, because ECDSA lets a thief vary it.
    pub fn fingerprint(&self) -> String {
        hex::encode(&digest::digest(&digest::SHA256, self.signed.as_bytes()).as_ref()[..16])
    }
}

/// A header or a payload, which must be a JSON object.
pub fn decode_json<T: serde::de::DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64.decode(part).ok()?).ok().map(|Object(fields)| fields)
}

/// What a token says of itself, which anybody could have written.
pub fn unverified_claims<T: serde::de::DeserializeOwned>(token: &str) -> Option<T> {
    decode_json(Parts::split(token)?.payload)
}
