//! A client's TLS settings, and its check of the server's name.

use std::{net::IpAddr, sync::Arc};

use anyhow::Result;
use rustls::{
    ClientConfig, DigitallySignedStruct, SignatureScheme,
    client::danger::{ServerCertVerified, ServerCertVerifier},
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use webpki::EndEntityCert;
use x509_parser::{extensions::GeneralName, x509::X509Version};

use super::{
    authorities::{Authorities, parse},
    identity::Identity,
    leaf::{self, Leaf, Signed},
    refusal::Refusal,
};
use crate::domain::certificates::pem_file::Purpose;

/// What a client checks of a server's certificate.
#[derive(Debug)]
pub enum Verify {
    /// The chain and the name.
    Fully(Authorities),
    /// Only that the server holds the certificate's key, so anybody on the way can pose as the server.
    Nothing,
}

/// The settings offer no ALPN protocol.
pub fn client_config(verify: Verify, identity: Option<&Identity>) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let builder =
        builder.with_safe_default_protocol_versions()?.dangerous().with_custom_certificate_verifier(Arc::new(verify));
    Ok(match identity {
        Some(identity) => builder.with_client_cert_resolver(identity.resolver()),
        None => builder.with_no_client_auth(),
    })
}

impl ServerCertVerifier for Verify {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Self::Fully(authorities) = self {
            authorities.verify(certificate, intermediates, Purpose::Server, now)?;
            check_name(certificate, name, authorities.pins(certificate))?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], cert: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        leaf::verify_tls12(message, cert, by)
    }

    fn verify_tls13_signature(&self, message: &[u8], cert: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        leaf::verify_tls13(message, cert, by)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        leaf::algorithms().supported_schemes()
    }
}

/// curl takes the common name for a host's name if there is no other, and Go never does. Here it counts only in a
/// pinned certificate: a CA that certifies users lets them have any common name, and name constraints do not cover it.
fn check_name(certificate: &CertificateDer<'_>, name: &ServerName<'_>, is_pinned: bool) -> Result<(), Refusal> {
    let leaf = Leaf::new(certificate);
    if EndEntityCert::try_from(&leaf.copy).is_ok_and(|leaf| leaf.verify_is_valid_for_subject_name(name).is_ok()) {
        return Ok(());
    }
    let (certificate, wanted) = (parse(certificate)?, name.to_str().into_owned());
    let listed = certificate.subject_alternative_name().ok().flatten();
    let names: Vec<_> = listed.iter().flat_map(|listed| &listed.value.general_names).filter_map(host_in).collect();
    if !names.is_empty() {
        return Err(Refusal::OtherName { wanted, names: names.join(", ") });
    }
    let common_name = certificate.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
    match common_name.filter(|_| is_pinned) {
        Some(common_name) if common_name.eq_ignore_ascii_case(&wanted) => Ok(()),
        Some(common_name) => Err(Refusal::OtherName { wanted, names: common_name.to_owned() }),
        None => Err(Refusal::NoNames {
            wanted: format!("{}:{wanted}", if matches!(name, ServerName::IpAddress(_)) { "IP" } else { "DNS" }),
            is_version_1: certificate.version() == X509Version::V1,
        }),
    }
}

/// As OpenSSL writes it, since an address that was entered as a DNS name is a usual mistake.
fn host_in(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(format!("DNS:{name}")),
        GeneralName::IPAddress(bytes) => {
            let version_4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let address = version_4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            Some(format!("IP:{}", address.ok()?))
        }
        _ => None,
    }
}
