//! Our own certificate and its key, as a server or as a client.

use std::{path::Path, sync::Arc};

use anyhow::{Result, anyhow, bail};
use rustls::{
    crypto::aws_lc_rs::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer},
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::certificate::X509Certificate;
use zeroize::Zeroizing;

use super::{authorities::parse, refusal::Refusal};
use crate::{
    domain::certificates::pem_file,
    infra::files::{self, shown},
};

#[derive(Clone)]
pub struct Identity(Arc<CertifiedKey>);

/// Every certificate in a file, none of which may be damaged.
pub fn chain(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    pem_file::chain(&Zeroizing::new(files::read(path)?)).map_err(|why| anyhow!("{} {why}", shown(path)))
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    pem_file::private_key(&Zeroizing::new(files::read(path)?)).map_err(|why| anyhow!("{} {why}", shown(path)))
}

impl Identity {
    /// The two may be one file.
    pub fn from_files(cert_file: &Path, key_file: &Path) -> Result<Self> {
        let (certificate, key) = (Zeroizing::new(files::read(cert_file)?), Zeroizing::new(files::read(key_file)?));
        Self::from_pem((&shown(cert_file), &certificate), (&shown(key_file), &key))
    }

    /// Each PEM text comes with what an error calls it. A pair that does not match is refused.
    pub fn from_pem((cert_name, certificate): (&str, &[u8]), (key_name, key): (&str, &[u8])) -> Result<Self> {
        let mut chain = pem_file::chain(certificate).map_err(|why| anyhow!("{cert_name} {why}"))?;
        let key = pem_file::private_key(key).map_err(|why| anyhow!("{key_name} {why}"))?;
        let parsed: Vec<_> =
            chain.iter().map(parse).collect::<Result<_, _>>().map_err(|why| anyhow!("{cert_name} {why}"))?;
        let Ok(key) = any_supported_type(&key) else {
            if let Some(Refusal::SmallKey(bits)) = parsed.first().and_then(Refusal::of_small_key) {
                bail!("{cert_name} is for an RSA key of {bits} bits: reissue it with a key of 2048 bits or more");
            }
            bail!(
                "{key_name} holds a kind of key that is not accepted: reissue the certificate with an RSA key of 2048 \
                 to 8192 bits, or a P-256, P-384, P-521 or Ed25519 key"
            );
        };
        let Some(position) = key.public_key().and_then(|public_key| own_position(&parsed, &public_key)) else {
            bail!("{cert_name} and {key_name} are not a certificate and its key: the certificate is for another key");
        };
        chain[..=position].rotate_right(1);
        Ok(Self(Arc::new(CertifiedKey::new(chain, key))))
    }

    /// Our own certificate first.
    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.0.cert
    }

    pub fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(Arc::clone(&self.0).into())
    }
}

/// The key says which certificate is ours, so a chain may be in any order. But one that stands later and signed another
/// is the CA's, whose key was named by mistake.
fn own_position(chain: &[X509Certificate<'_>], public_key: &[u8]) -> Option<usize> {
    let position = chain.iter().position(|certificate| certificate.public_key().raw == public_key)?;
    let subject = chain[position].subject();
    let signed_another = chain.iter().any(|other| other.issuer() == subject && other.subject() != subject);
    (position == 0 || !signed_another).then_some(position)
}
