//! A stored ciphertext, as the KMS plugin gets it from an apiserver. The input is a key id, a newline, and the bytes.
//!
//! For Vault and for another KMS plugin, this covers what Brevet reads before it asks them, and what it reads after.

use std::io::Write;

use base64::prelude::*;
use futures_util::FutureExt;
use prost::Message;

use super::{assert_safe_to_show, with_token};
use crate::infra::seal::{Purpose, Seal, SealError, Sealed, binding, file::FileSeal, plugin, vault};

pub fn check(input: &[u8]) -> bool {
    let (key_id, rest) = input.split_at(input.iter().position(|byte| *byte == b'\n').unwrap_or(input.len()));
    let key_id = String::from_utf8_lossy(&with_token(key_id)).into_owned();
    let sealed = Sealed { key_id, ciphertext: rest.get(1..).unwrap_or_default().to_vec() };
    check_file(&sealed);
    check_binding(&sealed.ciphertext);
    let (is_vaults, is_a_plugins) = (check_vault(&sealed), check_plugin(&sealed));
    assert!(!(is_vaults && is_a_plugins));
    is_vaults || is_a_plugins
}

fn check_file(given: &Sealed) {
    let mut key_file = tempfile::NamedTempFile::new().unwrap();
    key_file.write_all(BASE64_STANDARD.encode([7; 32]).as_bytes()).unwrap();
    let seal = FileSeal::open(key_file.path()).unwrap();
    let open = |purpose: Purpose, sealed: &Sealed| {
        seal.unseal(purpose, sealed).now_or_never().unwrap().map(|secret| secret.to_vec()).map_err(assert_refusal).ok()
    };
    let secret = &given.ciphertext;
    let genuine = seal.seal(Purpose::Kubernetes, secret).now_or_never().unwrap().unwrap();
    assert_eq!(open(Purpose::Kubernetes, &genuine).as_ref(), Some(secret));
    assert_eq!(open(Purpose::SigningKeys, &genuine), None);

    // The input also serves as a forgery, as bits to flip in the genuine ciphertext, and as a length to cut that to.
    let flipped =
        genuine.ciphertext.iter().zip(secret.iter().chain([0].iter().cycle())).map(|(byte, bits)| byte ^ bits);
    let cut = &genuine.ciphertext[..given.key_id.len().min(genuine.ciphertext.len())];
    let forged = [secret.clone(), flipped.collect(), cut.to_vec()];
    let forged = forged.map(|ciphertext| Sealed { ciphertext, key_id: genuine.key_id.clone() });
    for sealed in forged.iter().chain([given]).filter(|sealed| **sealed != genuine) {
        assert_eq!(open(Purpose::Kubernetes, sealed), None);
    }
}

fn check_binding(secret: &[u8]) {
    let bound = binding::bind(Purpose::Kubernetes, secret);
    assert_eq!(*binding::release(Purpose::Kubernetes, &bound).unwrap(), secret);
    assert!(binding::release(Purpose::SigningKeys, &bound).is_none());
    assert!(binding::release(Purpose::Kubernetes, secret).is_none());
}

fn check_vault(sealed: &Sealed) -> bool {
    let Ok((_, for_vault)) = vault::parse(sealed).map_err(assert_refusal) else { return false };
    let (head, rest) = sealed.ciphertext.split_at(9);
    assert_eq!((head[0], rest), (1, for_vault.as_bytes()));
    let ["vault", version, _, ..] = for_vault.split(':').collect::<Vec<_>>()[..] else { panic!("{for_vault:?}") };
    let version: u32 = version.strip_prefix('v').unwrap().parse().unwrap();
    assert_eq!(sealed.key_id, format!("vault:v{version}:{}", hex::encode(&head[1..])));
    true
}

fn check_plugin(sealed: &Sealed) -> bool {
    let Ok(stored) = plugin::parse(sealed).map_err(assert_refusal) else { return false };
    assert_eq!(sealed.ciphertext[0], 1);
    let id = sealed.key_id.strip_prefix("plugin:").unwrap();
    assert!(id.len() <= 256 && id.bytes().all(|byte| byte.is_ascii_graphic()));
    assert!(id == stored.key_id || id.starts_with("sha256:"));
    let again = Sealed { key_id: sealed.key_id.clone(), ciphertext: [vec![1], stored.encode_to_vec()].concat() };
    assert_eq!(plugin::parse(&again).unwrap(), stored);
    true
}

/// Damage must not pass for an outage, which a caller would wait out for ever.
fn assert_refusal(error: SealError) {
    assert!(matches!(error, SealError::Refused(_)), "{error}");
    assert_safe_to_show(error);
}
