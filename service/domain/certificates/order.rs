//! The certificate that a requester wants, and the CertificateSigningRequest that asks for it.

use anyhow::Result;
use k8s_openapi::{ByteString, api::certificates::v1::CertificateSigningRequestSpec};
use rcgen::KeyPair;

use super::{
    der::{self, Draft},
    names::Names,
};

/// Kubernetes refuses a lower `expirationSeconds`.
pub const SHORTEST_LIFETIME: i64 = 600;

/// The position of the subject in a CertificationRequestInfo.
const SUBJECT: usize = 1;

pub struct Order {
    pub signer: String,
    pub names: Names,
    /// In the words of the CSR API.
    pub usages: Vec<String>,
    pub expiration_seconds: i32,
}

impl Order {
    pub fn spec(&self, key: &KeyPair) -> Result<CertificateSigningRequestSpec> {
        let draft = self.names.params()?.serialize_request(&Draft(key))?;
        let request = der::sign(draft.der(), &[(SUBJECT, &self.names.subject_der())], key)?;
        Ok(CertificateSigningRequestSpec {
            request: ByteString(der::to_pem("CERTIFICATE REQUEST", &request).into_bytes()),
            signer_name: self.signer.clone(),
            usages: Some(self.usages.clone()),
            expiration_seconds: Some(self.expiration_seconds),
            ..Default::default()
        })
    }
}
