//! All of the config that one cluster's followers get.

use std::time::Duration;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use crate::domain::{
    authorization::{Agent, Grant, guard::Guard},
    policy::Cluster,
    revocation::{Blocks, Digest, Selector},
    time::Span,
    tokens::{FOLLOW, OWN_TRUST, TokenFacts},
};

/// A key that a follower does not know may be a rule, so it then reads no further.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct View {
    pub issuer: String,
    pub accepts: Vec<String>,
    pub authorizes: bool,
    pub audit_only: bool,
    pub proxied: bool,
    pub agents: Option<Agents>,
    pub staleness: Staleness,
    /// The trusts whose tokens can be for this cluster, and the config's blocks that can match those.
    pub trusts: Vec<Digest>,
    pub blocks: Vec<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agents {
    pub register: bool,
    pub grants: Vec<Grant>,
    pub guard: Guard,
}

/// How long ago the database may last have confirmed the log, for a yes to one cluster's tokens.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Staleness {
    pub tokens: Span,
    /// For those of karmada-agents.
    pub agents: Span,
}

/// What a view says about tokens, ready for use.
pub struct Rules {
    pub cluster: Cluster,
    pub trusts: FedTrusts,
    pub blocks: Blocks,
}

#[derive(Default)]
pub struct FedTrusts(HashSet<Digest>);

impl View {
    pub fn rules(&self, cluster: &str) -> Result<Rules, String> {
        let accepts = self.accepts.iter().map(|pattern| pattern.parse()).collect::<Result<_, _>>()?;
        Ok(Rules {
            cluster: Cluster { name: cluster.to_owned(), accepts, authorizes: self.authorizes },
            trusts: FedTrusts(self.trusts.iter().copied().collect()),
            blocks: self.blocks.iter().copied().collect(),
        })
    }
}

impl FedTrusts {
    pub fn has(&self, name: &str) -> bool {
        name == OWN_TRUST || (!self.0.is_empty() && self.0.contains(&Selector::Trust(name).digest()))
    }
}

impl Staleness {
    pub fn of(self, token: &TokenFacts<'_>) -> Duration {
        match Agent::of(token.username, true) {
            // The feed must last for as long as any token that it is about.
            _ if token.is_for_brevet(FOLLOW) => self.longest(),
            Some(_) => self.agents.0,
            None => self.tokens.0,
        }
    }

    pub fn longest(self) -> Duration {
        self.tokens.max(self.agents).0
    }

    pub fn shortest(self) -> Duration {
        self.tokens.min(self.agents).0
    }
}
