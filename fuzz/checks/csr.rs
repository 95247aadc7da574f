//! A certificate request, in PEM or DER. Whatever a rule gets to judge, the `x509-parser` crate must read the same way.

use std::{net::IpAddr, sync::LazyLock};

use rcgen::KeyPair;
use rustls::pki_types::{CertificateSigningRequestDer, pem::PemObject};
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509CertificationRequest};

use super::{assert_safe_to_show, with_token};
use crate::domain::certificates::{der, names::Names, order::Order, refusal::Refusal, request::Request};

static KEY: LazyLock<KeyPair> = LazyLock::new(|| KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap());

pub fn check(input: &[u8]) -> bool {
    if let Some(elements) = der::elements(input) {
        assert_eq!(elements.iter().flat_map(|(tag, content)| der::encode(*tag, content)).collect::<Vec<_>>(), input);
    }
    let is_der = input.first() == Some(&der::SEQUENCE);
    let pem = if is_der { der::to_pem("CERTIFICATE REQUEST", input).into_bytes() } else { with_token(input) };
    let Ok(request) = Request::parse(&pem).map_err(assert_safe_to_show) else { return false };
    request.flaw.iter().for_each(assert_safe_to_show);

    // A fuzzer cannot sign what it has changed, and an attacker can. The signature is checked last, so a request with
    // no other flaw counts as accepted here.
    if !matches!(request.flaw, None | Some(Refusal::BadSignature)) {
        return false;
    }
    if let Ok(bytes) = CertificateSigningRequestDer::from_pem_slice(&pem) {
        let (rest, other) = X509CertificationRequest::from_der(&bytes).unwrap();
        assert!(rest.is_empty());
        assert_eq!(request.public_key, other.certification_request_info.subject_pki.raw);
        assert_eq!(request.names, names_in(&other));
    }
    let order = Order { signer: String::new(), names: request.names, usages: Vec::new(), expiration_seconds: 600 };
    let again = Request::parse(&order.spec(&KEY).unwrap().request.0).unwrap();
    assert_eq!((again.names, again.flaw), (order.names, None));
    request.flaw.is_none()
}

/// Panics at anything that a signer might copy into a certificate, and that is not among the names.
fn names_in(request: &X509CertificationRequest<'_>) -> Names {
    let mut names = Names::default();
    for attribute in request.certification_request_info.subject.iter_attributes() {
        let value = str::from_utf8(attribute.as_slice()).unwrap().to_owned();
        match attribute.attr_type().to_id_string().as_str() {
            "2.5.4.3" if names.common_name.is_empty() => names.common_name = value,
            "2.5.4.10" => names.organizations.push(value),
            other => panic!("the subject holds {other}"),
        }
    }
    for extension in request.requested_extensions().into_iter().flatten() {
        match extension {
            ParsedExtension::BasicConstraints(constraints) => assert!(!constraints.ca),
            ParsedExtension::KeyUsage(usage) => assert!(!usage.key_cert_sign() && !usage.crl_sign()),
            ParsedExtension::SubjectAlternativeName(alternatives) => {
                alternatives.general_names.iter().for_each(|name| add(&mut names, name));
            }
            ParsedExtension::ExtendedKeyUsage(_)
            | ParsedExtension::SubjectKeyIdentifier(_)
            | ParsedExtension::ParseError { .. } => {}
            other => panic!("the request asks for {other:?}"),
        }
    }
    names
}

fn add(names: &mut Names, name: &GeneralName<'_>) {
    match *name {
        GeneralName::DNSName(name) => names.dns_names.push(name.to_owned()),
        GeneralName::URI(uri) => names.uris.push(uri.to_owned()),
        GeneralName::IPAddress(&[a, b, c, d]) => names.ip_addresses.push(IpAddr::from([a, b, c, d])),
        GeneralName::IPAddress(bytes) => names.ip_addresses.push(<[u8; 16]>::try_from(bytes).unwrap().into()),
        ref other => panic!("the request names {other:?}"),
    }
}
