//! One thing that agents may do: a row of the table, or an entry of `agentGrants`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    request::{Request, Resource},
    table::{self, Row},
};
use crate::domain::text::quoted;

const PLACEHOLDER: &str = "<cluster>";

/// Like a rule of a ClusterRole. In `namespaces` and `resourceNames`, `<cluster>` stands for the agent's cluster.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "AgentGrant")]
pub struct Grant {
    pub verbs: Vec<String>,
    /// `""` is the core group.
    #[serde(default)]
    pub api_groups: Vec<String>,
    /// Such as `works` or `works/status`.
    #[serde(default)]
    pub resources: Vec<String>,
    /// Default: every namespace, and the whole cluster at once.
    #[serde(default)]
    pub namespaces: Vec<String>,
    /// Default: every name. The name in a `create` is checked by the admission webhook.
    #[serde(default)]
    pub resource_names: Vec<String>,
    /// Paths, in place of resources. One may end in `*`.
    #[serde(default, rename = "nonResourceURLs")]
    pub non_resource_urls: Vec<String>,
    /// Why agents have it.
    #[serde(skip)]
    pub purpose: String,
}

impl Grant {
    /// Refuses an operator's grant that would do nothing, or not what it seems to.
    pub fn check(&self) -> Result<(), String> {
        let for_resources = [&self.api_groups, &self.resources, &self.namespaces, &self.resource_names];
        let is_complete = match self.non_resource_urls.is_empty() {
            true => !self.api_groups.is_empty() && !self.resources.is_empty(),
            false => for_resources.iter().all(|list| list.is_empty()),
        };
        if self.verbs.is_empty() || !is_complete {
            return Err("give verbs, and either apiGroups with resources, or nonResourceURLs alone".to_owned());
        }
        if self.verbs.iter().any(|verb| verb.starts_with("impersonate")) {
            return Err("no agent may impersonate: it could become another cluster's agent".to_owned());
        }
        if let Some(path) = self.non_resource_urls.iter().find(|path| !path.starts_with('/') && *path != "*") {
            return Err(format!("the path {} must start with /", quoted(path)));
        }
        // Wildcards are refused: `<cluster>-*` would give the cluster `eu` what belongs to `eu-west`.
        let is_invalid =
            |name: &&String| name.is_empty() || name.replace(PLACEHOLDER, "").contains(|c| "*?<>{}$".contains(c));
        match self.namespaces.iter().chain(&self.resource_names).find(is_invalid) {
            Some(name) => Err(format!(
                "{} is not a name: {PLACEHOLDER} is the only placeholder, and for every name, leave the list out",
                quoted(name)
            )),
            None => Ok(()),
        }
    }

    /// With the placeholder filled in.
    pub fn for_cluster(&self, cluster: &str) -> Self {
        let fill = |names: &[String]| names.iter().map(|name| name.replace(PLACEHOLDER, cluster)).collect();
        Self { namespaces: fill(&self.namespaces), resource_names: fill(&self.resource_names), ..self.clone() }
    }

    pub(super) fn of_row((purpose, _, groups, resources, verbs, namespaces, names): Row) -> Self {
        Self {
            verbs: words(verbs),
            api_groups: groups.split(' ').map(|group| if group == table::CORE { "" } else { group }.into()).collect(),
            resources: words(resources),
            namespaces: words(namespaces),
            resource_names: words(names),
            non_resource_urls: Vec::new(),
            purpose: purpose.to_owned(),
        }
    }

    pub(super) fn discovery() -> Self {
        let purpose = "discover the API".to_owned();
        Self { verbs: words("get"), non_resource_urls: words(table::DISCOVERY), purpose, ..Self::default() }
    }

    /// A `create` comes with no name, so it passes here, and admission asks again with [`Grant::has_name`].
    pub(super) fn allows(&self, cluster: &str, request: &Request<'_>) -> bool {
        match request {
            Request::Path { verb, path } => has(&self.verbs, verb) && self.has_path(path),
            Request::Resource(asked) => {
                let is_unnamed_yet = asked.verb == "create" && asked.name.is_empty() && asked.subresource.is_empty();
                self.is_about(asked)
                    && has(&self.verbs, asked.verb)
                    && names(&self.namespaces, cluster, asked.namespace)
                    && (is_unnamed_yet || self.has_name(cluster, asked.name))
            }
        }
    }

    pub(super) fn has_name(&self, cluster: &str, name: &str) -> bool {
        names(&self.resource_names, cluster, name)
    }

    /// Whether the grant covers this API group and resource, whatever the verb, the namespace and the name.
    pub(super) fn is_about(&self, asked: &Resource<'_>) -> bool {
        let is_it = |entry: &String| {
            let (resource, subresource) = entry.split_once('/').unwrap_or((entry, ""));
            entry == "*" || ([asked.resource, "*"].contains(&resource) && subresource == asked.subresource)
        };
        has(&self.api_groups, asked.group) && self.resources.iter().any(is_it)
    }

    /// The apiserver asks about the path as it was sent, and whoever serves it may resolve a `..` later. So a path with
    /// `..` never matches.
    fn has_path(&self, path: &str) -> bool {
        let matches = |url: &String| url.strip_suffix('*').map_or(url == path, |prefix| path.starts_with(prefix));
        self.non_resource_urls.iter().any(matches) && !path.split('/').any(|segment| segment == "..")
    }
}

fn words(list: &str) -> Vec<String> {
    list.split_whitespace().map(str::to_owned).collect()
}

fn has(list: &[String], word: &str) -> bool {
    list.iter().any(|entry| entry == word || entry == "*")
}

fn names(patterns: &[String], cluster: &str, name: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| matches_pattern(pattern, cluster, name))
}

/// `?` matches one letter or digit and never a dash, so a name that matches `<cluster>-?????` belongs to only one
/// cluster.
fn matches_pattern(pattern: &str, cluster: &str, name: &str) -> bool {
    let mut rest = name.bytes();
    let mut take = |wanted: u8| {
        rest.next().is_some_and(|byte| if wanted == b'?' { byte.is_ascii_alphanumeric() } else { byte == wanted })
    };
    let mut pieces = pattern.split(PLACEHOLDER);
    let first = pieces.next().unwrap_or_default().bytes();
    first.chain(pieces.flat_map(|piece| cluster.bytes().chain(piece.bytes()))).all(&mut take) && rest.next().is_none()
}
