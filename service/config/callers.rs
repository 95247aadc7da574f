//! Who may call a cluster's webhooks.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::{constant_time, digest};
use rustls::{
    RootCertStore,
    pki_types::UnixTime,
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};

use super::file::ClusterEntry;
use crate::{
    net::{listener::Peer, tls},
    support::files,
};

/// With both a token and a CA, a caller needs both.
#[derive(Default)]
pub struct Callers {
    /// Digests, so that comparing takes the same time whatever the length.
    tokens: Option<Vec<digest::Digest>>,
    ca: Option<Authority>,
}

struct Authority {
    /// Never used twice, so a connection that one config let in is checked again by the next.
    serial: u64,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl Callers {
    pub(super) fn load(entry: &ClusterEntry) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let mut callers = Self::default();
        if let Some(path) = &entry.caller_token_file {
            let text = files::read_secret(path).context("callerTokenFile")?;
            let tokens = || text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
            let is_sound =
                tokens().next().is_some() && tokens().all(|token| token.bytes().all(|byte| byte.is_ascii_graphic()));
            ensure!(is_sound, "callerTokenFile must hold one token a line, in ASCII with no space");
            callers.tokens = Some(tokens().map(digest_of).collect());
        }
        if let Some(path) = &entry.caller_ca_file {
            let mut roots = RootCertStore::empty();
            for certificate in tls::certificates(path).context("callerCaFile")? {
                roots.add(certificate).context("callerCaFile")?;
            }
            let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
            let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider).build()?;
            callers.ca = Some(Authority { serial: SERIAL.fetch_add(1, Relaxed), verifier });
        }
        Ok(callers)
    }

    /// Why the caller is refused, if it is.
    pub fn check(&self, bearer: Option<&str>, peer: &Peer) -> Result<(), &'static str> {
        if let Some(tokens) = &self.tokens {
            let shown = digest_of(bearer.ok_or("no bearer token was sent; over http:// an apiserver sends none")?);
            let is_known =
                |token: &digest::Digest| constant_time::verify_slices_are_equal(token.as_ref(), shown.as_ref()).is_ok();
            if !tokens.iter().any(is_known) {
                return Err("the bearer token is not in the cluster's callerTokenFile");
            }
        }
        self.ca.as_ref().map_or(Ok(()), |ca| ca.check(peer))
    }
}

impl Authority {
    /// A chain costs as much to check as a token, so a pass holds for its connection until the minute ends.
    fn check(&self, peer: &Peer) -> Result<(), &'static str> {
        let now = UnixTime::now();
        let pass = self.serial << 28 | (now.as_secs() / 60);
        if peer.verified.load(Relaxed) != pass {
            let (leaf, rest) = peer.certificates.split_first().ok_or("no client certificate was shown")?;
            let verified = self.verifier.verify_client_cert(leaf, rest, now);
            verified.map_err(|_| "the client certificate has expired or is not from the cluster's callerCaFile")?;
            peer.verified.store(pass, Relaxed);
        }
        Ok(())
    }
}

fn digest_of(token: &str) -> digest::Digest {
    digest::digest(&digest::SHA256, token.as_bytes())
}
