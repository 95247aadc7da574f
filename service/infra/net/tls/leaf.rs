//! A peer's own certificate, in a form that webpki can check.
//!
//! Go and OpenSSL accept three kinds of certificate that webpki refuses: X.509 version 1, which MicroK8s and a plain
//! `openssl x509 -req` make; one marked as a CA, which a plain `openssl req -x509` makes; and one whose policies are
//! marked critical. So webpki is shown a copy without those marks, and the issuer's signature is checked against the
//! original. Every other check, such as those of dates, uses and name constraints, is webpki's own.

use rustls::{
    DigitallySignedStruct,
    client::danger::HandshakeSignatureValid,
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm},
};

use crate::domain::certificates::der::{self, BIT_STRING, INTEGER, OID, SEQUENCE};

const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;
const BASIC_CONSTRAINTS: &[u8] = b"\x55\x1d\x13";
const CERTIFICATE_POLICIES: &[u8] = b"\x55\x1d\x20";

pub struct Leaf {
    pub copy: CertificateDer<'static>,
    /// The part of the copy that a signature covers, and the same part of the original.
    signed: Option<(Vec<u8>, Vec<u8>)>,
}

/// An algorithm that, when asked about the copy, verifies the original.
#[derive(Debug)]
pub struct OnOriginal<'a> {
    algorithm: &'static dyn SignatureVerificationAlgorithm,
    signed: Option<&'a (Vec<u8>, Vec<u8>)>,
}

pub type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl Leaf {
    /// What is not laid out as a certificate is left as it is, for webpki to refuse.
    pub fn new(original: &[u8]) -> Self {
        Self::rewritten(original).unwrap_or_else(|| Self { copy: original.to_vec().into(), signed: None })
    }

    pub fn algorithms(&self) -> Vec<OnOriginal<'_>> {
        algorithms().all.iter().map(|&algorithm| OnOriginal { algorithm, signed: self.signed.as_ref() }).collect()
    }

    fn rewritten(original: &[u8]) -> Option<Self> {
        let [(SEQUENCE, body), (SEQUENCE, algorithm), (BIT_STRING, signature)] = der::sequence(original)?[..] else {
            return None;
        };
        let mut fields = Vec::new();
        match der::elements(body)?[..] {
            // Version 1 has these six fields, and does not state its version.
            [(INTEGER, _), _, _, _, _, _] => {
                fields.extend(der::encode(VERSION, &der::encode(INTEGER, &[2])));
                fields.extend(body);
            }
            [ref others @ .., (EXTENSIONS, extensions)] => {
                fields.extend(others.iter().flat_map(|(tag, content)| der::encode(*tag, content)));
                fields.extend(der::encode(EXTENSIONS, &without_marks(extensions)?));
            }
            _ => return None,
        }
        let signed = der::encode(SEQUENCE, &fields);
        let copy = [signed.clone(), der::encode(SEQUENCE, algorithm), der::encode(BIT_STRING, signature)].concat();
        Some(Self { copy: der::encode(SEQUENCE, &copy).into(), signed: Some((signed, der::encode(SEQUENCE, body))) })
    }
}

/// Whether the peer holds the certificate's key, in TLS 1.2.
pub fn verify_tls12(message: &[u8], certificate: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
    crypto::verify_tls12_signature(message, &Leaf::new(certificate).copy, by, &algorithms())
}

pub fn verify_tls13(message: &[u8], certificate: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
    crypto::verify_tls13_signature(message, &Leaf::new(certificate).copy, by, &algorithms())
}

pub fn algorithms() -> WebPkiSupportedAlgorithms {
    crypto::aws_lc_rs::default_provider().signature_verification_algorithms
}

fn without_marks(extensions: &[u8]) -> Option<Vec<u8>> {
    let mut kept = Vec::new();
    for (tag, extension) in der::sequence(extensions)? {
        if !matches!(der::elements(extension)?[..], [(OID, BASIC_CONSTRAINTS | CERTIFICATE_POLICIES), ..]) {
            kept.extend(der::encode(tag, extension));
        }
    }
    Some(der::encode(SEQUENCE, &kept))
}

impl SignatureVerificationAlgorithm for OnOriginal<'_> {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        // A peer gains nothing by sending the copy as an intermediate too: without basic constraints it is no CA.
        let original = self.signed.filter(|(copy, _)| copy == message).map(|(_, original)| original.as_slice());
        self.algorithm.verify_signature(key, original.unwrap_or(message), signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}
