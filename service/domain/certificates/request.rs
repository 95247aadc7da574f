//! Reading a PKCS #10 request.
//!
//! Kubernetes' signers read the same bytes with Go's parser, and copy the subject and the names that they find. So
//! every byte is accounted for here, and whatever two parsers could read in two ways is a flaw.

use std::net::IpAddr;

use base64::prelude::*;
use x509_parser::{
    asn1_rs::{FromDer, Oid},
    certification_request::X509CertificationRequest,
};

use super::{key, refusal::Refusal};
use crate::domain::certificates::{
    der::{self, BIT_STRING, BOOLEAN, Element, INTEGER, OCTET_STRING, OID, SEQUENCE, SET},
    names::{COMMON_NAME, Names, ORGANIZATION},
};

const LARGEST: usize = 64 << 10;
const NOT_DER: Refusal = Refusal::Malformed("it is not a PKCS #10 request in DER");

const ATTRIBUTES: u8 = 0xa0;
const DNS_NAME: u8 = 0x82;
const URI: u8 = 0x86;
const IP_ADDRESS: u8 = 0x87;

/// 1.2.840.113549.1.9.14
const EXTENSION_REQUEST: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 14];
const KEY_IDENTIFIER: &[u8] = &[0x55, 29, 14];
const KEY_USAGE: &[u8] = &[0x55, 29, 15];
const ALTERNATIVE_NAMES: &[u8] = &[0x55, 29, 17];
const BASIC_CONSTRAINTS: &[u8] = &[0x55, 29, 19];
const EXTENDED_KEY_USAGE: &[u8] = &[0x55, 29, 37];
/// keyCertSign and cRLSign, in the first byte of a key usage.
const CA_USAGES: u8 = 0b0000_0110;

#[derive(Debug, Default)]
pub struct Request {
    pub names: Names,
    /// The SubjectPublicKeyInfo, in DER.
    pub public_key: Vec<u8>,
    /// A fault in the request that no rule can permit. The names are still read, because the rules need them to tell
    /// whether this approver should deny the request or leave it to another.
    pub flaw: Option<Refusal>,
}

impl Request {
    pub fn parse(pem: &[u8]) -> Result<Self, Refusal> {
        if pem.len() > LARGEST {
            return Err(Refusal::Malformed("it is over 64 KiB"));
        }
        let bytes = only_block(pem).ok_or(Refusal::Malformed("it must be one PEM block, a CERTIFICATE REQUEST"))?;
        let mut request = Self::default();
        request.read(&bytes).ok_or(NOT_DER)?;
        if let Err(why) = request.names.check() {
            request.unsupported(why);
        }
        let (_, parsed) =
            X509CertificationRequest::from_der(&bytes).map_err(|_| request.flaw.clone().unwrap_or(NOT_DER))?;
        request.flaw = request.flaw.or_else(|| key::check(&parsed).err());
        Ok(request)
    }

    fn read(&mut self, bytes: &[u8]) -> Option<()> {
        let [(SEQUENCE, info), (SEQUENCE, signed_with), (BIT_STRING, _)] = der::sequence(bytes)?[..] else {
            return None;
        };
        let [(INTEGER, [0]), (SEQUENCE, subject), (SEQUENCE, key), (ATTRIBUTES, attributes)] = der::elements(info)?[..]
        else {
            return None;
        };
        // x509-parser reads these three later, and would pass over stray bytes at the end of each.
        let [(SEQUENCE, key_kind), (BIT_STRING, _)] = der::elements(key)?[..] else { return None };
        for algorithm in [key_kind, signed_with] {
            let ([(OID, _)] | [(OID, _), _]) = der::elements(algorithm)?[..] else { return None };
        }
        self.public_key = der::encode(SEQUENCE, key);
        for part in der::elements(subject)? {
            self.read_subject_part(part)?;
        }
        for (index, attribute) in der::elements(attributes)?.into_iter().enumerate() {
            let [(OID, kind), (SET, values)] = inside(SEQUENCE, attribute)?[..] else { return None };
            match (kind, &der::elements(values)?[..]) {
                (EXTENSION_REQUEST, &[extensions]) if index == 0 => self.read_extensions(extensions)?,
                (EXTENSION_REQUEST, _) => self.unsupported("the request must hold one list of extensions at most"),
                _ => self.unsupported(format!("the attribute {} is not supported", dotted(kind))),
            }
        }
        Some(())
    }

    fn read_subject_part(&mut self, part: Element<'_>) -> Option<()> {
        let attributes = inside(SET, part).filter(|attributes| !attributes.is_empty())?;
        for attribute in &attributes {
            let [(OID, kind), (tag, value)] = inside(SEQUENCE, *attribute)?[..] else { return None };
            // Go writes several organizations as one multi-valued part, so that form has to pass.
            if attributes.len() > 1 && kind != ORGANIZATION {
                self.unsupported("only organizations may share a multi-valued part of the subject");
            }
            let is_text = tag == der::UTF8_STRING || (tag == der::PRINTABLE_STRING && value.is_ascii());
            match (kind, str::from_utf8(value).ok().filter(|text| is_text && !text.is_empty())) {
                (COMMON_NAME | ORGANIZATION, None) => {
                    self.unsupported("a name in the subject must be a UTF8String or a PrintableString, and not empty");
                }
                (COMMON_NAME, Some(_)) if !self.names.common_name.is_empty() => {
                    self.unsupported("the subject has several common names");
                }
                (COMMON_NAME, Some(name)) => self.names.common_name = name.to_owned(),
                (ORGANIZATION, Some(name)) => self.names.organizations.push(name.to_owned()),
                _ => self.unsupported(format!("the subject may hold only CN and O, and it holds {}", dotted(kind))),
            }
        }
        Some(())
    }

    fn read_extensions(&mut self, extensions: Element<'_>) -> Option<()> {
        let mut seen = Vec::new();
        for extension in inside(SEQUENCE, extensions)? {
            let ([(OID, kind), (OCTET_STRING, value)] | [(OID, kind), (BOOLEAN, _), (OCTET_STRING, value)]) =
                inside(SEQUENCE, extension)?[..]
            else {
                return None;
            };
            match kind {
                _ if seen.contains(&kind) => self.unsupported(format!("the extension {} stands twice", dotted(kind))),
                ALTERNATIVE_NAMES => self.read_alternative_names(value)?,
                BASIC_CONSTRAINTS | KEY_USAGE if asks_for_a_ca(value)? => self.flaw = Some(Refusal::CaRequest),
                // No signer copies these: the usages come from spec.usages.
                BASIC_CONSTRAINTS | KEY_USAGE | EXTENDED_KEY_USAGE | KEY_IDENTIFIER => {}
                _ => self.unsupported(format!("the extension {} is not supported", dotted(kind))),
            }
            seen.push(kind);
        }
        Some(())
    }

    fn read_alternative_names(&mut self, value: &[u8]) -> Option<()> {
        for (kind, name) in der::sequence(value)? {
            match kind {
                DNS_NAME => self.names.dns_names.push(str::from_utf8(name).ok()?.to_owned()),
                URI => self.names.uris.push(str::from_utf8(name).ok()?.to_owned()),
                IP_ADDRESS => {
                    let v4 = <[u8; 4]>::try_from(name).map(IpAddr::from);
                    self.names.ip_addresses.push(v4.or(<[u8; 16]>::try_from(name).map(IpAddr::from)).ok()?);
                }
                _ => self.unsupported("alternative names may be only DNS names, IP addresses and URIs"),
            }
        }
        Some(())
    }

    fn unsupported(&mut self, why: impl Into<String>) {
        self.flaw.get_or_insert_with(|| Refusal::Unsupported(why.into()));
    }
}

/// Go skips a PEM block that it cannot decode and takes the next. With two blocks it could read another request than
/// the one checked here, so only one is allowed.
fn only_block(pem: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(pem).ok().filter(|text| text.matches("-----BEGIN").count() == 1)?;
    let (_, rest) = text.split_once("-----BEGIN CERTIFICATE REQUEST-----")?;
    let (body, _) = rest.split_once("-----END CERTIFICATE REQUEST-----")?;
    BASE64_STANDARD.decode(body.split_ascii_whitespace().collect::<String>()).ok()
}

/// Whether the value of a basicConstraints or keyUsage extension asks for a CA's powers.
fn asks_for_a_ca(value: &[u8]) -> Option<bool> {
    match der::elements(value)?[..] {
        [(SEQUENCE, constraints)] => Some(!matches!(der::elements(constraints)?[..], [] | [(BOOLEAN, [0])])),
        [(BIT_STRING, bits)] => Some(bits.get(1).is_some_and(|first| first & CA_USAGES != 0)),
        _ => None,
    }
}

fn inside(wanted: u8, (tag, content): Element<'_>) -> Option<Vec<Element<'_>>> {
    der::elements(content).filter(|_| tag == wanted)
}

fn dotted(oid: &[u8]) -> String {
    Oid::new(oid[..oid.len().min(32)].into()).to_id_string()
}

#[cfg(test)]
mod tests {
    use rcgen::KeyPair;

    use super::*;
    use crate::domain::certificates::order::Order;

    fn sample() -> (Names, Vec<u8>) {
        let names = Names {
            common_name: "José".to_owned(),
            organizations: ["a", "b", "c"].map(String::from).into(),
            dns_names: vec!["a.example".to_owned()],
            ip_addresses: vec!["10.0.0.1".parse().unwrap(), "::1".parse().unwrap()],
            uris: vec!["spiffe://example.org/a".to_owned()],
        };
        let order = Order { signer: String::new(), names, usages: Vec::new(), expiration_seconds: 600 };
        let pem = order.spec(&KeyPair::generate().unwrap()).unwrap().request.0;
        (order.names, pem)
    }

    #[test]
    fn every_name_is_read_back_with_either_line_ending() {
        let (names, pem) = sample();
        for pem in [pem.clone(), String::from_utf8(pem).unwrap().replace('\n', "\r\n").into_bytes()] {
            let request = Request::parse(&pem).unwrap();
            assert_eq!((&request.names, request.flaw), (&names, None));
        }
    }

    #[test]
    fn no_damaged_request_passes_for_another() {
        let (names, pem) = sample();
        let (bytes, mut random) = (only_block(&pem).unwrap(), fastrand::Rng::with_seed(9));
        let key = Request::parse(&pem).unwrap().public_key;
        for position in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[position] ^= random.u8(1..);
            let parse = |bytes: &[u8]| Request::parse(der::to_pem("CERTIFICATE REQUEST", bytes).as_bytes());
            if let Ok(request @ Request { flaw: None, .. }) = parse(&changed) {
                assert_eq!((&request.names, &request.public_key), (&names, &key), "byte {position}");
            }
            assert!(parse(&bytes[..position]).is_err());
        }
    }
}
