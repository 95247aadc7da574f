//! Authenticated encryption under a 32-byte key. The format: version (1), a random nonce (12), AES-256-GCM.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    error::Unspecified,
};
use zeroize::Zeroizing;

pub(super) const VERSION: u8 = 1;

pub type Key = Zeroizing<[u8; 32]>;

pub fn random_key() -> Result<Key, Unspecified> {
    let mut key = Key::default();
    aws_lc_rs::rand::fill(&mut *key)?;
    Ok(key)
}

/// `context` is authenticated and not stored: decrypting needs the same `context`.
pub fn encrypt(key: &Key, context: &str, plaintext: &[u8]) -> Result<Vec<u8>, Unspecified> {
    let mut body = Zeroizing::new(plaintext.to_vec());
    let key = RandomizedNonceKey::new(&AES_256_GCM, &**key)?;
    let (nonce, tag) = key.seal_in_place_separate_tag(Aad::from(context), &mut body)?;
    Ok([&[VERSION], nonce.as_ref().as_slice(), &body, tag.as_ref()].concat())
}

pub fn decrypt(key: &Key, context: &str, ciphertext: &[u8]) -> Result<Zeroizing<Vec<u8>>, Unspecified> {
    let [VERSION, rest @ ..] = ciphertext else { return Err(Unspecified) };
    let (nonce, body) = rest.split_first_chunk::<NONCE_LEN>().ok_or(Unspecified)?;
    let mut body = Zeroizing::new(body.to_vec());
    let key = RandomizedNonceKey::new(&AES_256_GCM, &**key)?;
    let length = key.open_in_place(Nonce::from(nonce), Aad::from(context), &mut body)?.len();
    body.truncate(length);
    Ok(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_key_context_and_bytes_decrypt() {
        let key = random_key().unwrap();
        let sealed = encrypt(&key, "a", b"secret").unwrap();
        assert_eq!(*decrypt(&key, "a", &sealed).unwrap(), b"secret");
        assert!(decrypt(&key, "b", &sealed).is_err());
        assert!(decrypt(&random_key().unwrap(), "a", &sealed).is_err());
        for index in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[index] ^= 1;
            assert!(decrypt(&key, "a", &changed).is_err() && decrypt(&key, "a", &sealed[..index]).is_err());
        }
    }
}
