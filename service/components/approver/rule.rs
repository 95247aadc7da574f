//! One rule: whom it matches, and the limits that it sets.

use k8s_openapi::api::certificates::v1::CertificateSigningRequestSpec as Spec;
use rcgen::{ExtendedKeyUsagePurpose, KeyUsagePurpose};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::domain::{
    certificates::{names::Names, refusal::Refusal},
    policy::{expression::Expression, names::NEVER},
    targets::glob::Glob,
    time::Span,
};

pub struct Rule {
    pub name: String,
    pub signers: Vec<String>,
    pub when: Expression,
    pub usages: Vec<Usage>,
    pub allow: Vec<Field>,
    pub max_lifetime: Span,
    pub allow_system_names: Vec<Glob>,
    pub allow_token_requesters: bool,
}

/// A key usage, in the words of the CSR API.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum Usage {
    #[serde(rename = "digital signature")]
    DigitalSignature,
    #[serde(rename = "key encipherment")]
    KeyEncipherment,
    #[serde(rename = "key agreement")]
    KeyAgreement,
    #[serde(rename = "server auth")]
    ServerAuth,
    #[serde(rename = "client auth")]
    ClientAuth,
}

/// A kind of name.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Field {
    CommonName,
    Organizations,
    DnsNames,
    IpAddresses,
    Uris,
}

impl Rule {
    pub fn check_requester(&self, spec: &Spec) -> Result<(), Refusal> {
        // Either the extras or the groups show that the requester used a Brevet token. Both are checked, because a
        // proxy that impersonates may pass on one without the other.
        let has_token = spec.extra.iter().flatten().any(|(key, _)| key.starts_with("brevet.dev/"))
            || spec.groups.iter().flatten().any(|group| group.starts_with("brevet:"));
        if has_token && !self.allow_token_requesters { Err(Refusal::TokenRequester) } else { Ok(()) }
    }

    pub fn lifetime(&self, spec: &Spec) -> Result<Span, Refusal> {
        // A request without a lifetime would get the signer's maximum, which for Kubernetes is a year.
        let seconds = spec.expiration_seconds.filter(|seconds| *seconds > 0).ok_or(Refusal::NoLifetime)?;
        let (asked, most) = (Span::from_secs(seconds.unsigned_abs().into()), self.max_lifetime);
        if asked > most { Err(Refusal::TooLong { asked, most }) } else { Ok(asked) }
    }

    pub fn usages(&self, spec: &Spec) -> Result<Vec<Usage>, Refusal> {
        let listed = |word: &String| match word.as_str() {
            "cert sign" | "crl sign" => Err(Refusal::CaRequest),
            _ => serde_json::from_value(word.as_str().into())
                .ok()
                .filter(|usage| self.usages.contains(usage))
                .ok_or_else(|| Refusal::Usage(word.clone())),
        };
        let usages = spec.usages.iter().flatten().map(listed).collect::<Result<Vec<Usage>, _>>()?;
        if usages.iter().any(|usage| usage.purpose().is_some()) { Ok(usages) } else { Err(Refusal::NoPurpose) }
    }

    pub fn check_names(&self, names: &Names) -> Result<(), Refusal> {
        if *names == Names::default() {
            return Err(Refusal::NoNames);
        }
        let present = [
            (Field::CommonName, !names.common_name.is_empty()),
            (Field::Organizations, !names.organizations.is_empty()),
            (Field::DnsNames, !names.dns_names.is_empty()),
            (Field::IpAddresses, !names.ip_addresses.is_empty()),
            (Field::Uris, !names.uris.is_empty()),
        ];
        if let Some((field, _)) = present.iter().find(|(field, is_there)| *is_there && !self.allow.contains(field)) {
            return Err(Refusal::Field(field.word()));
        }
        names.subject().try_for_each(|(_, name)| {
            // RoleBindings trust the `brevet:` groups to come from a token.
            if NEVER.contains(&name) || name.starts_with("brevet:") {
                Err(Refusal::ForbiddenName(name.to_owned()))
            } else if name.starts_with("system:") && !self.allow_system_names.iter().any(|glob| glob.matches(name)) {
                Err(Refusal::SystemName(name.to_owned()))
            } else {
                Ok(())
            }
        })
    }
}

impl Usage {
    pub fn key_usage(self) -> Option<KeyUsagePurpose> {
        match self {
            Self::DigitalSignature => Some(KeyUsagePurpose::DigitalSignature),
            Self::KeyEncipherment => Some(KeyUsagePurpose::KeyEncipherment),
            Self::KeyAgreement => Some(KeyUsagePurpose::KeyAgreement),
            Self::ServerAuth | Self::ClientAuth => None,
        }
    }

    pub fn purpose(self) -> Option<ExtendedKeyUsagePurpose> {
        match self {
            Self::ServerAuth => Some(ExtendedKeyUsagePurpose::ServerAuth),
            Self::ClientAuth => Some(ExtendedKeyUsagePurpose::ClientAuth),
            Self::DigitalSignature | Self::KeyEncipherment | Self::KeyAgreement => None,
        }
    }
}

impl Field {
    pub fn word(self) -> &'static str {
        match self {
            Self::CommonName => "commonName",
            Self::Organizations => "organizations",
            Self::DnsNames => "dnsNames",
            Self::IpAddresses => "ipAddresses",
            Self::Uris => "uris",
        }
    }
}
