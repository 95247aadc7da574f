//! How the admin API writes what a revocation is about. A mistake here must never pass for a revocation that worked.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    config::{Config, unknown},
    revocation::{Effect, Selector},
    store::NewEntry,
    support::text::{looks_like_token, quoted},
    targets::{self, Target},
};

const LONGEST: usize = 1400;

/// One of `tokenId`, `trust` with `subject`, `username`, `target`, `namespace` and `key`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(rename_all = "camelCase")]
pub struct Selection {
    /// One token, by its jti; JTI=… from an apiserver's audit log works too
    #[arg(long, value_name = "JTI", group = "what")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_id: Option<String>,
    /// The trust of the subject
    #[arg(long, value_name = "NAME", requires = "subject")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trust: Option<String>,
    /// Every token of this company subject so far, and the company JWTs that it holds now
    #[arg(long, value_name = "SUB", requires = "trust", group = "what")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// Every token with this user name so far
    #[arg(long, value_name = "NAME", group = "what")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// Every token for this namespace/secret so far
    #[arg(long, value_name = "TARGET", group = "what")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Every token for this namespace so far
    #[arg(long, value_name = "NAME", group = "what")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Every token that this key signed; the next key takes over
    #[arg(long, value_name = "KID", group = "what")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Narrows a user name, a target or a namespace to one cluster
    #[arg(long, value_name = "NAME")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// Nothing that matches works or is issued until the block is lifted
    #[arg(long)]
    #[serde(default)]
    pub block: bool,
    /// Why, for the log
    #[arg(long, value_name = "TEXT")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Selection {
    pub const FIELDS: [&str; 10] =
        ["tokenId", "trust", "subject", "username", "target", "namespace", "key", "cluster", "block", "reason"];

    pub fn of(selector: &Selector) -> Self {
        let none = Self::default();
        match selector.clone() {
            Selector::Token(id) => Self { token_id: Some(id), ..none },
            Selector::Key(id) => Self { key: Some(id), ..none },
            Selector::Subject { trust, subject } => Self { trust: Some(trust), subject: Some(subject), ..none },
            Selector::Username { username, cluster } => Self { username: Some(username), cluster, ..none },
            Selector::Target { namespace, secret, cluster } => {
                Self { target: Some(format!("{namespace}/{secret}")), cluster, ..none }
            }
            Selector::Namespace { namespace, cluster } => Self { namespace: Some(namespace), cluster, ..none },
        }
    }

    pub fn into_entry(self, config: &Config, actor: &str) -> Result<NewEntry, String> {
        let selector = self.selector(config)?;
        if self.block && selector.is_final() {
            return Err("a token or a key is revoked for good, so it takes no block".to_owned());
        }
        let clock_skew = match &selector {
            Selector::Subject { trust, .. } => Some(config.trusts.named(trust).map_or(0, |trust| trust.clock_skew)),
            _ => None,
        };
        let effect = if self.block { Effect::Block { lifted_by: None } } else { Effect::Kill };
        Ok(NewEntry { clock_skew, ..NewEntry::new(selector, effect, actor, checked_reason(self.reason)?) })
    }

    fn selector(&self, config: &Config) -> Result<Selector, String> {
        let (mut target, mut cluster) = (name("target", &self.target)?, name("cluster", &self.cluster)?);
        if let Some((pair, at)) = target.clone().as_deref().and_then(|target| target.split_once('@')) {
            if cluster.is_some_and(|cluster| cluster != at) {
                return Err("target and cluster name two different clusters".to_owned());
            }
            (target, cluster) = (Some(pair.to_owned()), Some(at.to_owned()));
        }
        if let Some(cluster) = cluster.as_deref().filter(|cluster| config.policy.clusters.get(cluster).is_none()) {
            return Err(unknown("cluster", cluster, config.clusters().map(|(known, _)| known.name.as_str())));
        }
        let (id, key) = (name("tokenId", &self.token_id)?, name("key", &self.key)?);
        let subject = (name("trust", &self.trust)?, name("subject", &self.subject)?);
        let (username, namespace) = (name("username", &self.username)?, name("namespace", &self.namespace)?);
        Ok(match (id, key, subject, username, target, namespace, cluster) {
            (Some(id), None, (None, None), None, None, None, None) => {
                Selector::Token(id.strip_prefix("JTI=").unwrap_or(&id).to_owned())
            }
            (None, Some(key), (None, None), None, None, None, None) => Selector::Key(key),
            (None, None, (Some(trust), Some(subject)), None, None, None, None) => {
                if !config.has_trust(&trust) {
                    return Err(unknown("trust", &trust, config.trusts.all().iter().map(|trust| trust.name.as_str())));
                }
                Selector::Subject { trust, subject }
            }
            (None, None, (None, None), Some(username), None, None, cluster) => Selector::Username { username, cluster },
            (None, None, (None, None), None, Some(target), None, cluster) => {
                let target = target.parse::<Target>().map_err(|error| error.to_string())?;
                Selector::Target {
                    namespace: target.namespace().to_owned(),
                    secret: target.secret().to_owned(),
                    cluster,
                }
            }
            (None, None, (None, None), None, None, Some(namespace), cluster) => {
                targets::check_namespace(&namespace).map_err(|error| error.to_string())?;
                Selector::Namespace { namespace, cluster }
            }
            _ => {
                return Err("name exactly one of tokenId, trust with subject, username, target, namespace and key; \
                    cluster goes only with username, target or namespace"
                    .to_owned());
            }
        })
    }
}

pub fn checked_reason(reason: Option<String>) -> Result<Option<String>, String> {
    match reason {
        Some(reason) if reason.len() > LONGEST || reason.contains('\0') => {
            Err("reason must be at most 1400 bytes, with no NUL".to_owned())
        }
        Some(reason) if looks_like_token(&reason) => {
            Err("reason holds what looks like a token, which must not be stored".to_owned())
        }
        reason => Ok(reason),
    }
}

/// No token has space around a name, so space that came with a paste is dropped.
fn name(field: &str, value: &Option<String>) -> Result<Option<String>, String> {
    match value.as_deref().map(str::trim) {
        Some(value) if looks_like_token(value) => Err(format!(
            "{field} holds a whole token: give its jti, or revoke it with `brevet revoke --this-token FILE`"
        )),
        Some(value) if value.is_empty() || value.len() > LONGEST || value.contains(char::is_control) => {
            Err(format!("{field} is empty, too long or holds a control character: {}", quoted(value)))
        }
        value => Ok(value.map(str::to_owned)),
    }
}
