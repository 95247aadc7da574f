//! Ties a secret to its purpose by appending a tag to the plaintext. This is for back ends that may not authenticate
//! associated data.
//!
//! The tag depends on the secret. A plain label would not do: under a cipher that lets bits be flipped, one label
//! could be turned into the other.

use aws_lc_rs::hmac;
use zeroize::Zeroizing;

use super::Purpose;

const TAG_LENGTH: usize = 32;

pub fn bind(purpose: Purpose, secret: &[u8]) -> Zeroizing<Vec<u8>> {
    Zeroizing::new([secret, hmac::sign(&key(purpose), secret).as_ref()].concat())
}

/// The secret, if it was bound to this purpose.
pub fn release(purpose: Purpose, bound: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let (secret, tag) = bound.split_last_chunk::<TAG_LENGTH>()?;
    hmac::verify(&key(purpose), secret, tag).ok().map(|()| Zeroizing::new(secret.to_vec()))
}

fn key(purpose: Purpose) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, purpose.label().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_released_only_whole_and_for_its_purpose() {
        let bound = bind(Purpose::SigningKeys, b"secret");
        assert_eq!(*release(Purpose::SigningKeys, &bound).unwrap(), b"secret");
        assert!(release(Purpose::Kubernetes, &bound).is_none());
        assert!(release(Purpose::SigningKeys, &bind(Purpose::Kubernetes, &bound)).is_none());
        for index in 0..bound.len() {
            let mut changed = bound.clone();
            changed[index] ^= 1;
            assert!(release(Purpose::SigningKeys, &changed).is_none());
            assert!(release(Purpose::SigningKeys, &bound[..index]).is_none());
        }
    }
}
