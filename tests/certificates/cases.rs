//! Requests that the default rule must refuse, and unusual ones that it must permit.

use base64::prelude::*;
use brevet::domain::certificates::der::{self, Draft, OCTET_STRING, OID, SEQUENCE, SET, UTF8_STRING, encode};
use rcgen::{CertificateParams, KeyPair};
use serde_json::{Value, json};

use super::cluster::OWN;

const CN: u8 = 3;
const O: u8 = 10;
const OU: u8 = 11;
const KEY_USAGE: u8 = 15;
const ALTERNATIVE_NAMES: u8 = 17;
const BASIC_CONSTRAINTS: u8 = 19;
const NAME_CONSTRAINTS: u8 = 30;

/// A name, a spec, and the reason for its refusal.
pub type Case = (&'static str, Value, &'static str);

pub fn good() -> Value {
    subject(&[&[text(CN, "app")]])
}

/// Bad requests that an apiserver accepts, so that the approver has to refuse them.
pub fn refused() -> Vec<Case> {
    let named = |kind, name| subject(&[&[text(kind, name)]]);
    let extended = |kind, value: &[u8]| attributes(&[extensions(&[&[extension(kind, value)]])]);
    let alternative = |tag, name: &[u8]| extended(ALTERNATIVE_NAMES, &encode(SEQUENCE, &encode(tag, name)));
    let (harmless, hidden) =
        (extension(BASIC_CONSTRAINTS, b"\x30\0"), extension(ALTERNATIVE_NAMES, b"\x30\x03\x82\x01a"));
    let masters_in_utf16: Vec<u8> = "system:masters".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let (harmless, hidden) = ([harmless], [hidden]);
    let two_lists = [extensions(&[&harmless]), extensions(&[&hidden])];
    vec![
        ("no-lifetime", with("expirationSeconds", Value::Null), "Lifetime"),
        ("too-long", with("expirationSeconds", json!(3601)), "Lifetime"),
        ("unlisted-usage", with("usages", json!(["client auth", "key encipherment"])), "Usage"),
        ("any-usage", with("usages", json!(["client auth", "any"])), "Usage"),
        ("no-purpose", with("usages", json!(["digital signature"])), "Usage"),
        ("cert-sign-usage", with("usages", json!(["client auth", "cert sign"])), "CARequest"),
        ("ca-flag", extended(BASIC_CONSTRAINTS, b"\x30\x03\x01\x01\xff"), "CARequest"),
        ("ca-key-usage", extended(KEY_USAGE, b"\x03\x02\x02\x04"), "CARequest"),
        ("rsa-1024", from_pem(include_str!("requests/rsa-1024.csr")), "WeakKey"),
        ("rsa-2047", from_pem(include_str!("requests/rsa-2047.csr")), "WeakKey"),
        ("rsa-exponent-3", from_pem(include_str!("requests/rsa-exponent-3.csr")), "WeakKey"),
        ("rsa-sha1", from_pem(include_str!("requests/rsa-sha1.csr")), "WeakKey"),
        ("p224", from_pem(include_str!("requests/p224.csr")), "WeakKey"),
        ("no-names", subject(&[]), "NoNames"),
        ("unlisted-field", alternative(0x86, b"spiffe://example.org/app"), "NameField"),
        ("masters", named(O, "system:masters"), "ForbiddenName"),
        ("masters-second", subject(&[&[text(O, "a"), text(O, "system:masters")]]), "ForbiddenName"),
        ("rbac-generator", named(CN, "system:karmada:agent:rbac-generator"), "ForbiddenName"),
        ("brevet-group", named(O, "brevet:namespace:team-a"), "ForbiddenName"),
        ("system-user", named(CN, "system:kube-scheduler"), "SystemName"),
        ("system-group", named(O, "system:nodes"), "SystemName"),
        ("masters-padded", named(O, " system:masters"), "Unsupported"),
        ("masters-bmp", subject(&[&[attribute(O, 0x1e, &masters_in_utf16)]]), "Unsupported"),
        ("control-character", named(CN, "app\nadmin"), "Unsupported"),
        ("two-common-names", subject(&[&[text(CN, "app")], &[text(CN, "admin")]]), "Unsupported"),
        ("multi-valued", subject(&[&[text(CN, "app"), text(O, "team")]]), "Unsupported"),
        ("other-attribute", subject(&[&[text(CN, "app")], &[text(OU, "team")]]), "Unsupported"),
        ("email", alternative(0x81, b"admin@example.org"), "Unsupported"),
        ("other-name", alternative(0x88, b"\x2a\x03"), "Unsupported"),
        ("upper-case", alternative(0x82, b"Kubernetes.Default"), "Unsupported"),
        ("mapped-address", alternative(0x87, b"\0\0\0\0\0\0\0\0\0\0\xff\xff\x0a\0\0\x01"), "Unsupported"),
        ("other-extension", extended(NAME_CONSTRAINTS, b"\x30\0"), "Unsupported"),
        ("two-extension-requests", attributes(&two_lists), "Unsupported"),
        ("two-extension-lists", attributes(&[extensions(&[&harmless, &hidden])]), "Unsupported"),
    ]
}

/// Requests that Go's parser reads and ours does not, so that no rule is evaluated.
pub fn unreadable() -> Vec<Case> {
    vec![("two-blocks", from_pem(&include_str!("requests/p384.csr").repeat(2)), "Malformed")]
}

/// Bad requests that an apiserver refuses by itself.
pub fn unfileable() -> Vec<Case> {
    let mut forged = request(&[&[text(CN, "app")]], &[]);
    *forged.last_mut().unwrap() ^= 1;
    let names = extension(ALTERNATIVE_NAMES, b"\x30\x03\x82\x01a");
    vec![
        ("bad-signature", from_der(&forged), "BadSignature"),
        ("not-pem", from_pem("hello"), "Malformed"),
        ("not-der", from_der(b"hello"), "Malformed"),
        ("trailing-bytes", from_der(&[request(&[&[text(CN, "app")]], &[]), vec![5, 0]].concat()), "Malformed"),
        ("huge", from_pem(&format!("{}{}", include_str!("requests/p384.csr"), "\n".repeat(70_000))), "Malformed"),
        ("repeated-extension", attributes(&[extensions(&[&[names.clone(), names]])]), "Unsupported"),
        ("negative-lifetime", with("expirationSeconds", json!(-600)), "Lifetime"),
    ]
}

pub fn permitted() -> Vec<(&'static str, Value)> {
    vec![
        ("rsa-2048", from_pem(include_str!("requests/rsa-2048.csr"))),
        ("p384", from_pem(include_str!("requests/p384.csr"))),
        ("ed25519", from_pem(include_str!("requests/ed25519.csr"))),
        ("groups-as-go-writes-them", subject(&[&[text(O, "a"), text(O, "b")], &[attribute(CN, 0x13, b"app")]])),
        ("longest-lifetime", with("expirationSeconds", json!(3600))),
    ]
}

/// A good request whose own extension asks for code signing, which its spec does not.
pub fn with_extended_key_usage() -> Value {
    attributes(&[extensions(&[&[extension(37, b"\x30\x0a\x06\x08\x2b\x06\x01\x05\x05\x07\x03\x03")]])])
}

pub fn named(kind: &str, name: &str) -> Value {
    subject(&[&[text(if kind == "CN" { CN } else { O }, name)]])
}

pub fn with(field: &str, value: Value) -> Value {
    let mut spec = good();
    spec[field] = value;
    spec
}

fn subject(parts: &[&[Vec<u8>]]) -> Value {
    from_der(&request(parts, &[]))
}

fn attributes(attributes: &[Vec<u8>]) -> Value {
    from_der(&request(&[&[text(CN, "app")]], attributes))
}

fn request(subject: &[&[Vec<u8>]], attributes: &[Vec<u8>]) -> Vec<u8> {
    let key = KeyPair::generate().unwrap();
    let draft = CertificateParams::default().serialize_request(&Draft(&key)).unwrap();
    let subject: Vec<u8> = subject.iter().flat_map(|part| encode(SET, &part.concat())).collect();
    der::sign(draft.der(), &[(1, &encode(SEQUENCE, &subject)), (3, &encode(0xa0, &attributes.concat()))], &key).unwrap()
}

fn from_der(request: &[u8]) -> Value {
    from_pem(&der::to_pem("CERTIFICATE REQUEST", request))
}

fn from_pem(pem: &str) -> Value {
    let usages = ["digital signature", "client auth"];
    json!({"signerName": OWN, "request": BASE64_STANDARD.encode(pem), "usages": usages, "expirationSeconds": 600})
}

fn text(kind: u8, name: &str) -> Vec<u8> {
    attribute(kind, UTF8_STRING, name.as_bytes())
}

fn attribute(kind: u8, tag: u8, value: &[u8]) -> Vec<u8> {
    encode(SEQUENCE, &[encode(OID, &[0x55, 4, kind]), encode(tag, value)].concat())
}

fn extension(kind: u8, value: &[u8]) -> Vec<u8> {
    encode(SEQUENCE, &[encode(OID, &[0x55, 29, kind]), encode(OCTET_STRING, value)].concat())
}

/// An extension request with these lists as its values.
fn extensions(lists: &[&[Vec<u8>]]) -> Vec<u8> {
    let values: Vec<u8> = lists.iter().flat_map(|list| encode(SEQUENCE, &list.concat())).collect();
    encode(SEQUENCE, &[encode(OID, b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x0e"), encode(SET, &values)].concat())
}
