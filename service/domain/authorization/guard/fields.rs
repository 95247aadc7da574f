//! The fields of a Cluster, and which of them `agentClusterFields` allows.

use std::fmt;

use crate::domain::text::{nearest, quoted};

/// These decide where Karmada connects to, and with which credential.
pub const CONNECTION: [&str; 6] =
    ["apiEndpoint", "proxyURL", "proxyHeader", "insecureSkipTLSVerification", "secretRef", "impersonatorSecretRef"];
const DESCRIPTION: [&str; 7] = ["id", "provider", "region", "zone", "zones", "taints", "resourceModels"];
const METADATA: [&str; 7] = [
    "name",
    "generateName",
    "namespace",
    "finalizers",
    "ownerReferences",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field<'a> {
    /// Beside `metadata` and `spec`.
    Top(&'a str),
    Metadata(&'a str),
    /// `labels` or `annotations`, and a key in it.
    Entry(&'static str, &'a str),
    Spec(&'a str),
}

/// Refuses an entry of `agentClusterFields` that would do nothing, or could never be safe.
pub fn check(entry: &str) -> Result<(), String> {
    const FORMS: &str = "write spec.FIELD, metadata.labels.KEY or metadata.annotations.KEY, where KEY may end in *";
    let key = entry.strip_prefix("metadata.labels.").or_else(|| entry.strip_prefix("metadata.annotations."));
    let is_key = |key: &str| {
        let start = key.strip_suffix('*').unwrap_or(key);
        !key.is_empty() && start.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
    };
    match (entry.strip_prefix("spec."), key) {
        (Some("syncMode"), _) => Err("no agent may change spec.syncMode, which makes Karmada connect to it".to_owned()),
        (Some(name), _) if allowable().any(|known| known == name) => Ok(()),
        (Some(name), _) => {
            let near = nearest(name, allowable()).unwrap_or_default();
            Err(format!("{} is not a field that the gate knows; the closest is spec.{near}", quoted(entry)))
        }
        (None, Some(key)) if is_key(key) => Ok(()),
        (None, _) => Err(format!("{} cannot be allowed: {FORMS}", quoted(entry))),
    }
}

fn allowable<'a>() -> impl Iterator<Item = &'a str> {
    CONNECTION.into_iter().chain(DESCRIPTION)
}

impl Field<'_> {
    pub fn can_be_allowed(self) -> bool {
        match self {
            Self::Entry(..) => true,
            Self::Spec(name) => allowable().any(|known| known == name),
            Self::Top(_) | Self::Metadata(_) => false,
        }
    }

    pub fn is_allowed_by(self, entries: &[String]) -> bool {
        let name = self.to_string();
        let matches = |entry: &String| entry.strip_suffix('*').map_or(*entry == name, |start| name.starts_with(start));
        self.can_be_allowed() && entries.iter().any(matches)
    }

    /// Whether every agent knows this field, so that one which leaves it out means to remove it. An agent that is older
    /// than its control plane leaves out the newer fields in every write.
    pub fn is_known_to_agents(self) -> bool {
        self.can_be_allowed()
            || self == Self::Spec("syncMode")
            || matches!(self, Self::Metadata(name) if METADATA.contains(&name))
    }
}

impl fmt::Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Top(name) => f.write_str(name),
            Self::Metadata(name) => write!(f, "metadata.{name}"),
            Self::Entry(map, key) => write!(f, "metadata.{map}.{key}"),
            Self::Spec(name) => write!(f, "spec.{name}"),
        }
    }
}
