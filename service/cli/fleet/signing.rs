//! How a member signs its service-account tokens, which are the company JWTs of its agent.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    apiserver::Apiserver,
    objects::{items, text},
};

/// Some thirty RSA keys. They go into a ConfigMap that all members share.
const LARGEST: usize = 16 << 10;

pub struct Signing {
    pub issuer: String,
    /// The public keys, as a file holds them.
    pub jwks: String,
    pub ids: Vec<String>,
}

impl Signing {
    pub async fn of(cluster: &Apiserver) -> Result<Self> {
        let read = async |path: &str| {
            let missing =
                || format!("the member does not serve {path}: its --service-account-issuer must be an https URL");
            cluster.document(path).await?.with_context(missing)
        };
        let (discovery, jwks) = (read("/.well-known/openid-configuration").await?, read("/openid/v1/jwks").await?);
        let (issuer, ids) = (text(&discovery["issuer"]).to_owned(), Self::ids_in(&jwks));
        ensure!(!issuer.is_empty() && !ids.is_empty(), "the member publishes no issuer or no key for its tokens");
        let jwks = format!("{}\n", json!({"keys": jwks["keys"]}));
        ensure!(issuer.len() + jwks.len() <= LARGEST, "the member's issuer and keys are over {} KiB", LARGEST >> 10);
        Ok(Self { issuer, jwks, ids })
    }

    pub fn ids_in(jwks: &Value) -> Vec<String> {
        items(&jwks["keys"]).iter().filter_map(|key| key["kid"].as_str().map(str::to_owned)).collect()
    }

    /// Whether a copy with these key ids is current: it has each of the member's keys, and none that it has retired.
    pub fn matches_copy(&self, ids: &[String]) -> bool {
        self.ids.iter().all(|id| ids.contains(id)) && ids.iter().all(|id| self.ids.contains(id))
    }
}
