//! The CAs that a peer's certificate must come from, and the one check of a chain against them. The rules are Go's.

use std::{cell::Cell, path::Path};

use anyhow::{Result, anyhow};
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, TrustAnchor, UnixTime};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};
use x509_parser::{certificate::X509Certificate, x509::X509Version};

use super::{
    leaf::Leaf,
    refusal::{MALFORMED, NOT_A_CA, Refusal, WRONG_USE, seconds},
};
use crate::{
    domain::{
        certificates::pem_file::{self, CaFile, Purpose},
        text::quoted,
    },
    infra::files::{self, shown},
};

#[derive(Debug, Default)]
pub struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    /// One for each of the certificates.
    anchors: Vec<TrustAnchor<'static>>,
    damaged: usize,
}

/// Every certificate that can be read in a CA file for servers; at least one.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    Ok(read(path, Purpose::Server)?.certificates)
}

impl Authorities {
    pub fn new(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> Self {
        let mut all = Self::default();
        for certificate in certificates {
            match webpki::anchor_from_trusted_cert(&certificate).map(|anchor| anchor.to_owned()) {
                Ok(anchor) => {
                    all.anchors.push(anchor);
                    all.certificates.push(certificate);
                }
                Err(_) => all.damaged += 1,
            }
        }
        all
    }

    pub fn from_file(path: &Path, purpose: Purpose) -> Result<Self> {
        let file = read(path, purpose)?;
        let all = Self::new(file.certificates);
        Ok(Self { damaged: all.damaged + file.damaged, ..all })
    }

    /// The system's, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name. There may be none.
    pub fn of_system() -> Self {
        Self { damaged: 0, ..Self::new(rustls_native_certs::load_native_certs().certs) }
    }

    /// Whether this very certificate is listed. It is then trusted whoever signed it.
    pub fn pins(&self, certificate: &CertificateDer<'_>) -> bool {
        self.certificates.iter().any(|listed| listed.as_ref() == certificate.as_ref())
    }

    /// Checks all but the peer's name. The intermediates may be in any order.
    pub fn verify(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        purpose: Purpose,
        now: UnixTime,
    ) -> Result<(), Refusal> {
        let leaf = Leaf::new(certificate);
        let end_entity = EndEntityCert::try_from(&leaf.copy).map_err(|error| Refusal::from(&error))?;
        if let Some(refusal) = parse(certificate).ok().as_ref().and_then(Refusal::of_small_key) {
            return Err(refusal);
        }
        if self.pins(certificate) {
            return check_dates_and_use(&parse(certificate)?, purpose, now);
        }
        // webpki takes any listed certificate for a CA, and for ever.
        let unfit = Cell::new(None);
        let check_anchor = |path: &VerifiedPath<'_>| {
            let position = self.anchors.iter().position(|anchor| std::ptr::addr_eq(anchor, path.anchor()));
            let listed = position.and_then(|position| self.certificates.get(position)).ok_or(MALFORMED);
            listed
                .and_then(|listed| check_authority(listed, path.intermediate_certificates().count(), purpose, now))
                .map_err(|refusal| {
                    unfit.set(Some(refusal));
                    webpki::Error::UnknownIssuer
                })
        };
        let algorithms = leaf.algorithms();
        let algorithms: Vec<_> = algorithms.iter().map(|each| each as &dyn SignatureVerificationAlgorithm).collect();
        let usage = if purpose == Purpose::Server { KeyUsage::server_auth() } else { KeyUsage::client_auth() };
        end_entity
            .verify_for_usage(&algorithms, &self.anchors, intermediates, now, usage, None, Some(&check_anchor))
            .map(drop)
            .map_err(|error| unfit.take().unwrap_or_else(|| self.explain(&error, certificate, intermediates)))
    }

    fn explain(&self, error: &webpki::Error, leaf: &CertificateDer<'_>, rest: &[CertificateDer<'_>]) -> Refusal {
        // A stranger chooses how many there are, and webpki follows no longer chain.
        let sent: Vec<_> = [leaf].into_iter().chain(rest).take(8).filter_map(|each| parse(each).ok()).collect();
        match (error, sent.first()) {
            (webpki::Error::InvalidSignatureForPublicKey, _) => {
                let listed: Vec<_> = self.certificates.iter().filter_map(|each| parse(each).ok()).collect();
                let issuers = listed.iter().filter(|listed| sent.iter().any(|each| each.issuer() == listed.subject()));
                issuers.chain(&sent).find_map(Refusal::of_small_key).unwrap_or_else(|| error.into())
            }
            (webpki::Error::UnknownIssuer, Some(leaf)) => {
                let origin = if leaf.issuer() == leaf.subject() {
                    "it is self-signed".to_owned()
                } else if sent.len() == 1 {
                    format!("it is from {}, and came with no intermediate CA", quoted(&leaf.issuer().to_string()))
                } else {
                    format!("it is from {}", quoted(&leaf.issuer().to_string()))
                };
                let ours = match (self.damaged, self.certificates.len()) {
                    (0, 0) => "; this machine has no CAs of its own",
                    (0, _) => "",
                    _ => "; the CA file holds a damaged certificate, which was skipped",
                };
                Refusal::Untrusted(format!(" ({origin}{ours})"))
            }
            _ => error.into(),
        }
    }
}

pub fn parse<'a>(certificate: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, Refusal> {
    x509_parser::parse_x509_certificate(certificate).map(|(_, parsed)| parsed).map_err(|_| MALFORMED)
}

fn read(path: &Path, purpose: Purpose) -> Result<CaFile> {
    // The file may hold a key too.
    let file = zeroize::Zeroizing::new(files::read(path)?);
    pem_file::authorities(&file, purpose).map_err(|why| anyhow!("{} {why}", shown(path)))
}

fn check_dates_and_use(certificate: &X509Certificate<'_>, purpose: Purpose, now: UnixTime) -> Result<(), Refusal> {
    check_dates(certificate, now)?;
    let allows = certificate.extended_key_usage().map_err(|_| MALFORMED)?.is_none_or(|uses| {
        uses.value.any || if purpose == Purpose::Server { uses.value.server_auth } else { uses.value.client_auth }
    });
    if allows { Ok(()) } else { Err(WRONG_USE) }
}

/// Whoever holds the key of a pinned certificate must not be able to certify others with it. Only a root of X.509
/// version 1, which has no extensions, need not say that it is a CA. `below` counts the CAs between it and the peer.
fn check_authority(
    certificate: &CertificateDer<'_>,
    below: usize,
    purpose: Purpose,
    now: UnixTime,
) -> Result<(), Refusal> {
    let certificate = parse(certificate)?;
    let is_ca = match certificate.basic_constraints().map_err(|_| MALFORMED)?.map(|constraints| constraints.value) {
        Some(constraints) => {
            constraints.ca && constraints.path_len_constraint.is_none_or(|most| below <= most as usize)
        }
        None => certificate.version() == X509Version::V1 && certificate.issuer() == certificate.subject(),
    };
    if !is_ca || certificate.key_usage().map_err(|_| MALFORMED)?.is_some_and(|uses| !uses.value.key_cert_sign()) {
        return Err(NOT_A_CA);
    }
    check_dates_and_use(&certificate, purpose, now)
}

fn check_dates(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), Refusal> {
    let (start, end) = (certificate.validity().not_before.timestamp(), certificate.validity().not_after.timestamp());
    match seconds(now) {
        now if now < start => Err(Refusal::Early(start)),
        now if now > end => Err(Refusal::Expired(end)),
        _ => Ok(()),
    }
}
