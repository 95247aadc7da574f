//! A signer's answer, checked and sorted into what the files hold.

use anyhow::{Context, Result, anyhow, ensure};
use rcgen::{KeyPair, PublicKeyData};
use x509_parser::certificate::X509Certificate;
use zeroize::Zeroizing;

use super::{der, pem_file};
use crate::domain::time::rfc3339;

/// PEM throughout.
pub struct Bundle {
    pub key: Zeroizing<String>,
    /// The certificate, and any intermediates.
    pub chain: String,
    /// The CAs that came with it. Empty if none did, as from Kubernetes' signers.
    pub authorities: String,
    pub not_after: i64,
}

impl Bundle {
    /// Refuses an answer that could not replace a working certificate.
    pub fn new(key: &KeyPair, answer: &[u8], now: i64) -> Result<Self> {
        let blocks = pem_file::chain(answer).map_err(|why| anyhow!("the signer's answer {why}"))?;
        let parsed = blocks.iter().map(|block| parse(block)).collect::<Result<Vec<_>>>()?;
        let (leaf, others) = parsed.split_first().context("the signer's answer holds no certificate")?;
        ensure!(leaf.public_key().raw == key.subject_public_key_info(), "the signer certified another key than ours");
        let not_after = leaf.validity().not_after.timestamp();
        ensure!(
            not_after > now,
            "the new certificate ended at {}: check the signer's CA and this machine's clock",
            rfc3339(not_after)
        );
        let (intermediates, authorities): (Vec<_>, Vec<_>) = others.iter().partition(|certificate| {
            certificate.issuer() != certificate.subject()
                && others.iter().any(|other| other.subject() == certificate.issuer())
        });
        Ok(Self {
            key: Zeroizing::new(key.serialize_pem()),
            chain: to_pem([leaf].into_iter().chain(intermediates).map(X509Certificate::as_raw)),
            authorities: to_pem(authorities.into_iter().map(X509Certificate::as_raw)),
            not_after,
        })
    }
}

pub fn parse(certificate: &[u8]) -> Result<X509Certificate<'_>> {
    let parsed = x509_parser::parse_x509_certificate(certificate);
    Ok(parsed.map_err(|_| anyhow!("a CERTIFICATE block is not an X.509 certificate"))?.1)
}

pub fn to_pem(certificates: impl IntoIterator<Item: AsRef<[u8]>>) -> String {
    certificates.into_iter().map(|certificate| der::to_pem("CERTIFICATE", certificate.as_ref())).collect()
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa};

    use super::*;

    fn authority(name: &str) -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
    }

    #[test]
    fn intermediates_go_with_the_certificate_and_the_top_of_each_chain_is_the_ca() {
        let [key, root_key, middle_key] = [(); 3].map(|()| KeyPair::generate().unwrap());
        let root = CertifiedIssuer::self_signed(authority("root"), root_key).unwrap();
        let middle = CertifiedIssuer::signed_by(authority("middle"), middle_key, &root).unwrap();
        let leaf = CertificateParams::default().signed_by(&key, &middle).unwrap().pem();
        let (root, middle) = (root.pem(), middle.pem());

        let whole = Bundle::new(&key, format!("{leaf}{middle}{root}").as_bytes(), 0).unwrap();
        assert_eq!((whole.chain, whole.authorities), (format!("{leaf}{middle}"), root));
        let rootless = Bundle::new(&key, format!("{leaf}{middle}").as_bytes(), 0).unwrap();
        assert_eq!((rootless.chain, rootless.authorities), (leaf, middle));
    }

    #[test]
    fn an_answer_that_would_not_work_is_refused() {
        let key = KeyPair::generate().unwrap();
        let pem = CertificateParams::default().self_signed(&key).unwrap().pem();
        let error = |key: &KeyPair, pem: &str, now| Bundle::new(key, pem.as_bytes(), now).err().unwrap().to_string();
        assert!(error(&KeyPair::generate().unwrap(), &pem, 0).contains("another key"));
        assert!(error(&key, &pem, i64::MAX).contains("ended at"));
        assert!(error(&key, "hello", 0).contains("no PEM certificate"));
    }
}
