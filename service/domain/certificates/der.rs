//! Just enough DER to read a request strictly, and to write the names that `rcgen` cannot.

use anyhow::{Context, Result};
use rcgen::{KeyPair, PublicKeyData, SignatureAlgorithm, SigningKey};
use x509_parser::asn1_rs::{Any, FromDer};

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const BIT_STRING: u8 = 0x03;
pub const OCTET_STRING: u8 = 0x04;
pub const OID: u8 = 0x06;
pub const UTF8_STRING: u8 = 0x0c;
pub const PRINTABLE_STRING: u8 = 0x13;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;

/// An identifier byte, and the content.
pub type Element<'a> = (u8, &'a [u8]);

/// The elements that fill `bytes` exactly, each in its one DER form.
pub fn elements(mut bytes: &[u8]) -> Option<Vec<Element<'_>>> {
    let mut found = Vec::new();
    while let Some(&tag) = bytes.first() {
        let (rest, any) = Any::from_der(bytes).ok()?;
        if bytes.len() - rest.len() != header(tag, any.data.len()).len() + any.data.len() {
            return None;
        }
        found.push((tag, any.data));
        bytes = rest;
    }
    Some(found)
}

/// The elements inside `bytes`, which must be one sequence and nothing more.
pub fn sequence(bytes: &[u8]) -> Option<Vec<Element<'_>>> {
    match elements(bytes)?[..] {
        [(SEQUENCE, content)] => elements(content),
        _ => None,
    }
}

pub fn encode(tag: u8, content: &[u8]) -> Vec<u8> {
    [&header(tag, content.len()), content].concat()
}

/// Stands in for a key while `rcgen` lays out a request or a certificate that [`sign`] then completes.
pub struct Draft<'a>(pub &'a KeyPair);

/// Signs a draft, after replacing the fields at these positions.
///
/// `rcgen` keeps one value for each kind of attribute in a name. That would drop all but one of a user's groups, and
/// misspell an issuer such as `DC=example, DC=com`, so names are put in here.
pub fn sign(draft: &[u8], replacements: &[(usize, &[u8])], key: &KeyPair) -> Result<Vec<u8>> {
    let layout = || match sequence(draft)?[..] {
        [(SEQUENCE, body), (SEQUENCE, algorithm), (BIT_STRING, _)] => {
            let mut fields: Vec<_> = elements(body)?.into_iter().map(|(tag, content)| encode(tag, content)).collect();
            for (position, field) in replacements {
                *fields.get_mut(*position)? = field.to_vec();
            }
            Some((encode(SEQUENCE, &fields.concat()), encode(SEQUENCE, algorithm)))
        }
        _ => None,
    };
    let (body, algorithm) = layout().context("the draft is not laid out as X.509 has it")?;
    let signature = encode(BIT_STRING, &[&[0][..], &key.sign(&body)?].concat());
    Ok(encode(SEQUENCE, &[body, algorithm, signature].concat()))
}

pub fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&pem::Pem::new(label, der), pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

impl PublicKeyData for Draft<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0.der_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.0.algorithm()
    }
}

impl SigningKey for Draft<'_> {
    fn sign(&self, _: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(Vec::new())
    }
}

fn header(tag: u8, length: usize) -> Vec<u8> {
    let digits: Vec<u8> = length.to_be_bytes().into_iter().skip_while(|digit| *digit == 0).collect();
    match u8::try_from(length) {
        Ok(short @ ..0x80) => vec![tag, short],
        _ => [&[tag, 0x80 | digits.len() as u8][..], &digits].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_reads_back_at_every_length_boundary() {
        for length in [0, 1, 127, 128, 255, 256, 65_535, 65_536] {
            let content = vec![7; length];
            assert_eq!(elements(&encode(OCTET_STRING, &content)), Some(vec![(OCTET_STRING, &content[..])]));
        }
    }

    #[test]
    fn other_encodings_and_left_over_bytes_are_refused() {
        for bytes in [&b"\x04\x81\x01a"[..], b"\x30\x80\x00\x00", b"\x04\x01ab", b"\x04\x02a", b"\x1f\x04\x01a"] {
            assert_eq!(elements(bytes), None, "{bytes:x?}");
        }
    }
}
