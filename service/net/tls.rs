//! A server's TLS settings, which can be replaced while it runs.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use arc_swap::ArcSwap;
use rustls::{
    DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};

use crate::support::files::{self, shown};

/// What a listener reads for each new connection.
pub type SharedTls = Arc<ArcSwap<ServerConfig>>;

/// Loads a certificate and its key, and refuses a pair that does not match.
///
/// With `ask_clients`, a caller may show a certificate. The handshake proves only that the caller holds its key:
/// whoever reads [`super::listener::Peer::certificates`] must check the chain.
pub fn server_config(cert_file: &Path, key_file: &Path, ask_clients: bool) -> Result<Arc<ServerConfig>> {
    let chain = certificates(cert_file)?;
    let key = PrivateKeyDer::from_pem_slice(files::read_secret(key_file)?.as_bytes())
        .map_err(|_| anyhow!("{} holds no unencrypted PEM private key", shown(key_file)))?;
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = if ask_clients {
        let algorithms = builder.crypto_provider().signature_verification_algorithms;
        builder.with_client_cert_verifier(Arc::new(AnyClientCertificate(algorithms)))
    } else {
        builder.with_no_client_auth()
    };
    let mut config = builder
        .with_single_cert(chain, key)
        .with_context(|| format!("{} and {} are not a certificate and its key", shown(cert_file), shown(key_file)))?;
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

/// Every certificate in a PEM file; at least one.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(files::read_secret(path)?.as_bytes()).collect();
    let found = found.map_err(|_| anyhow!("{} is not valid PEM", shown(path)))?;
    ensure!(!found.is_empty(), "{} holds no PEM certificate (-----BEGIN CERTIFICATE-----)", shown(path));
    Ok(found)
}

/// Which CA a caller must come from depends on the route, which the handshake does not know yet.
#[derive(Debug)]
struct AnyClientCertificate(WebPkiSupportedAlgorithms);

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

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
        crypto::verify_tls12_signature(message, cert, by, &self.0)
    }

    fn verify_tls13_signature(&self, message: &[u8], cert: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        crypto::verify_tls13_signature(message, cert, by, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
