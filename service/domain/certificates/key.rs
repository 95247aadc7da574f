//! Whether a request's key is strong, and whether its holder signed the request.

use x509_parser::{
    certification_request::X509CertificationRequest,
    oid_registry::{
        OID_EC_P256, OID_KEY_TYPE_EC_PUBLIC_KEY, OID_NIST_EC_P384, OID_PKCS1_RSAENCRYPTION, OID_PKCS1_RSASSAPSS,
        OID_PKCS1_SHA256WITHRSA, OID_PKCS1_SHA384WITHRSA, OID_PKCS1_SHA512WITHRSA, OID_SIG_ECDSA_WITH_SHA256,
        OID_SIG_ECDSA_WITH_SHA384, OID_SIG_ED25519,
    },
    public_key::PublicKey,
    x509::SubjectPublicKeyInfo,
};

use super::refusal::Refusal;

pub fn check(request: &X509CertificationRequest<'_>) -> Result<(), Refusal> {
    let key = &request.certification_request_info.subject_pki;
    let (kind, curve) = (&key.algorithm.algorithm, key.algorithm.parameters.as_ref().and_then(|any| any.as_oid().ok()));
    // The parser picks its verifier by the signature's algorithm alone, so check here that the algorithm fits the key.
    let algorithms = if *kind == OID_PKCS1_RSAENCRYPTION {
        check_rsa(key)?;
        vec![OID_PKCS1_SHA256WITHRSA, OID_PKCS1_SHA384WITHRSA, OID_PKCS1_SHA512WITHRSA, OID_PKCS1_RSASSAPSS]
    } else if *kind == OID_KEY_TYPE_EC_PUBLIC_KEY && [Some(OID_EC_P256), Some(OID_NIST_EC_P384)].contains(&curve) {
        vec![OID_SIG_ECDSA_WITH_SHA256, OID_SIG_ECDSA_WITH_SHA384]
    } else if *kind == OID_SIG_ED25519 {
        vec![OID_SIG_ED25519]
    } else {
        return Err(Refusal::WeakKey("this kind of key is not accepted"));
    };
    if !algorithms.contains(&request.signature_algorithm.algorithm) {
        return Err(Refusal::WeakKey("the request's signature algorithm is not accepted"));
    }
    request.verify_signature().map_err(|_| Refusal::BadSignature)
}

fn check_rsa(key: &SubjectPublicKeyInfo<'_>) -> Result<(), Refusal> {
    let Ok(PublicKey::RSA(rsa)) = key.parsed() else { return Err(Refusal::Malformed("its RSA key is not valid")) };
    let digits: Vec<u8> = rsa.modulus.iter().copied().skip_while(|digit| *digit == 0).collect();
    let bits = digits.first().map_or(0, |first| digits.len() * 8 - first.leading_zeros() as usize);
    if !(2048..=8192).contains(&bits) {
        return Err(Refusal::WeakKey("the RSA key's size is not accepted"));
    }
    if !rsa.try_exponent().is_ok_and(|exponent| exponent >= 65_537) {
        return Err(Refusal::WeakKey("the RSA key's exponent is below 65537"));
    }
    Ok(())
}
