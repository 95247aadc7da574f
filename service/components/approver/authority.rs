//! The CA of the approver's own signer.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use rcgen::{CertificateParams, IsCa, Issuer, KeyIdMethod, KeyPair, PublicKeyData, SubjectPublicKeyInfo};
use time::OffsetDateTime;
use x509_parser::{certificate::X509Certificate, extensions::ParsedExtension, x509::X509Version};

use super::decision::Permit;
use crate::{
    domain::{
        certificates::{
            bundle,
            der::{self, Draft},
        },
        time::rfc3339,
    },
    infra::{files::shown, net::tls},
};

/// Certificates start this many seconds in the past, for verifiers whose clocks are behind. Kubernetes' signer does the
/// same.
const BACKDATE: i64 = 300;

/// Positions in a TBSCertificate.
const ISSUER: usize = 3;
const SUBJECT: usize = 5;

pub struct Authority {
    key: KeyPair,
    /// In DER, as the CA's certificate has it: verifiers compare the bytes.
    subject: Vec<u8>,
    key_identifier: Option<Vec<u8>>,
    not_before: i64,
    /// The earliest expiry of any certificate in the CA's chain.
    pub not_after: i64,
    /// Every certificate in the CA file, in PEM, with the signing CA's chain first. It is appended to each certificate
    /// that is issued.
    published: String,
}

pub struct Issued {
    pub pem: String,
    pub serial: String,
    pub not_after: i64,
}

impl Authority {
    pub fn load(cert_file: &Path, key_file: &Path) -> Result<Self> {
        let key = KeyPair::try_from(&tls::private_key(key_file)?).ok().with_context(|| {
            let accepted = "an RSA key of 2048 bits or more, or a P-256, P-384, P-521 or Ed25519 key";
            format!("{} holds a kind of key that is not accepted: make a CA with {accepted}", shown(key_file))
        })?;
        let blocks = tls::chain(cert_file)?;
        let authority = || Self::new(key, blocks.iter().map(|block| bundle::parse(block)).collect::<Result<_>>()?);
        authority().with_context(|| format!("cannot sign with {} and {}", shown(cert_file), shown(key_file)))
    }

    pub fn check_time(&self, now: i64) -> Result<()> {
        ensure!(now < self.not_after, "the CA expired at {}: replace it", rfc3339(self.not_after));
        ensure!(now + BACKDATE >= self.not_before, "the CA is not valid before {}", rfc3339(self.not_before));
        Ok(())
    }

    /// Builds the certificate from what the rule approved. Only the public key is copied from the request.
    pub fn sign(&self, permit: &Permit, now: i64) -> Result<Issued> {
        self.check_time(now)?;
        let not_after = self.not_after.min(now + permit.lifetime().seconds());
        let mut serial = [0; 16];
        aws_lc_rs::rand::fill(&mut serial).map_err(|_| anyhow!("there are no random numbers"))?;
        // Makes the serial positive with no leading zero, so that the audit log prints it as other tools do.
        serial[0] = serial[0] & 0x3f | 0x40;

        let mut params = permit.names().params()?;
        params.serial_number = Some(serial.to_vec().into());
        params.not_before = OffsetDateTime::from_unix_timestamp(now - BACKDATE)?;
        params.not_after = OffsetDateTime::from_unix_timestamp(not_after)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = permit.usages().iter().filter_map(|usage| usage.key_usage()).collect();
        params.extended_key_usages = permit.usages().iter().filter_map(|usage| usage.purpose()).collect();
        params.use_authority_key_identifier_extension = self.key_identifier.is_some();

        let mut issuer = CertificateParams::default();
        issuer.key_identifier_method = KeyIdMethod::PreSpecified(self.key_identifier.clone().unwrap_or_default());
        let public_key = SubjectPublicKeyInfo::from_der(permit.public_key())?;
        let draft = params.signed_by(&public_key, &Issuer::new(issuer, Draft(&self.key)))?;
        let names = [(ISSUER, &self.subject[..]), (SUBJECT, &permit.names().subject_der()[..])];
        let pem = bundle::to_pem([der::sign(draft.der(), &names, &self.key)?]) + &self.published;
        Ok(Issued { pem, serial: hex::encode(serial), not_after })
    }

    fn new(key: KeyPair, mut others: Vec<X509Certificate<'_>>) -> Result<Self> {
        ensure!(
            others.iter().all(|certificate| certificate.version() != X509Version::V1),
            "a certificate is X.509 version 1, which cannot say that it is a CA: reissue it with the same key and \
             subject, by `openssl req -x509 -key KEY -subj SUBJECT -addext basicConstraints=critical,CA:TRUE`"
        );
        ensure!(others.iter().all(|certificate| certificate.is_ca()), "a certificate lacks basicConstraints CA:TRUE");
        // If the CA was renewed with the same key, the certificate that expires last is used.
        others.sort_by_key(|certificate| -certificate.validity().not_after.timestamp());
        let position =
            others.iter().position(|certificate| certificate.public_key().raw == key.subject_public_key_info());
        let own = others.remove(position.context("the key belongs to none of the certificates")?);
        let may_sign = own.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()));
        ensure!(may_sign, "the CA's key usage lacks keyCertSign");
        let (subject, not_before) = (own.subject().as_raw().to_vec(), own.validity().not_before.timestamp());
        let key_identifier = own.iter_extensions().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(identifier) => Some(identifier.0.to_vec()),
            _ => None,
        });

        let mut chain = vec![own];
        while let Some(last) = chain.last().filter(|last| last.issuer() != last.subject())
            && let Some(position) = others.iter().position(|other| other.subject() == last.issuer())
        {
            chain.push(others.remove(position));
        }
        let not_after = chain.iter().map(|link| link.validity().not_after.timestamp()).min().unwrap_or_default();
        let published = bundle::to_pem(chain.iter().chain(&others).map(X509Certificate::as_raw));
        Ok(Self { key, subject, key_identifier, not_before, not_after, published })
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertifiedIssuer, DnType, PKCS_ECDSA_P384_SHA384, PKCS_ED25519, PKCS_RSA_SHA256};

    use super::*;
    use crate::{
        components::approver::{config::Config, decision::Verdict},
        domain::certificates::{names::Names, order::Order},
        infra::yaml,
    };

    const NOW: i64 = 1_800_000_000;

    fn permit() -> Permit {
        let config = b"rules: [{name: a, signers: [kubernetes.io/kubelet-serving], when: true, \
            usages: [server auth], allow: [dnsNames], maxLifetime: 1h}]";
        let order = Order {
            signer: "kubernetes.io/kubelet-serving".to_owned(),
            names: Names { dns_names: vec!["a.example".to_owned()], ..Default::default() },
            usages: vec!["server auth".to_owned()],
            expiration_seconds: 3600,
        };
        let policy = yaml::parse::<Config>(config).unwrap().policy().unwrap();
        match policy.decide(&order.spec(&KeyPair::generate().unwrap()).unwrap()).verdict {
            Verdict::Permit(permit) => permit,
            Verdict::Refuse(why) | Verdict::Leave(why) => panic!("{why}"),
        }
    }

    fn ca(name: &str, not_after: i64) -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = OffsetDateTime::from_unix_timestamp(not_after).unwrap();
        params
    }

    #[test]
    fn a_ca_of_each_kind_signs_certificates_that_verify() {
        for algorithm in [&PKCS_RSA_SHA256, &PKCS_ECDSA_P384_SHA384, &PKCS_ED25519] {
            let key = KeyPair::generate_for(algorithm).unwrap();
            let own = ca("own", NOW + 7200).self_signed(&key).unwrap();
            let own = bundle::parse(own.der()).unwrap();
            let issued = Authority::new(key, vec![own.clone()]).unwrap().sign(&permit(), NOW).unwrap();
            let block = pem::parse(issued.pem).unwrap();
            let certificate = bundle::parse(block.contents()).unwrap();
            certificate.verify_signature(Some(own.public_key())).unwrap();
            assert_eq!(certificate.validity().not_after.timestamp(), NOW + 3600);
            assert!(certificate.subject_alternative_name().unwrap().unwrap().critical, "it has no subject");
        }
    }

    #[test]
    fn a_certificate_ends_with_the_root_above_its_ca_but_not_with_an_unrelated_one() {
        let [key, root_key, other_key] = [(); 3].map(|()| KeyPair::generate().unwrap());
        let root = CertifiedIssuer::self_signed(ca("root", NOW + 100), root_key).unwrap();
        let other = ca("other", NOW + 10).self_signed(&other_key).unwrap();
        let own = ca("own", NOW + 7200).signed_by(&key, &root).unwrap();
        let file = [other.der(), root.der(), own.der()].map(|der| bundle::parse(der).unwrap());
        let authority = Authority::new(key, file.into()).unwrap();
        assert_eq!(authority.sign(&permit(), NOW).unwrap().not_after, NOW + 100);
        assert!(authority.sign(&permit(), NOW + 100).is_err());
    }
}
