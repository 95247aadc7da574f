//! Kubeconfig files, read and merged by kubectl's rules.
//!
//! kube's own reader fails on an entry that is not in use, and takes an empty value for a value. Here, as in Go, a
//! key that is missing, null or empty means the same, and an unknown key is ignored.

use std::{
    collections::HashMap,
    path::{self, Path},
};

use anyhow::{Context as _, Result, anyhow};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use zeroize::Zeroizing;

use crate::{
    domain::text::{nearest, quoted},
    infra::{
        files::{self, shown},
        yaml::{self, list},
    },
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Kubeconfig {
    current_context: Text,
    #[serde(deserialize_with = "list")]
    contexts: Vec<Entry>,
    #[serde(deserialize_with = "list")]
    clusters: Vec<Entry>,
    #[serde(deserialize_with = "list")]
    users: Vec<Entry>,
}

/// An entry of any of the three lists.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    name: Text,
    context: Option<Context>,
    cluster: Option<Cluster>,
    user: Option<User>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Context {
    cluster: Text,
    user: Text,
    namespace: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Cluster {
    pub server: Text,
    pub certificate_authority: Text,
    pub certificate_authority_data: Text,
    pub insecure_skip_tls_verify: Option<bool>,
    pub tls_server_name: Text,
    pub proxy_url: Text,
    #[serde(deserialize_with = "list")]
    pub extensions: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct User {
    pub token: Text,
    #[serde(rename = "tokenFile")]
    pub token_file: Text,
    pub username: Text,
    pub password: Text,
    pub client_certificate: Text,
    pub client_certificate_data: Text,
    pub client_key: Text,
    pub client_key_data: Text,
    pub r#as: Text,
    pub as_uid: Text,
    pub as_groups: Option<Vec<String>>,
    pub as_user_extra: Option<HashMap<String, Vec<String>>>,
    pub exec: Option<Exec>,
    pub auth_provider: Option<AuthProvider>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exec {
    pub api_version: Text,
    pub command: Text,
    #[serde(deserialize_with = "list")]
    pub args: Vec<Text>,
    #[serde(deserialize_with = "list")]
    pub env: Vec<HashMap<String, Text>>,
    pub install_hint: Text,
    pub interactive_mode: Text,
    pub provide_cluster_info: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AuthProvider {
    pub name: Text,
    pub config: Option<HashMap<String, Text>>,
}

/// Never an empty string.
#[derive(Default, PartialEq)]
pub struct Text(pub Option<String>);

/// What one context names.
pub struct Selected {
    pub cluster: Cluster,
    pub user: User,
    pub namespace: Option<String>,
}

impl Kubeconfig {
    /// Adds a file. The first entry with a name wins whole, and so does the first `current-context`.
    pub fn add(&mut self, path: &Path) -> Result<()> {
        let documents = yaml::parse_all::<Self>(&Zeroizing::new(files::read(path)?));
        let absolute = path::absolute(path).with_context(|| format!("cannot read {}", shown(path)))?;
        for mut next in documents.map_err(|why| anyhow!("{} is not a valid kubeconfig: {why}", shown(path)))? {
            next.resolve_paths(absolute.parent().unwrap_or(&absolute));
            self.current_context.0 = self.current_context.0.take().or(next.current_context.0);
            self.contexts.extend(next.contexts);
            self.clusters.extend(next.clusters);
            self.users.extend(next.users);
        }
        Ok(())
    }

    /// The named context, or else the current one.
    pub fn select(self, context: Option<&str>) -> Result<Selected> {
        let first = self.contexts.iter().find_map(|entry| entry.name.0.as_deref());
        let name = context.or(self.current_context.0.as_deref()).with_context(|| match first {
            Some(first) => format!("it has no current-context: run `kubectl config use-context {}`", quoted(first)),
            None => "it has no context: is it the right file?".to_owned(),
        })?;
        let context = take(self.contexts, "context", name)?.context.unwrap_or_default();
        let cluster = context.cluster.0.with_context(|| format!("the context {} names no cluster", quoted(name)))?;
        // As with kubectl, a user that is left out or not listed is anonymous.
        let user = self.users.into_iter().find(|entry| entry.name == context.user).and_then(|entry| entry.user);
        Ok(Selected {
            cluster: take(self.clusters, "cluster", &cluster)?.cluster.unwrap_or_default(),
            user: user.unwrap_or_default(),
            namespace: context.namespace.0,
        })
    }

    /// A path is relative to the file that names it. A command with no slash is looked up in `PATH`.
    fn resolve_paths(&mut self, folder: &Path) {
        let resolve = |text: &mut Text| {
            text.0 = text.0.take().map(|path| folder.join(path).to_string_lossy().into_owned());
        };
        for cluster in self.clusters.iter_mut().filter_map(|entry| entry.cluster.as_mut()) {
            resolve(&mut cluster.certificate_authority);
        }
        for user in self.users.iter_mut().filter_map(|entry| entry.user.as_mut()) {
            let command = user.exec.as_mut().map(|exec| &mut exec.command);
            let command = command.filter(|command| command.0.as_ref().is_some_and(|command| command.contains('/')));
            let paths = [&mut user.token_file, &mut user.client_certificate, &mut user.client_key];
            paths.into_iter().chain(command).for_each(resolve);
        }
    }
}

fn take(mut entries: Vec<Entry>, kind: &str, name: &str) -> Result<Entry> {
    if let Some(position) = entries.iter().position(|entry| entry.name.0.as_deref() == Some(name)) {
        return Ok(entries.swap_remove(position));
    }
    let near = nearest(name, entries.iter().filter_map(|entry| entry.name.0.as_deref()));
    let hint = near.map(|near| format!("; did you mean {}?", quoted(near))).unwrap_or_default();
    Err(anyhow!("it has no {kind} {}{hint}", quoted(name)))
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::<String>::deserialize(deserializer)?.filter(|text| !text.is_empty())))
    }
}
