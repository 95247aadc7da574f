//! Many issuers at once, as a fleet's members are: one name, and a key and a JWKS URL for each.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use axum::{Router, http::Uri};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinHandle};

use super::{
    Setup, free_port,
    idp::{encode, sign_with},
    now,
};

pub const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";

pub struct Members {
    pub url: String,
    site: Arc<Mutex<Site>>,
    server: JoinHandle<()>,
}

#[derive(Default)]
struct Site {
    /// For each member, how often it has changed its key.
    rotations: Vec<u8>,
    hanging: HashSet<usize>,
    fetches: usize,
    open: usize,
    most_open: usize,
}

/// Counts a fetch as open until it is answered or its caller has gone.
struct Open(Arc<Mutex<Site>>);

impl Members {
    /// Each answer takes 20 ms, so that fetches overlap as they do over a network.
    pub async fn start(count: usize) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", free_port())).await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let site = Arc::new(Mutex::new(Site { rotations: vec![0; count], ..Site::default() }));
        let served = Arc::clone(&site);
        let routes = Router::new().fallback(move |uri: Uri| async move {
            let (member, _open): (usize, _) = (uri.path()[1..].parse().unwrap(), Open::new(&served));
            if served.lock().unwrap().hanging.contains(&member) {
                std::future::pending::<()>().await;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
            let rotation = served.lock().unwrap().rotations[member];
            json!({"keys": [Signer::new(member, rotation).jwk()]}).to_string()
        });
        Self { url, site, server: tokio::spawn(async { axum::serve(listener, routes).await.unwrap() }) }
    }

    /// Adds a trust `member-N` for each member.
    pub fn trusted_by(&self, setup: Setup) -> Setup {
        (0..self.site.lock().unwrap().rotations.len()).fold(setup, |setup, member| {
            let (name, uri) = (format!("member-{member}"), format!("{}/{member}", self.url));
            setup.with("trust", json!({"name": name, "issuer": ISSUER, "audiences": ["brevet"], "jwksUri": uri}))
        })
    }

    /// Gives this member `*/deployer`.
    pub fn rule(member: usize) -> Value {
        let name = format!("member-{member}");
        json!({"name": name, "trust": name, "targets": ["*/deployer"], "when": true})
    }

    /// A service-account token, signed with the member's current key.
    pub fn jwt(&self, member: usize) -> String {
        let signer = Signer::new(member, self.site.lock().unwrap().rotations[member]);
        let claims = json!({
            "iss": ISSUER, "sub": "system:serviceaccount:fleet:agent", "aud": ["brevet"], "exp": now() + 3600,
            "kubernetes.io": {"serviceaccount": {"name": "agent", "uid": format!("uid-{member}")}},
        });
        signer.sign(&claims)
    }

    pub fn rotate(&self, member: usize) {
        self.site.lock().unwrap().rotations[member] += 1;
    }

    /// From now on these members accept a request and never answer it.
    pub fn hang(&self, members: impl IntoIterator<Item = usize>) {
        self.site.lock().unwrap().hanging.extend(members);
    }

    pub fn fetches(&self) -> usize {
        self.site.lock().unwrap().fetches
    }

    pub fn most_fetches_at_once(&self) -> usize {
        self.site.lock().unwrap().most_open
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Open {
    fn new(site: &Arc<Mutex<Site>>) -> Self {
        let mut counts = site.lock().unwrap();
        (counts.fetches, counts.open) = (counts.fetches + 1, counts.open + 1);
        counts.most_open = counts.most_open.max(counts.open);
        Self(Arc::clone(site))
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.lock().unwrap().open -= 1;
    }
}

/// How many of the members have keys, by Brevet's metrics.
pub fn with_keys(exposition: &str) -> usize {
    exposition
        .lines()
        .filter(|line| line.starts_with("brevet_issuer_up{trust=\"member-") && line.ends_with(" 1"))
        .count()
}

/// The key with which one member signs its service-account tokens.
pub struct Signer {
    id: String,
    key: Ed25519KeyPair,
}

/// The first key of the member of this number.
pub fn signer(member: usize) -> Signer {
    Signer::new(member, 0)
}

impl Signer {
    fn new(member: usize, rotation: u8) -> Self {
        let mut seed = [rotation; 32];
        seed[..8].copy_from_slice(&(member as u64).to_le_bytes());
        Self { id: format!("key-{member}-{rotation}"), key: Ed25519KeyPair::from_seed_unchecked(&seed).unwrap() }
    }

    pub fn jwk(&self) -> Value {
        json!({"kty": "OKP", "crv": "Ed25519", "kid": self.id, "x": encode(self.key.public_key())})
    }

    pub fn sign(&self, claims: &Value) -> String {
        sign_with(&json!({"alg": "EdDSA", "kid": self.id}), claims, |text| self.key.sign(text).as_ref().to_vec())
    }
}
