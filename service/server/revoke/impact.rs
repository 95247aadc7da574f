//! What a revocation kills, as far as the inventory can tell.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Selection;
use crate::{domain::revocation::Selector, server::inventory::Incomplete};

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Impact {
    /// How many live tokens it kills. If `incomplete` is not empty, there may be more.
    pub matched: u64,
    /// How many subjects hold them.
    pub subjects: u64,
    /// Whose they are: the 20 with the most.
    pub holders: Vec<Share>,
    /// Where they work: the 20 clusters with the most.
    pub clusters: Vec<ClusterShare>,
    /// How many more tokens it names that have not expired, but were dead already.
    pub already_dead: u64,
    /// If it names no token: what may have been meant.
    pub suggestions: Vec<Suggestion>,
    /// Reasons to think twice.
    pub cautions: Vec<Caution>,
    /// The periods in which tokens may be missing from the count. The revocation kills those too.
    pub incomplete: Vec<Incomplete>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Share {
    pub trust: String,
    pub subject: String,
    pub username: String,
    pub target: String,
    pub cluster: Option<String>,
    pub tokens: u64,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct ClusterShare {
    /// Null for the tokens that work at no cluster.
    pub cluster: Option<String>,
    pub tokens: u64,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Suggestion {
    /// Words that follow "did you mean".
    pub text: String,
    pub selection: Selection,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Caution {
    /// karmada, manySubjects, locksOut or olderReplicas.
    pub kind: String,
    pub detail: String,
}

impl From<&Selector> for Suggestion {
    fn from(selector: &Selector) -> Self {
        let text = match selector {
            Selector::Subject { trust, subject } => format!("the subject `{subject}` of {trust}"),
            Selector::Username { username, .. } => format!("the user name `{username}`"),
            Selector::Target { namespace, secret, .. } => format!("the target `{namespace}/{secret}`"),
            other => format!("the {} `{}`", other.kind(), other.as_deref().name()),
        };
        let at = selector.as_deref().narrowed_to().map(|cluster| format!(" at {cluster}")).unwrap_or_default();
        Self { text: text + &at, selection: Selection::of(selector) }
    }
}
