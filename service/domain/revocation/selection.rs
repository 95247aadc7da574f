//! How people write what a revocation is about. A mistake here must never pass for a revocation that worked.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Selector;
use crate::domain::{
    targets::{self, Target},
    text::{checked_name, shell_word},
    tokens::id,
};

/// One of `tokenId`, `trust` with `subject`, `username`, `target`, `namespace`, `key`, `trust`, `cluster` and `rule`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(rename_all = "camelCase")]
pub struct Selection {
    /// One token, by its jti; JTI=… from an apiserver's audit log works too
    #[arg(long, value_name = "JTI", group = "what")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_id: Option<String>,
    /// The trust of the subject, by its name or its issuer. Alone: every token from that trust so far
    #[arg(long, value_name = "NAME", conflicts_with_all = ["token_id", "username", "target", "namespace", "key", "rule"])]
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
    /// Every token that this rule has given so far
    #[arg(long, value_name = "NAME", group = "what")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Narrows a user name, a target or a namespace to one cluster. Alone: every token for that cluster so far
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
    pub const FIELDS: [&str; 11] =
        ["tokenId", "trust", "subject", "username", "target", "namespace", "key", "rule", "cluster", "block", "reason"];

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
            Selector::Trust(name) => Self { trust: Some(name), ..none },
            Selector::Cluster(name) => Self { cluster: Some(name), ..none },
            Selector::Rule(name) => Self { rule: Some(name), ..none },
        }
    }

    /// What it names, such as `ci of corp`, to follow the entry's kind.
    pub fn describe(&self) -> String {
        let Self { token_id, subject, username, target, namespace, key, rule, trust, cluster, .. } = self;
        let names = [token_id, subject, username, target, namespace, key, rule].map(|name| ("", name));
        let parts = names.into_iter().chain([(" of ", trust), (" at ", cluster)]);
        parts.fold(String::new(), |text, (word, name)| match name {
            Some(name) if text.is_empty() => name.clone(),
            Some(name) => format!("{text}{word}{name}"),
            None => text,
        })
    }

    /// The flags of `brevet revoke` that select the same, for a shell.
    pub fn flags(&self) -> String {
        let Self { token_id, subject, username, target, namespace, key, rule, trust, cluster, .. } = self;
        let flags = ["token-id", "trust", "subject", "username", "target", "namespace", "key", "rule", "cluster"];
        let values = [token_id, trust, subject, username, target, namespace, key, rule, cluster];
        let write = |(flag, value): (&str, &Option<String>)| {
            let value = value.as_deref()?;
            Some(format!("--{flag}{}{}", if value.starts_with('-') { '=' } else { ' ' }, shell_word(value)))
        };
        flags.into_iter().zip(values).filter_map(write).collect::<Vec<_>>().join(" ")
    }

    /// The same as an entry of the config's `blocks`, on one line. JSON is YAML too, and keeps any text as text.
    pub fn as_config_block(&self) -> String {
        let fields = serde_json::json!(self);
        let write = |name: &&str| Some(format!("{name}: {}", fields.get(name).filter(|value| value.is_string())?));
        format!("{{{}}}", Self::FIELDS.iter().filter_map(write).collect::<Vec<_>>().join(", "))
    }

    pub fn selector(&self) -> Result<Selector, String> {
        let name = |field: &str, value: &Option<String>| checked_name(field, value.as_deref());
        let (mut target, mut cluster) = (name("target", &self.target)?, name("cluster", &self.cluster)?);
        if let Some((pair, at)) = target.clone().as_deref().and_then(|target| target.split_once('@')) {
            if cluster.is_some_and(|cluster| cluster != at) {
                return Err("target and cluster name two different clusters".to_owned());
            }
            (target, cluster) = (Some(pair.to_owned()), Some(at.to_owned()));
        }
        let (trust, subject) = (name("trust", &self.trust)?, name("subject", &self.subject)?);
        let narrowed = || cluster.clone();
        let mut named = Vec::new();
        let token_id = self.token_id.as_deref().map(id::pasted).transpose()?;
        named.extend(checked_name("tokenId", token_id.as_deref())?.map(Selector::Token));
        named.extend(name("key", &self.key)?.map(Selector::Key));
        named.extend(name("rule", &self.rule)?.map(Selector::Rule));
        named.extend(
            name("username", &self.username)?.map(|username| Selector::Username { username, cluster: narrowed() }),
        );
        if let Some(target) = target {
            let target = target.parse::<Target>().map_err(|error| error.to_string())?;
            let (namespace, secret) = (target.namespace().to_owned(), target.secret().to_owned());
            named.push(Selector::Target { namespace, secret, cluster: narrowed() });
        }
        if let Some(namespace) = name("namespace", &self.namespace)? {
            targets::check_namespace(&namespace).map_err(|error| error.to_string())?;
            named.push(Selector::Namespace { namespace, cluster: narrowed() });
        }
        match (named.pop(), trust, subject, cluster) {
            (Some(one), None, None, cluster)
                if named.is_empty() && one.as_deref().narrowed_to() == cluster.as_deref() =>
            {
                Ok(one)
            }
            (None, Some(trust), Some(subject), None) => Ok(Selector::Subject { trust, subject }),
            (None, Some(trust), None, None) => Ok(Selector::Trust(trust)),
            (None, None, None, Some(cluster)) => Ok(Selector::Cluster(cluster)),
            _ => Err(
                "name exactly one of tokenId, trust with subject, username, target, namespace, key, trust, cluster \
                and rule; as a second field, cluster goes only with username, target or namespace"
                    .to_owned(),
            ),
        }
    }
}
