//! The signatures alone, with keys parsed once and no HTTP: what no server can beat on this machine.

use std::time::Instant;

use aws_lc_rs::{rand::SystemRandom, signature::*};

use crate::harness::idp::{RSA, rsa_signature};

/// For each second: an RS256 verification with an ES256 signature, and an ES256 verification.
pub fn rates() -> [f64; 2] {
    let (message, key) = ([b'x'; 500], EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap());
    let sign = || key.sign(&SystemRandom::new(), &message).unwrap();
    let (rsa, rsa_signed) = (
        ParsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, RSA.public_key()).unwrap(),
        rsa_signature(&RSA_PKCS1_SHA256, &message),
    );
    let (ec, ec_signed) = (ParsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, key.public_key()).unwrap(), sign());
    let exchange = || _ = rsa.verify_sig(&message, &rsa_signed).map(|()| sign()).unwrap();
    [rate(exchange), rate(|| ec.verify_sig(&message, ec_signed.as_ref()).unwrap())]
}

fn rate(operation: impl Fn()) -> f64 {
    const COUNT: u32 = 5000;
    let started = Instant::now();
    (0..COUNT).for_each(|_| operation());
    f64::from(COUNT) / started.elapsed().as_secs_f64()
}
