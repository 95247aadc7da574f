//! Checking the server's certificate. The chain is checked as everywhere in Brevet, and the name as libpq does it.

use std::net::IpAddr;

use rustls::{
    DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime},
};
use x509_parser::{certificate::X509Certificate, extensions::GeneralName};

use super::revoked;
use crate::infra::net::tls::{Authorities, Purpose, Refusal, Verify};

#[derive(Debug)]
pub struct Trust {
    pub roots: Vec<CertificateDer<'static>>,
    pub checks_name: bool,
    pub revocation_lists: Vec<CertificateRevocationListDer<'static>>,
}

#[derive(Debug)]
pub struct Verifier {
    trust: Option<Trust>,
    host: String,
}

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl Verifier {
    pub fn new(trust: Option<Trust>, host: &str) -> Self {
        Self { trust, host: host.trim_end_matches('.').to_owned() }
    }
}

impl Trust {
    fn check(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        host: &str,
        now: UnixTime,
    ) -> Result<(), Refusal> {
        Authorities::new(self.roots.iter().cloned()).verify(leaf, rest, Purpose::Server, now)?;
        // One that cannot be read here could not be looked up in a revocation list.
        let sent: Option<Vec<_>> = [leaf].into_iter().chain(rest).map(|each| parse(each)).collect();
        let sent = sent.ok_or(Refusal::Other("or one that came with it is not well-formed X.509: reissue it"))?;
        let mut issuers: Vec<_> = self.roots.iter().filter_map(|each| parse(each)).collect();
        issuers.retain(|root| sent.iter().any(|each| each.issuer() == root.subject()));
        if !self.revocation_lists.is_empty() {
            revoked::check(&self.revocation_lists, &sent, &issuers, now)?;
        }
        // A CA's name constraints have been checked against the alternative names only.
        let is_constrained = sent.iter().chain(&issuers).any(|each| !matches!(each.name_constraints(), Ok(None)));
        if self.checks_name { check_name(&sent[0], host, is_constrained) } else { Ok(()) }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(trust) = &self.trust {
            trust.check(certificate, intermediates, &self.host, now)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    // `Verify::Nothing` does check that the server holds the certificate's key.
    fn verify_tls12_signature(&self, message: &[u8], cert: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        Verify::Nothing.verify_tls12_signature(message, cert, by)
    }

    fn verify_tls13_signature(&self, message: &[u8], cert: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        Verify::Nothing.verify_tls13_signature(message, cert, by)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        Verify::Nothing.supported_verify_schemes()
    }
}

fn parse(certificate: &[u8]) -> Option<X509Certificate<'_>> {
    x509_parser::parse_x509_certificate(certificate).ok().map(|(_, parsed)| parsed)
}

/// The common name counts unless there is an alternative name of the host's own kind, a DNS name or an address.
/// Postgres's manual makes its certificates with a common name only.
fn check_name(certificate: &X509Certificate<'_>, host: &str, is_constrained: bool) -> Result<(), Refusal> {
    let (mut names, mut addresses) = (Vec::new(), Vec::new());
    let listed = certificate.subject_alternative_name();
    for name in listed.iter().flatten().flat_map(|listed| &listed.value.general_names) {
        match *name {
            GeneralName::DNSName(name) => names.push(name),
            GeneralName::IPAddress(bytes) => {
                let version_4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                addresses.extend(version_4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)));
            }
            _ => {}
        }
    }
    let address = host.parse::<IpAddr>().ok();
    let has_own_kind = if address.is_some() { !addresses.is_empty() } else { !names.is_empty() };
    if !has_own_kind && !is_constrained && listed.is_ok() {
        names.extend(certificate.subject().iter_common_name().next().and_then(|name| name.as_str().ok()));
    }
    let is_for = |name: &&str| match name.strip_prefix("*.").filter(|_| address.is_none()) {
        Some(parent) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(parent)),
        None => name.eq_ignore_ascii_case(host),
    };
    if names.iter().any(is_for) || address.is_some_and(|address| addresses.contains(&address)) {
        return Ok(());
    }
    let all: Vec<_> = names.iter().map(ToString::to_string).chain(addresses.iter().map(ToString::to_string)).collect();
    Err(Refusal::OtherName { wanted: host.to_owned(), names: all.join(", ") })
}
