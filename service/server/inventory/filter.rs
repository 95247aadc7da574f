//! Which tokens a search is about, as a URL's query and as flags.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    domain::{
        targets::{self, Target},
        text::checked_name,
        time::moment,
        tokens::id,
    },
    server::{
        paging::page_size,
        roles::{AdminError, Operator},
        store::{Column, TokenQuery},
    },
};

/// A token must meet all that is given. Names are compared exactly.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams, clap::Args)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[command(about = None, long_about = None)]
pub struct Filter {
    /// One token, by its jti; JTI=… from an apiserver's audit log works too
    #[arg(long, value_name = "JTI")]
    pub token_id: Option<String>,
    /// Those from this trust's JWTs
    #[arg(long, value_name = "NAME")]
    pub trust: Option<String>,
    /// Those of this company subject
    #[arg(long, value_name = "SUB")]
    pub subject: Option<String>,
    /// Those with this user name
    #[arg(long, value_name = "NAME")]
    pub username: Option<String>,
    /// Those for this namespace/secret
    #[arg(long, value_name = "TARGET")]
    pub target: Option<String>,
    /// Those for this namespace
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// Those for this cluster
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// Those that this rule gave
    #[arg(long, value_name = "NAME")]
    pub rule: Option<String>,
    /// Those that one company JWT was exchanged for. It is far quicker together with the subject
    #[arg(long, value_name = "HEX")]
    pub subject_fingerprint: Option<String>,
    /// Those issued at or after this: a time such as 2026-01-31T12:00:00Z, a day, or how long ago, such as 2h
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,
    /// Those issued before this
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
    /// Those in this state. The default is live
    #[arg(long, value_enum)]
    #[param(inline)]
    pub state: Option<State>,
    /// 1 to 1000. Default: 100.
    #[arg(skip)]
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<i64>,
    /// The `next` of the page before.
    #[arg(skip)]
    pub cursor: Option<String>,
}

/// A token is `revoked` until it would have expired, and `expired` from then on. `all` is only for a search.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[schema(as = TokenState)]
pub enum State {
    #[default]
    Live,
    Revoked,
    Expired,
    All,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Revoked => "revoked",
            Self::Expired => "expired",
            Self::All => "all",
        }
    }

    pub(super) fn includes(self, state: Self) -> bool {
        self == state || self == Self::All
    }
}

impl Filter {
    /// `oldest_unexpired` is the earliest time of issue of a token that can still work.
    pub(super) fn query<'a>(
        &self,
        operator: &'a Operator,
        now: i64,
        oldest_unexpired: i64,
    ) -> Result<TokenQuery<'a>, AdminError> {
        let equal = self.conditions().map_err(AdminError::Invalid)?;
        let named = equal.iter().filter(|(column, _)| *column == Column::Namespace);
        named.clone().try_for_each(|(_, namespace)| operator.require_namespace(namespace))?;
        let time = |text: &Option<String>| text.as_deref().map(|text| moment(text, now)).transpose();
        let (since, until) = (time(&self.since).map_err(AdminError::Invalid)?, time(&self.until));
        let state = self.state.unwrap_or_default();
        let is_unexpired = matches!(state, State::Live | State::Revoked);
        Ok(TokenQuery {
            namespaces: operator.namespaces().filter(|_| named.count() == 0),
            from: since.unwrap_or(0).max(if is_unexpired { oldest_unexpired } else { 0 }),
            until: until.map_err(AdminError::Invalid)?,
            expires_after: is_unexpired.then_some(now),
            expired_by: (state == State::Expired).then_some(now),
            equal,
        })
    }

    /// The most items of a page, and where it starts.
    pub(super) fn page(&self) -> Result<(usize, Option<String>), AdminError> {
        if self.cursor.as_deref().is_some_and(|cursor| !id::is_well_formed(cursor)) {
            return Err(AdminError::Invalid("cursor must be the `next` of the page before".to_owned()));
        }
        Ok((page_size(self.limit)?, self.cursor.clone()))
    }

    fn conditions(&self) -> Result<Vec<(Column, String)>, String> {
        let (mut equal, token_id) = (Vec::new(), self.token_id.as_deref().map(id::pasted).transpose()?);
        for (column, field, value) in [
            (Column::Id, "tokenId", token_id.as_deref()),
            (Column::Trust, "trust", self.trust.as_deref()),
            (Column::Subject, "subject", self.subject.as_deref()),
            (Column::Username, "username", self.username.as_deref()),
            (Column::Namespace, "namespace", self.namespace.as_deref()),
            (Column::Cluster, "cluster", self.cluster.as_deref()),
            (Column::Rule, "rule", self.rule.as_deref()),
            (Column::Fingerprint, "subjectFingerprint", self.subject_fingerprint.as_deref()),
        ] {
            equal.extend(checked_name(field, value)?.map(|value| (column, value)));
        }
        if self.subject_fingerprint.as_deref().is_some_and(|hex| hex.trim().len() != 32) {
            return Err(
                "subjectFingerprint has 32 hex digits, of which tables show 8: `brevet tokens ID` shows all".into()
            );
        }
        if let Some(namespace) = &self.namespace {
            targets::check_namespace(namespace.trim()).map_err(|error| error.to_string())?;
        }
        if let Some(target) = checked_name("target", self.target.as_deref())? {
            let (pair, cluster) = target.split_once('@').map_or((&*target, None), |(pair, at)| (pair, Some(at)));
            let pair = pair.parse::<Target>().map_err(|error| error.to_string())?;
            equal
                .extend([(Column::Namespace, pair.namespace().to_owned()), (Column::Secret, pair.secret().to_owned())]);
            equal.extend(cluster.map(|cluster| (Column::Cluster, cluster.to_owned())));
        }
        Ok(equal)
    }
}
