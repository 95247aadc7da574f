//! What `brevet cert` wrote, as a verifier sees it.

use std::{sync::Arc, time::Duration};

use rcgen::{KeyPair, PublicKeyData};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, UnixTime, pem::PemObject},
    server::WebPkiClientVerifier,
};
use x509_parser::certificate::X509Certificate;

use crate::harness::{Folder, now, pki::Leaf};

/// Reads the certificate and then the key, as etcd does.
pub fn read(folder: &Folder) -> Leaf {
    Leaf { cert_pem: folder.read("tls.crt"), key_pem: folder.read("tls.key") }
}

pub fn first_der(pem: &str) -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()
}

pub fn inspect<T>(pem: &str, look: impl FnOnce(&X509Certificate<'_>) -> T) -> T {
    look(&x509_parser::parse_x509_certificate(&first_der(pem)).unwrap().1)
}

pub fn matches(pair: &Leaf) -> bool {
    let key = KeyPair::from_pem(&pair.key_pem).unwrap().subject_public_key_info();
    inspect(&pair.cert_pem, |certificate| certificate.public_key().raw == key)
}

/// Whether a server that trusts this CA would admit the client certificate.
pub fn is_issued_by(cert_pem: &str, ca_pem: &str) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add(first_der(ca_pem)).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider).build().unwrap();
    let time = UnixTime::since_unix_epoch(Duration::from_secs(now().unsigned_abs()));
    verifier.verify_client_cert(&first_der(cert_pem), &[], time).is_ok()
}
