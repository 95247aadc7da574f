//! TLS with Postgres, by libpq's rules. The files are read for each connection, so renewing them needs no restart.

mod inputs;
mod revoked;
mod verify;

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::{Result, ensure};
use aws_lc_rs::digest;
use rustls::{
    ClientConfig, SignatureScheme, SupportedProtocolVersion,
    client::ResolvesClientCert,
    crypto::aws_lc_rs::default_provider,
    pki_types::ServerName,
    sign::CertifiedKey,
    version::{TLS12, TLS13},
};
use tokio::io::AsyncReadExt;
use tokio_rustls::TlsConnector;
use x509_parser::signature_algorithm::SignatureAlgorithm;

use self::{inputs::Inputs, verify::Verifier};
use super::{
    failure::{Failure, Kind},
    url::Parameters,
    wire::{Wire, not_postgres},
};

const SSL_REQUEST: [u8; 4] = 80_877_103_u32.to_be_bytes();
const ALPN: &[u8] = b"postgresql";

pub struct TlsSettings {
    pub mode: Mode,
    inputs: Inputs,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_name: bool,
    /// `sslnegotiation=direct`: the handshake starts at once, without asking the server first.
    is_direct: bool,
    certificate: CertificateMode,
}

/// `sslmode`, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// What the login needs to know of the handshake.
pub struct Session {
    /// The digest of the server's certificate, for channel binding.
    pub end_point: Option<Vec<u8>>,
    has_sent_certificate: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum CertificateMode {
    Disable,
    Allow,
    Require,
}

/// Our certificate, if there is one, and whether the server has asked for it.
#[derive(Debug)]
struct Offer(Option<Arc<dyn ResolvesClientCert>>, AtomicBool);

impl TlsSettings {
    pub fn new(given: &Parameters) -> Result<Self> {
        let modes = [
            ("disable", Mode::Disable),
            ("allow", Mode::Allow),
            ("prefer", Mode::Prefer),
            ("require", Mode::Require),
            ("verify-ca", Mode::VerifyCa),
            ("verify-full", Mode::VerifyFull),
        ];
        let uses_system = given.get("sslrootcert") == Some("system");
        let mode =
            given.choice("sslmode", &modes)?.unwrap_or(if uses_system { Mode::VerifyFull } else { Mode::Prefer });
        ensure!(
            !uses_system || mode == Mode::VerifyFull,
            "sslrootcert=system needs sslmode=verify-full, since anybody can get a certificate from a public CA"
        );
        let is_direct = given.choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true);
        ensure!(!is_direct || mode >= Mode::Require, "sslnegotiation=direct needs sslmode=require or stronger");
        let certificate = {
            use CertificateMode::{Allow, Disable, Require};
            given
                .choice("sslcertmode", &[("disable", Disable), ("allow", Allow), ("require", Require)])?
                .unwrap_or(Allow)
        };
        let sends_name = given.get("sslsni").is_none_or(|value| value.starts_with('1'));
        Ok(Self { mode, inputs: Inputs::new(given), versions: versions(given)?, sends_name, is_direct, certificate })
    }

    /// Whether the server must show a certificate from a CA that the client knows.
    pub fn verifies(&self) -> bool {
        self.mode >= Mode::VerifyCa || (self.mode == Mode::Require && self.inputs.names_root())
    }

    pub fn names_files(&self) -> bool {
        self.inputs.names_any()
    }

    /// There is no session if the server has no TLS and `sslmode` lets that pass.
    pub async fn upgrade(&self, mut wire: Wire, host: &str) -> Result<(Wire, Option<Session>), Failure> {
        if !self.is_direct {
            wire.send(b"", &SSL_REQUEST).await?;
            // One byte only: whatever came after it in plain text must not pass for a part of the TLS stream.
            match wire.0.read_u8().await? {
                b'S' => {}
                b'N' if self.mode < Mode::Require => return Ok((wire, None)),
                b'N' => return Err(Kind::Tls.because("the server does not support TLS, which sslmode demands")),
                // Anybody on the way could have written the message, so it is not read.
                b'E' => return Err(Kind::Unreachable.because("it failed before TLS began: its own log says why")),
                _ => return Err(not_postgres()),
            }
        }
        let (config, offer) = self.config(host).map_err(|why| Kind::Tls.because(format!("{why:#}")))?;
        // This name is only for SNI, in which an address is not sent.
        let name = ServerName::try_from(host.to_owned()).unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let stream = TlsConnector::from(Arc::new(config)).connect(name, wire.0).await.map_err(|error| {
            let Failure { why, .. } = error.into();
            let fix = if self.is_direct { "; sslnegotiation=direct also needs Postgres 17 or later" } else { "" };
            Kind::Tls.because(format!("{why}{fix}"))
        })?;
        let connection = stream.get_ref().1;
        if self.is_direct && connection.alpn_protocol() != Some(ALPN) {
            return Err(not_postgres());
        }
        let end_point = connection.peer_certificates().and_then(|chain| end_point(chain.first()?));
        let session = Session { end_point, has_sent_certificate: offer.0.is_some() && offer.1.load(Relaxed) };
        Ok((Wire(Box::new(stream)), Some(session)))
    }

    pub fn check_certificate_was_sent(&self, session: Option<&Session>) -> Result<(), Failure> {
        if self.certificate == CertificateMode::Require && !session.is_some_and(|tls| tls.has_sent_certificate) {
            let why =
                "sslcertmode=require, but no client certificate was used: set sslcert, and the server's ssl_ca_file";
            return Err(Kind::Refused.because(why));
        }
        Ok(())
    }

    fn config(&self, host: &str) -> Result<(ClientConfig, Arc<Offer>)> {
        let verifier = Verifier::new(self.inputs.trust(self.mode)?, host);
        let identity = if self.certificate == CertificateMode::Disable { None } else { self.inputs.identity()? };
        let offer = Arc::new(Offer(identity.map(|identity| identity.resolver() as _), AtomicBool::new(false)));
        let mut config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
            .with_protocol_versions(&self.versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(Arc::clone(&offer) as _);
        config.enable_sni = self.sends_name;
        config.alpn_protocols.extend(self.is_direct.then(|| ALPN.to_vec()));
        Ok((config, offer))
    }
}

impl ResolvesClientCert for Offer {
    fn resolve(&self, issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.1.store(true, Relaxed);
        self.0.as_ref()?.resolve(issuers, schemes)
    }

    fn has_certs(&self) -> bool {
        self.0.is_some()
    }
}

fn versions(given: &Parameters) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let bound = |name: &str| match given.get(name) {
        Some(_) => given.choice(name, &[("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)]),
        None => Ok(None),
    };
    let range = bound("ssl_min_protocol_version")?.unwrap_or(2)..=bound("ssl_max_protocol_version")?.unwrap_or(3);
    let allowed = [(3, &TLS13), (2, &TLS12)].into_iter().filter(|(minor, _)| range.contains(minor));
    let versions: Vec<_> = allowed.map(|(_, version)| version).collect();
    ensure!(
        !versions.is_empty(),
        "ssl_min_protocol_version and ssl_max_protocol_version must allow TLSv1.2 or TLSv1.3"
    );
    Ok(versions)
}

/// RFC 5929: the certificate's digest by the hash of its own signature, or by SHA-256 if that is weaker.
fn end_point(certificate: &[u8]) -> Option<Vec<u8>> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let id = match SignatureAlgorithm::try_from(&parsed.signature_algorithm) {
        Ok(SignatureAlgorithm::RSASSA_PSS(parameters)) => parameters.hash_algorithm_oid().to_id_string(),
        _ => parsed.signature_algorithm.algorithm.to_id_string(),
    };
    // In each arm: with RSA, with ECDSA, and the hash alone.
    let hash = match id.as_str() {
        "1.2.840.113549.1.1.5" | "1.2.840.10045.4.1" | "1.3.14.3.2.26" => &digest::SHA256,
        "1.2.840.113549.1.1.11" | "1.2.840.10045.4.3.2" | "2.16.840.1.101.3.4.2.1" => &digest::SHA256,
        "1.2.840.113549.1.1.12" | "1.2.840.10045.4.3.3" | "2.16.840.1.101.3.4.2.2" => &digest::SHA384,
        "1.2.840.113549.1.1.13" | "1.2.840.10045.4.3.4" | "2.16.840.1.101.3.4.2.3" => &digest::SHA512,
        _ => return None,
    };
    Some(digest::digest(hash, certificate).as_ref().to_vec())
}
