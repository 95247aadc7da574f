//! A trust's `login`: how people sign in at its issuer.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    client::login::LoginOffer,
    domain::{certificates::bundle, text::quoted},
    infra::{
        files,
        net::{outbound, tls},
    },
};

/// The parameters that tie an answer to its request, and those that have keys of their own.
const RESERVED: [&str; 10] = [
    "client_id",
    "client_secret",
    "code_challenge",
    "code_challenge_method",
    "nonce",
    "redirect_uri",
    "response_mode",
    "response_type",
    "scope",
    "state",
];

/// Lets people sign in at this issuer, with `brevet login` and in the console. Their ID token is their company JWT.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct LoginEntry {
    /// Brevet's client at the IdP. It must be among the trust's `audiences`.
    pub client_id: String,
    /// Default: [openid, offline_access].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scopes: Option<Vec<String>>,
    /// More parameters for the authorization request, such as {access_type: offline}. An empty value leaves one out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, String>,
    /// The loopback ports that `brevet login` may listen on, for an IdP that does not allow any port.
    #[serde(default, deserialize_with = "crate::infra::yaml::list", skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<u16>,
    /// Refuse a JWT of this trust that has no `auth_time`, so that no refresh can undo the revocation of a subject.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub require_auth_time: bool,
    /// Another client for the console. It must be among the trust's `audiences`. Default: clientId.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub console_client_id: Option<String>,
    /// The secret of the console's client, if it has one. `brevet login` never gets it. Read again for each sign-in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_secret_file: Option<PathBuf>,
}

pub struct Login {
    /// For `brevet login`.
    pub offer: LoginOffer,
    console_client_id: Option<String>,
    pub client_secret_file: Option<PathBuf>,
}

/// What a login needs to know of its trust.
pub(super) struct Of<'a> {
    pub name: &'a str,
    pub issuer: &'a str,
    pub audiences: &'a [String],
    pub ca_file: Option<&'a PathBuf>,
}

impl Login {
    pub(super) fn new(entry: &LoginEntry, trust: &Of<'_>, reads_files: bool) -> Result<Self> {
        outbound::secure_url(trust.issuer).context("people cannot sign in at this issuer")?;
        for id in [&entry.client_id].into_iter().chain(&entry.console_client_id) {
            ensure!(
                trust.audiences.contains(id),
                "an ID token's audience is its client, so add {} to the trust's audiences",
                quoted(id)
            );
        }
        let scopes = entry.scopes.clone().unwrap_or_else(|| ["openid", "offline_access"].map(String::from).into());
        let is_a_word = |scope: &String| !scope.is_empty() && scope.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(scopes.iter().all(is_a_word), "each of the scopes is one word, like [openid, groups]");
        if let Some(name) = entry.params.keys().find(|name| RESERVED.contains(&name.as_str())) {
            anyhow::bail!("Brevet sets {name} itself: take it out of params");
        }
        ensure!(!entry.ports.contains(&0), "a port is from 1 to 65535: for any port, leave ports out");
        let mut ca = None;
        if reads_files {
            ca = trust.ca_file.map(|path| tls::certificates(path)).transpose()?.map(bundle::to_pem);
            entry.client_secret_file.as_deref().map(files::read_secret).transpose().context("clientSecretFile")?;
        }
        let offer = LoginOffer {
            trust: trust.name.to_owned(),
            issuer: trust.issuer.to_owned(),
            client_id: entry.client_id.clone(),
            scopes,
            params: entry.params.clone(),
            ports: entry.ports.clone(),
            ca,
            require_auth_time: entry.require_auth_time,
        };
        let LoginEntry { console_client_id, client_secret_file, .. } = entry.clone();
        Ok(Self { offer, console_client_id, client_secret_file })
    }

    /// The console keeps no refresh token, so it asks for none.
    pub fn console_offer(&self) -> LoginOffer {
        let mut offer = self.offer.clone();
        offer.client_id = self.console_client_id.clone().unwrap_or(offer.client_id);
        offer.scopes.retain(|scope| scope != "offline_access");
        offer
    }
}
