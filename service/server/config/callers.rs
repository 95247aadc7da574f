//! Who may call a cluster's webhooks.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::{constant_time, digest};
use rustls::pki_types::UnixTime;

use super::file::ClusterEntry;
use crate::infra::{
    files,
    net::{
        listener::Peer,
        tls::{Authorities, Purpose, Refusal},
    },
};

/// With both a token and a CA, a caller needs both.
#[derive(Default)]
pub struct Callers {
    /// Digests, so that comparing takes the same time whatever the length.
    tokens: Option<Box<[digest::Digest]>>,
    ca: Option<Authority>,
    /// The digests of the tokens that open only the feed.
    followers: Box<[[u8; 32]]>,
}

struct Authority {
    /// Never used twice, so a connection that one config let in is checked again by the next.
    serial: u64,
    authorities: Authorities,
}

impl Callers {
    pub(super) fn load(entry: &ClusterEntry, reads_files: bool) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let hash = |text: &String| {
            // The text is not shown, since it may be the token itself.
            hex::FromHex::from_hex(text.trim())
                .ok()
                .context("each of followerTokenHashes must be the 64 hex digits of a token's SHA-256")
        };
        let mut callers =
            Self { followers: entry.follower_token_hashes.iter().map(hash).collect::<Result<_>>()?, ..Self::default() };
        if !reads_files {
            return Ok(callers);
        }
        if let Some(path) = &entry.caller_token_file {
            let text = files::read_secret(path).context("callerTokenFile")?;
            let tokens = || text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
            let is_sound =
                tokens().next().is_some() && tokens().all(|token| token.bytes().all(|byte| byte.is_ascii_graphic()));
            ensure!(is_sound, "callerTokenFile must hold one token a line, in ASCII with no space");
            callers.tokens = Some(tokens().map(digest_of).collect());
        }
        if let Some(path) = &entry.caller_ca_file {
            let authorities = Authorities::from_file(path, Purpose::Client).context("callerCaFile")?;
            callers.ca = Some(Authority { serial: SERIAL.fetch_add(1, Relaxed), authorities });
        }
        Ok(callers)
    }

    pub fn demands_credential(&self) -> bool {
        self.tokens.is_some() || self.ca.is_some()
    }

    /// Whether the caller has shown a credential of this cluster's. With none in the config, nobody has.
    pub fn may_follow(&self, bearer: Option<&str>, peer: &Peer) -> bool {
        let is_listed = |shown: digest::Digest| self.followers.iter().any(|hash| hash == shown.as_ref());
        bearer.filter(|bearer| !bearer.is_empty()).map(digest_of).is_some_and(is_listed)
            || (self.demands_credential() && self.check(bearer, peer).is_ok())
    }

    /// Why the caller is refused, if it is.
    pub fn check(&self, bearer: Option<&str>, peer: &Peer) -> Result<(), String> {
        if let Some(tokens) = &self.tokens {
            let shown = digest_of(bearer.ok_or("no bearer token was sent; over http:// an apiserver sends none")?);
            let is_known =
                |token: &digest::Digest| constant_time::verify_slices_are_equal(token.as_ref(), shown.as_ref()).is_ok();
            if !tokens.iter().any(is_known) {
                return Err("the bearer token is not in the cluster's callerTokenFile".into());
            }
        }
        self.ca.as_ref().map_or(Ok(()), |ca| ca.check(peer))
    }
}

impl Authority {
    /// A chain of certificates costs as much to verify as a token, so each connection's is verified once a minute.
    fn check(&self, peer: &Peer) -> Result<(), String> {
        let now = UnixTime::now();
        let checked_as = self.serial << 28 | (now.as_secs() / 60);
        if peer.verified.load(Relaxed) != checked_as {
            let (leaf, rest) = peer.certificates.split_first().ok_or("no client certificate was shown")?;
            self.authorities.verify(leaf, rest, Purpose::Client, now).map_err(reason)?;
            peer.verified.store(checked_as, Relaxed);
        }
        Ok(())
    }
}

/// A stranger chooses the names in a certificate, so those are left out of what is logged.
fn reason(refusal: Refusal) -> String {
    match refusal {
        Refusal::Untrusted(_) => {
            "the client certificate is not from the cluster's callerCaFile, or came without its intermediate CA".into()
        }
        other => format!("the client certificate {other}"),
    }
}

pub fn new_token() -> Result<zeroize::Zeroizing<String>> {
    let mut random = zeroize::Zeroizing::new([0; 32]);
    aws_lc_rs::rand::fill(&mut *random).ok().context("the system gave no random bytes")?;
    Ok(hex::encode(&random[..]).into())
}

/// What `followerTokenHashes` lists for a token.
pub fn hash_of(token: &str) -> String {
    hex::encode(digest_of(token))
}

fn digest_of(token: &str) -> digest::Digest {
    digest::digest(&digest::SHA256, token.as_bytes())
}
