//! Why TLS failed, in words that name the cause and the fix. The libraries' own are the names of their enums.

use std::{error::Error, io, sync::Arc};

use rustls::{AlertDescription, CertificateError, OtherError, pki_types::UnixTime};
use x509_parser::{certificate::X509Certificate, public_key::PublicKey};

use crate::domain::{text::quoted, time::rfc3339};

/// What is wrong with a peer's certificate. The text continues a sentence that starts with "the certificate".
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("is not from a trusted CA{0}")]
    Untrusted(String),
    #[error("or a CA above it expired at {}: renew it, or check this machine's clock", rfc3339(*.0))]
    Expired(i64),
    #[error("or a CA above it is not valid before {}: check this machine's clock", rfc3339(*.0))]
    Early(i64),
    #[error("is for {}, not for {}: use one of its names, or reissue it", quoted(.names), quoted(.wanted))]
    OtherName { wanted: String, names: String },
    #[error(
        "{} no subjectAltName, and a common name does not count: reissue it with the extension subjectAltName={}",
        if *.is_version_1 { "is X.509 version 1, which has" } else { "has" },
        .wanted
    )]
    NoNames { wanted: String, is_version_1: bool },
    #[error("or a CA above it has an RSA key of {0} bits: reissue it with a key of 2048 bits or more")]
    SmallKey(usize),
    #[error("{0}")]
    Other(&'static str),
}

pub const WRONG_USE: Refusal = Refusal::Other(
    "is not for this use: reissue it with the extendedKeyUsage serverAuth for a server, or clientAuth for a client",
);
pub const NOT_A_CA: Refusal =
    Refusal::Other("was signed by a certificate that is not a CA: reissue that one with basicConstraints CA:TRUE");
pub const MALFORMED: Refusal = Refusal::Other("or a CA above it is not well-formed X.509: reissue it");
const WEAK: Refusal = Refusal::Other(
    "or a CA above it is signed with SHA-1 or another algorithm that is not accepted: reissue it with SHA-256, and \
     an RSA, P-256, P-384, P-521 or Ed25519 key",
);

/// One line on why TLS failed, if TLS is the cause of this error. `ca_setting` is where the user names the CA.
pub fn describe(error: &(dyn Error + 'static), ca_setting: &str) -> Option<String> {
    let mut causes = std::iter::successors(Some(error), |error| match error.downcast_ref::<io::Error>() {
        // `source` would pass over the error that an I/O error wraps.
        Some(error) => error.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => (*error).source(),
    });
    let refused = |refusal: &Refusal| match refusal {
        Refusal::Untrusted(_) => format!("its TLS certificate {refusal}: name the right CA's file ({ca_setting})"),
        _ => format!("its TLS certificate {refusal}"),
    };
    let text = match causes.find_map(|cause| cause.downcast_ref::<rustls::Error>())? {
        rustls::Error::Other(OtherError(cause)) => return cause.downcast_ref().map(refused),
        rustls::Error::InvalidCertificate(why) => return Some(refused(&why.into())),
        rustls::Error::InvalidMessage(_) => "it does not speak TLS: check the port, and https against http",
        rustls::Error::AlertReceived(alert) => meaning_of(*alert),
        rustls::Error::PeerIncompatible(_) => NOTHING_IN_COMMON,
        _ => "it broke the TLS protocol: check the port, and any proxy on the way",
    };
    Some(text.to_owned())
}

const NOTHING_IN_COMMON: &str = "it refused the TLS handshake: it must offer TLS 1.3, or TLS 1.2 with ECDHE and AES-GCM \
    or ChaCha20, and it may want a client certificate";

fn meaning_of(alert: AlertDescription) -> &'static str {
    use AlertDescription::*;
    match alert {
        CertificateRequired => "it demands a client certificate, and got none that it accepts",
        CertificateExpired => "it says that the client certificate has expired: renew it",
        BadCertificate
        | UnsupportedCertificate
        | CertificateRevoked
        | CertificateUnknown
        | UnknownCA
        | AccessDenied => "it refused the client certificate, or wants one: check which CA it trusts for clients",
        UnrecognisedName => "it has no certificate for this host name: check the URL",
        HandshakeFailure | ProtocolVersion | InsufficientSecurity => NOTHING_IN_COMMON,
        _ => "it ended the TLS connection with an alert: its own log says why",
    }
}

impl Refusal {
    pub fn of_small_key(certificate: &X509Certificate<'_>) -> Option<Self> {
        let Ok(PublicKey::RSA(key)) = certificate.public_key().parsed() else { return None };
        let digits: Vec<u8> = key.modulus.iter().copied().skip_while(|digit| *digit == 0).collect();
        let bits = digits.len() * 8 - digits.first()?.leading_zeros() as usize;
        // Some tools make a "2048-bit" key that is a bit short. It fills as many bytes, and webpki goes by those.
        (digits.len() < 256).then_some(Self::SmallKey(bits))
    }
}

impl From<Refusal> for rustls::Error {
    fn from(refusal: Refusal) -> Self {
        Self::Other(OtherError(Arc::new(refusal)))
    }
}

impl From<&webpki::Error> for Refusal {
    fn from(error: &webpki::Error) -> Self {
        use webpki::Error::*;
        match error {
            UnknownIssuer => Self::Untrusted(String::new()),
            InvalidSignatureForPublicKey => {
                Self::Untrusted(" (but from one with the same name and another key)".to_owned())
            }
            CertExpired { not_after, .. } => Self::Expired(seconds(*not_after)),
            CertNotValidYet { not_before, .. } => Self::Early(seconds(*not_before)),
            InvalidCertValidity => Self::Other("ends before it starts: reissue it"),
            RequiredEkuNotFoundContext(_) | EmptyEkuExtension => WRONG_USE,
            EndEntityUsedAsCa => NOT_A_CA,
            UnsupportedSignatureAlgorithmContext(_) | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => WEAK,
            NameConstraintViolation => Self::Other("has a name that its CA may not certify: use another name or CA"),
            PathLenConstraintViolated | MaximumPathDepthExceeded => {
                Self::Other("has more intermediate CAs above it than are allowed: reissue it from a higher CA")
            }
            UnsupportedCriticalExtension => {
                Self::Other("or a CA above it has an unknown critical extension: reissue it without that")
            }
            UnsupportedCertVersion => Self::Other(
                "or an intermediate CA is X.509 version 1: reissue it with extensions, by `openssl x509 -req -extfile`",
            ),
            CaUsedAsEndEntity => Self::Other("is marked as a CA: reissue it with basicConstraints CA:FALSE"),
            _ => MALFORMED,
        }
    }
}

/// For the libraries that bring a verifier of their own.
impl From<&CertificateError> for Refusal {
    fn from(error: &CertificateError) -> Self {
        use CertificateError::*;
        match error {
            UnknownIssuer => Self::Untrusted(String::new()),
            BadSignature => Self::Other("has a signature that does not verify: check the CA, and the server's key"),
            ExpiredContext { not_after, .. } => Self::Expired(seconds(*not_after)),
            NotValidYetContext { not_before, .. } => Self::Early(seconds(*not_before)),
            NotValidForName | NotValidForNameContext { .. } => {
                Self::Other("does not have this host in its subjectAltName: use one of its names, or reissue it")
            }
            InvalidPurpose | InvalidPurposeContext { .. } => WRONG_USE,
            UnsupportedSignatureAlgorithmContext { .. } | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
                WEAK
            }
            Other(OtherError(cause)) => cause.downcast_ref::<webpki::Error>().map_or(MALFORMED, Self::from),
            _ => MALFORMED,
        }
    }
}

pub fn seconds(time: UnixTime) -> i64 {
    time.as_secs().try_into().unwrap_or(i64::MAX)
}
