//! The names that a certificate vouches for.

use std::net::IpAddr;

use anyhow::Result;
use rcgen::{CertificateParams, DistinguishedName, SanType};
use serde::Serialize;
use url::Url;

use super::der::{self, OID, SEQUENCE, SET, UTF8_STRING};
use crate::domain::text::{is_unprintable, quoted};

/// 2.5.4.3
pub const COMMON_NAME: &[u8] = &[0x55, 4, 3];
/// 2.5.4.10
pub const ORGANIZATION: &[u8] = &[0x55, 4, 10];

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Names {
    /// Empty for none.
    pub common_name: String,
    pub organizations: Vec<String>,
    pub dns_names: Vec<String>,
    pub ip_addresses: Vec<IpAddr>,
    pub uris: Vec<String>,
}

impl Names {
    /// Refuses a name that is not in its canonical form. Rules compare text exactly, but a verifier may fold case or
    /// trim spaces, and so read a different name from the one that the rule approved.
    pub fn check(&self) -> Result<(), String> {
        let refuse = |kind: &str, name: &str, fix: &str| Err(format!("the {kind} {} {fix}", quoted(name)));
        if let Some((_, name)) = self.subject().find(|(_, name)| !is_plain(name)) {
            return refuse("name", name, "must be printable, not empty, and without a space at either end");
        }
        if let Some(name) = self.dns_names.iter().find(|name| !is_host_name(name)) {
            return refuse(
                "DNS name",
                name,
                "must be a host name in lower case, with no final dot; it may start with *.",
            );
        }
        if let Some(address) = self.ip_addresses.iter().find(|address| address.to_canonical() != **address) {
            return refuse("IP address", &address.to_string(), "must be written as IPv4");
        }
        match self.uris.iter().find(|uri| !is_normal_uri(uri)) {
            Some(uri) => refuse("URI", uri, "must be absolute and in normal form, with no user, escape or fragment"),
            None => Ok(()),
        }
    }

    /// The groups and then the user, as Kubernetes reads them, each with its attribute's OID.
    pub fn subject(&self) -> impl Iterator<Item = (&'static [u8], &str)> {
        let user = (!self.common_name.is_empty()).then_some((COMMON_NAME, self.common_name.as_str()));
        self.organizations.iter().map(|name| (ORGANIZATION, name.as_str())).chain(user)
    }

    pub fn subject_der(&self) -> Vec<u8> {
        let parts = self.subject().flat_map(|(oid, name)| {
            let attribute = [der::encode(OID, oid), der::encode(UTF8_STRING, name.as_bytes())].concat();
            der::encode(SET, &der::encode(SEQUENCE, &attribute))
        });
        der::encode(SEQUENCE, &parts.collect::<Vec<_>>())
    }

    /// The parameters of a [`der::Draft`]: the alternative names, and a placeholder that [`Self::subject_der`]
    /// replaces.
    pub fn params(&self) -> Result<CertificateParams> {
        let mut params = CertificateParams::default();
        if self.subject().next().is_none() {
            // This also marks the alternative names critical, as RFC 5280 demands where there is no subject.
            params.distinguished_name = DistinguishedName::new();
        }
        for name in &self.dns_names {
            params.subject_alt_names.push(SanType::DnsName(name.as_str().try_into()?));
        }
        params.subject_alt_names.extend(self.ip_addresses.iter().copied().map(SanType::IpAddress));
        for uri in &self.uris {
            params.subject_alt_names.push(SanType::URI(uri.as_str().try_into()?));
        }
        Ok(params)
    }
}

/// An apiserver passes names to aggregated APIs in headers, which lose their outer spaces.
fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.trim() == name && !name.contains(is_unprintable)
}

fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len()) && label.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
    };
    let host = name.strip_prefix("*.").unwrap_or(name);
    name.len() <= 253 && host.split('.').all(is_label) && name.parse::<IpAddr>().is_err()
}

/// Kubernetes' signer parses a URI and prints it again, so a URI is accepted only if no parser would rewrite it.
fn is_normal_uri(uri: &str) -> bool {
    let has_safe_characters = uri.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._~:/?=&+,;@".contains(&c));
    has_safe_characters
        && Url::parse(uri).is_ok_and(|url| {
            let is_same = url.as_str() == uri || url.as_str().strip_suffix('/') == Some(uri);
            let is_lower_case = !url.authority().contains(|c: char| c.is_ascii_uppercase());
            is_same && is_lower_case && !url.authority().contains('@')
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_name_has_one_spelling() {
        for name in ["localhost", "etcd-0.etcd.db.svc", "*.etcd.db.svc", "_grpc.example.com"] {
            assert!(is_host_name(name), "{name}");
        }
        for name in ["", "*", "Etcd.db", "etcd.db.", "a..b", "a.*.b", "e*.db", "evil.com\0.db", "a b", "10.0.0.1"] {
            assert!(!is_host_name(name), "{name}");
        }
    }

    #[test]
    fn a_uri_has_one_spelling() {
        for uri in ["spiffe://example.org/ns/db/sa/etcd", "https://example.org", "urn:uuid:1"] {
            assert!(is_normal_uri(uri), "{uri}");
        }
        for uri in [
            "/relative",
            "spiffe://example.org/ns/db/../admin",
            "spiffe://example.org/ns/%61dmin",
            "spiffe://example.org@evil.org/a",
            "spiffe://Example.org/a",
            "SPIFFE://example.org/a",
            "spiffe://example.org/a#b",
        ] {
            assert!(!is_normal_uri(uri), "{uri}");
        }
    }
}
