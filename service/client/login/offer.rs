//! What a Brevet server tells a person's client about the company IdP.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The ways to sign in. There are none if no trust has `login`.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LoginOffers {
    pub logins: Vec<LoginOffer>,
}

/// How to sign in at the IdP of one trust. Nothing in it is secret.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoginOffer {
    pub trust: String,
    pub issuer: String,
    pub client_id: String,
    pub scopes: Vec<String>,
    /// More parameters for the authorization request.
    #[serde(default)]
    pub params: BTreeMap<String, String>,
    /// The loopback ports that the IdP may send the browser back to. Empty means any.
    #[serde(default)]
    pub ports: Vec<u16>,
    /// The CA of the IdP's TLS certificate, in PEM. Absent means the system's CAs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// Every JWT of this trust must say when its subject last signed in, so no refresh can undo a revocation.
    #[serde(default)]
    pub require_auth_time: bool,
}
