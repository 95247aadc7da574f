//! The one reader of PEM files. It forgives what editors and shells do to them, and names what was given by mistake.
//!
//! Each error continues a sentence that starts with the file's name, and none quotes the file.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use zeroize::Zeroizing;

use super::der::{self, BIT_STRING, INTEGER, OCTET_STRING, OID, SEQUENCE};
use crate::domain::text;

/// What a certificate is trusted for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Server,
    Client,
}

/// What a CA file holds.
pub struct CaFile {
    pub certificates: Vec<CertificateDer<'static>>,
    /// How many certificates could not be read.
    pub damaged: usize,
}

struct Block {
    label: String,
    /// `None` if the block is cut short or is not base64.
    content: Option<Zeroizing<Vec<u8>>>,
    is_encrypted: bool,
}

const DAMAGED: &str = "holds a certificate that is damaged or cut short: copy it again";
const TRUSTED: &str = "TRUSTED CERTIFICATE";

/// At least one certificate. As in Go, one that is damaged does not cost the others.
pub fn authorities(file: &[u8], purpose: Purpose) -> Result<CaFile, String> {
    let (blocks, mut found) = (blocks(file), CaFile { certificates: Vec::new(), damaged: 0 });
    for block in blocks.iter().filter(|block| block.is_certificate()) {
        match block.certificate() {
            Some((certificate, settings)) if allows(settings, purpose) => found.certificates.push(certificate),
            Some(_) => {}
            None => found.damaged += 1,
        }
    }
    if !found.certificates.is_empty() {
        Ok(found)
    } else if found.damaged > 0 {
        Err(DAMAGED.to_owned())
    } else if blocks.iter().any(|block| block.label == TRUSTED) {
        Err("holds only certificates whose trust settings forbid this use: `openssl x509 -in FILE` drops them".into())
    } else {
        Err(no_certificate(file, &blocks))
    }
}

/// Every certificate, and at least one. None may be damaged, so that a half-written chain never replaces a whole one.
pub fn chain(file: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let blocks = blocks(file);
    let found = blocks.iter().filter(|block| block.is_certificate()).map(|block| Some(block.certificate()?.0));
    let found: Vec<_> = found.collect::<Option<_>>().ok_or(DAMAGED)?;
    if found.is_empty() { Err(no_certificate(file, &blocks)) } else { Ok(found) }
}

/// The first private key. As in Go, its content says whether it is PKCS#1, SEC1 or PKCS#8, whatever its label says.
pub fn private_key(file: &[u8]) -> Result<PrivateKeyDer<'static>, String> {
    let blocks = blocks(file);
    let Some(block) = blocks.iter().find(|block| block.label.ends_with("PRIVATE KEY")) else {
        return Err(format!("holds no PEM private key{}", mistake(file, &blocks)));
    };
    if block.is_encrypted || block.label.starts_with("ENCRYPTED") {
        return Err("holds an encrypted key: write it with no passphrase, by `openssl pkey -in FILE -out NEW`".into());
    }
    if block.label.starts_with("OPENSSH") {
        return Err("holds a key in OpenSSH's format: convert a copy with `ssh-keygen -p -m pkcs8 -f COPY`".into());
    }
    let key = block.content.as_ref().and_then(|content| PrivateKeyDer::try_from(content.as_slice()).ok());
    key.map(|key| key.clone_key()).ok_or_else(|| "holds a key that is damaged or cut short: copy it again".to_owned())
}

impl Block {
    fn is_certificate(&self) -> bool {
        matches!(self.label.as_str(), "CERTIFICATE" | "X509 CERTIFICATE" | TRUSTED)
    }

    /// The certificate, and the trust settings that OpenSSL may have put after it.
    fn certificate(&self) -> Option<(CertificateDer<'static>, &[u8])> {
        let (body, settings) = match der::elements(self.content.as_ref()?)?[..] {
            [(SEQUENCE, body)] => (body, &[][..]),
            [(SEQUENCE, body), (SEQUENCE, settings)] if self.label == TRUSTED => (body, settings),
            _ => return None,
        };
        let certificate = CertificateDer::from(der::encode(SEQUENCE, body));
        // The first is much the quicker, and the second reads more.
        let is_whole = webpki::anchor_from_trusted_cert(&certificate).is_ok()
            || x509_parser::parse_x509_certificate(&certificate).is_ok();
        is_whole.then_some((certificate, settings))
    }
}

/// OpenSSL's trust settings list the uses that are allowed and those that are rejected. Red Hat's bundle keeps its
/// distrusted CAs in this way.
fn allows(settings: &[u8], purpose: Purpose) -> bool {
    const ANY_USE: &[u8] = b"\x55\x1d\x25\x00";
    const REJECTED: u8 = 0xa0;
    let wanted: &[u8] = match purpose {
        Purpose::Server => b"\x2b\x06\x01\x05\x05\x07\x03\x01",
        Purpose::Client => b"\x2b\x06\x01\x05\x05\x07\x03\x02",
    };
    let lists = |uses: &[u8]| der::elements(uses).map(|uses| uses.iter().any(|(_, id)| [wanted, ANY_USE].contains(id)));
    der::elements(settings).is_some_and(|fields| {
        fields.iter().all(|(tag, uses)| match *tag {
            SEQUENCE => lists(uses) == Some(true),
            REJECTED => lists(uses) == Some(false),
            _ => true,
        })
    })
}

/// A marker must have its line to itself, so a block that is commented out stays out.
fn blocks(file: &[u8]) -> Vec<Block> {
    // Text between the blocks may be in any encoding.
    let text = text::decode(file).unwrap_or_else(|_| String::from_utf8_lossy(file));
    // `cat` joins two markers if the first file has no final newline, and leaves the second file's BOM between them.
    let text = Zeroizing::new(text.replace('\u{feff}', "\n"));
    let text = Zeroizing::new(text.replace("----------BEGIN ", "-----\n-----BEGIN "));
    let (mut blocks, mut body) = (Vec::<Block>::new(), None::<Zeroizing<String>>);
    for line in text.split(['\n', '\r']).map(str::trim) {
        let marker = |word: &str| line.strip_prefix(word)?.strip_suffix("-----").filter(|label| !label.contains('-'));
        if let Some(label) = marker("-----BEGIN ") {
            blocks.push(Block { label: label.to_owned(), content: None, is_encrypted: false });
            body = Some(Zeroizing::default());
        } else if let (Some(block), Some(base64)) = (blocks.last_mut(), &mut body) {
            if let Some(label) = marker("-----END ") {
                let content = BASE64_STANDARD.decode(base64.as_bytes()).ok().filter(|_| label == block.label);
                (block.content, body) = (content.map(Zeroizing::new), None);
            } else if line.contains(':') {
                block.is_encrypted |= line.contains("ENCRYPTED");
            } else {
                base64.extend(line.split_whitespace());
            }
        }
    }
    blocks
}

fn no_certificate(file: &[u8], blocks: &[Block]) -> String {
    format!("holds no PEM certificate{}", mistake(file, blocks))
}

/// What the file holds instead, and the fix.
fn mistake(file: &[u8], blocks: &[Block]) -> &'static str {
    let has = |word: &str| blocks.iter().any(|block| block.label.contains(word));
    let text = text::decode(file).unwrap_or(Cow::Borrowed(""));
    if has("REQUEST") {
        ", but a certificate request: name the certificate that the CA issued for it"
    } else if has("PKCS7") {
        ", but PKCS#7: convert it with `openssl pkcs7 -print_certs -in FILE`"
    } else if has("PRIVATE KEY") {
        ", but a private key: are the two files swapped?"
    } else if has("CERTIFICATE") {
        ", but a certificate: are the two files swapped?"
    } else if has("PUBLIC KEY") {
        ", but only a public key: name the right file"
    } else if text.contains("-----BEGIN ") && blocks.is_empty() {
        ": -----BEGIN and -----END must each have a line to themselves, with real line breaks and no quotes or #"
    } else if text.trim_start().starts_with("LS0tLS1CRUdJTi") {
        ", but PEM that is encoded in base64 once more, as in a Secret: decode it with `base64 -d`"
    } else if file.starts_with(b"\xfe\xed\xfe\xed") {
        ", but a Java keystore: export from it with `keytool -exportcert -rfc` or `keytool -importkeystore`"
    } else if file.trim_ascii().is_empty() {
        ": it is empty"
    } else if let Some(mistake) = binary_mistake(file) {
        mistake
    } else {
        ", which starts with a line -----BEGIN: name the right file"
    }
}

fn binary_mistake(file: &[u8]) -> Option<&'static str> {
    const PKCS12: &str = ", but PKCS#12: convert it with `openssl pkcs12 -in FILE -nodes`";
    // Windows and Java write PKCS#12 with no stated length, which DER does not allow.
    if file.starts_with(b"\x30\x80\x02\x01\x03") {
        return Some(PKCS12);
    }
    Some(match der::sequence(file)?[..] {
        [(INTEGER, [3]), ..] => PKCS12,
        [(INTEGER, _), ..] | [(SEQUENCE, _), (OCTET_STRING, _)] => {
            ", but a key in DER: convert it with `openssl pkey -inform der -in FILE`"
        }
        [(OID, _), ..] => ", but PKCS#7 in DER: convert it with `openssl pkcs7 -inform der -print_certs -in FILE`",
        [_, _, (BIT_STRING, _)] => ", but a certificate in DER: convert it with `openssl x509 -inform der -in FILE`",
        _ => return None,
    })
}
