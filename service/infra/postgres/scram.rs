//! The client's side of SCRAM-SHA-256 (RFC 5802 and RFC 7677), with channel binding, which sqlx lacks.

use std::num::NonZeroU32;

use aws_lc_rs::{digest, hmac, pbkdf2, rand};
use base64::prelude::*;
use zeroize::Zeroizing;

use super::{
    failure::{Failure, Kind},
    wire::Wire,
};

/// Postgres's default is 4,096. A server that we have not authenticated yet must not keep a core busy for minutes.
const MOST_ITERATIONS: u32 = 10_000_000;

pub enum Binding<'a> {
    Off,
    /// We could bind, but the server did not offer it. If it did, and someone removed the offer, it now refuses us.
    NotOffered,
    /// The digest of the server's certificate.
    To(&'a [u8]),
}

/// Succeeds only once the server has proved that it knows the password too.
pub async fn authenticate(wire: &mut Wire, password: Zeroizing<String>, binding: Binding<'_>) -> Result<(), Failure> {
    let (mechanism, header, bound) = match binding {
        Binding::Off => ("SCRAM-SHA-256", "n,,", &[][..]),
        Binding::NotOffered => ("SCRAM-SHA-256", "y,,", &[][..]),
        Binding::To(certificate) => ("SCRAM-SHA-256-PLUS", "p=tls-server-end-point,,", certificate),
    };
    let mut nonce = [0; 18];
    rand::fill(&mut nonce).map_err(|_| Kind::Refused.because("the system gave no random numbers"))?;
    let nonce = BASE64_STANDARD.encode(nonce);
    // Postgres takes the user from the first message of the connection.
    let first = format!("n=,r={nonce}");
    let length = ((header.len() + first.len()) as u32).to_be_bytes();
    wire.send(b"p", &[mechanism.as_bytes(), b"\0", &length, header.as_bytes(), first.as_bytes()].concat()).await?;

    let challenge = step(wire, 11).await?;
    let (nonces, salt, iterations) = read_challenge(&challenge, &nonce).ok_or_else(unproven)?;
    if iterations.get() > MOST_ITERATIONS {
        return Err(
            Kind::Refused.because("its scram_iterations is over 10,000,000: lower it, and set the password anew")
        );
    }
    let salted = tokio::task::spawn_blocking(move || salted_key(&password, &salt, iterations));
    let salted = salted.await.map_err(|_| unproven())?;
    let unsigned = format!("c={},r={nonces}", BASE64_STANDARD.encode([header.as_bytes(), bound].concat()));
    let transcript = format!("{first},{challenge},{unsigned}");
    let client_key = hmac::sign(&salted, b"Client Key");
    let stored_key = key(digest::digest(&digest::SHA256, client_key.as_ref()).as_ref());
    let signature = hmac::sign(&stored_key, transcript.as_bytes());
    let proof: Vec<u8> = client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
    wire.send(b"p", format!("{unsigned},p={}", BASE64_STANDARD.encode(proof)).as_bytes()).await?;

    let answer = step(wire, 12).await?;
    let theirs = attribute(&answer, "v=").and_then(|proof| BASE64_STANDARD.decode(proof).ok()).ok_or_else(unproven)?;
    let server_key = key(hmac::sign(&salted, b"Server Key").as_ref());
    hmac::verify(&server_key, transcript.as_bytes(), &theirs).map_err(|_| unproven())
}

/// The next message, which must be this step. A server that skipped to "you are in" would have proved nothing.
async fn step(wire: &mut Wire, code: u32) -> Result<String, Failure> {
    let (tag, body) = wire.receive().await?;
    let text = body.strip_prefix(&code.to_be_bytes()).filter(|_| tag == b'R').ok_or_else(unproven)?;
    String::from_utf8(text.to_vec()).map_err(|_| unproven())
}

fn read_challenge<'a>(challenge: &'a str, our_nonce: &str) -> Option<(&'a str, Vec<u8>, NonZeroU32)> {
    let nonces = attribute(challenge, "r=").filter(|nonces| nonces.starts_with(our_nonce))?;
    let salt = BASE64_STANDARD.decode(attribute(challenge, "s=")?).ok()?;
    Some((nonces, salt, attribute(challenge, "i=")?.parse().ok()?))
}

fn attribute<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    message.split(',').find_map(|attribute| attribute.strip_prefix(name))
}

fn salted_key(password: &str, salt: &[u8], iterations: NonZeroU32) -> hmac::Key {
    // Postgres takes a password as it stands if SASLprep forbids one of its characters.
    let password = stringprep::saslprep(password).unwrap_or(password.into());
    let mut salted = Zeroizing::new([0; 32]);
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, salt, password.as_bytes(), &mut *salted);
    key(&*salted)
}

fn key(bytes: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, bytes)
}

fn unproven() -> Failure {
    Kind::Refused.because("it did not prove that it knows the password, so it may be an impostor")
}
