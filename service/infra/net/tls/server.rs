//! A server's TLS settings, which can be replaced while it runs.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use arc_swap::ArcSwap;
use rustls::{
    DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme, crypto,
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};

use super::{
    identity::Identity,
    leaf::{self, Signed},
};
use crate::infra::files;

/// What a listener reads for each new connection.
pub type SharedTls = Arc<ArcSwap<ServerConfig>>;

/// Loads a certificate and its key, and refuses a pair that does not match.
///
/// With `ask_clients`, a caller may show a certificate. The handshake proves only that the caller holds its key:
/// whoever reads [`crate::infra::net::listener::Peer::certificates`] must check the chain.
pub fn server_config(cert_file: &Path, key_file: &Path, ask_clients: bool) -> Result<Arc<ServerConfig>> {
    let identity = Identity::from_files(cert_file, key_file)?;
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = if ask_clients {
        builder.with_client_cert_verifier(Arc::new(AnyClientCertificate))
    } else {
        builder.with_no_client_auth()
    };
    let mut config = builder.with_cert_resolver(identity.resolver());
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// Loads a pair, and loads it again whenever the files change. A bad pair is logged and the last good one stays.
pub fn watch(cert_file: PathBuf, key_file: PathBuf) -> Result<SharedTls> {
    let mut seen = files::fingerprint([&cert_file, &key_file]);
    let shared = Arc::new(ArcSwap::new(server_config(&cert_file, &key_file, false)?));
    let tls = Arc::clone(&shared);
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let now = files::fingerprint([&cert_file, &key_file]);
            if std::mem::replace(&mut seen, now) == seen {
                continue;
            }
            match server_config(&cert_file, &key_file, false) {
                Ok(config) => {
                    tls.store(config);
                    tracing::info!("loaded the new TLS certificate");
                }
                Err(error) => tracing::warn!("keeping the last good TLS certificate: {error:#}"),
            }
        }
    });
    Ok(shared)
}

/// Accepts any client certificate, and leaves checking its chain to the handler. The CA that a caller must come from
/// depends on the route, which is not known during the handshake.
#[derive(Debug)]
struct AnyClientCertificate;

impl ClientCertVerifier for AnyClientCertificate {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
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
