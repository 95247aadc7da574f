//! The guard: what the gate lets a karmada-agent read and write of Clusters, Services and Works.
//!
//! Karmada calls no admission webhook for a Cluster, and stores the whole of an update to its `status`. An agent could
//! so point its own Cluster at another's Secret, and have Karmada send that token to it. Only the gate sees such a body.

mod document;
mod exports;
mod fields;
mod route;
#[cfg(test)]
mod tests;
mod write;

use serde::{Deserialize, Serialize};

pub use self::{
    exports::claims,
    route::{Route, SERVICE_LABEL, route},
    write::Write,
};
use super::Agent;
pub use crate::domain::karmada::CLUSTER_API;

/// The extra by which the authorization webhook knows that a request passed the guard. A certificate has no such extra,
/// a token review never gives it, and no agent may impersonate.
pub const MARK: &str = "brevet.dev/gate";
const GUARDED: &str = "guarded";
const AUDITED: &str = "audited";

/// The guard's settings on one control plane. The gate gets them with each review of an agent's token, and refuses that
/// token if they have a key that it does not know, since the key may be a rule.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Guard {
    /// The gate marks agents' requests, and the authorization webhook denies those without the mark.
    pub via_gate: bool,
    pub audit_only: bool,
    /// What an agent may change in its Cluster, besides the status.
    fields: Vec<String>,
}

/// Why the guard does not let a request through.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Objection {
    #[error("{reason}")]
    Forbidden { reason: String, fields: Vec<String> },
    #[error("{0}")]
    Malformed(String),
    /// An encoding that the guard cannot read.
    #[error("{0}")]
    Unsupported(String),
    /// The agent wrote from an old copy. That is routine, and it tries again with a new one.
    #[error("the Cluster has been modified; apply your changes to the latest version and try again")]
    Conflict,
}

impl Guard {
    pub fn new(via_gate: bool, audit_only: bool, fields: &[String]) -> Result<Self, String> {
        fields.iter().try_for_each(|field| fields::check(field)).map_err(|why| format!("agentClusterFields: {why}"))?;
        Ok(Self { via_gate, audit_only, fields: fields.to_vec() })
    }

    /// The value that the gate gives [`MARK`]. Without `agentsViaGate` it sets none, since its role may not allow that.
    pub fn mark(&self) -> Option<&'static str> {
        self.via_gate.then_some(if self.audit_only { AUDITED } else { GUARDED })
    }

    /// For the authorization webhook. The gate may have its settings from a replica with another config, so the mark of
    /// a gate that only audits is not enough for a webhook that enforces.
    pub fn check_mark(&self, agent: Agent<'_>, mark: Option<&str>) -> Result<(), String> {
        let why = match (agent.by_token, mark) {
            _ if !self.via_gate => return Ok(()),
            (true, Some(GUARDED)) => return Ok(()),
            (true, Some(AUDITED)) if self.audit_only => return Ok(()),
            (true, Some(AUDITED)) => {
                "the gate only audits: remove auditOnly from the config of the server that it asks"
            }
            (true, _) => "point its kubeconfig at the gate; if it is there, upgrade the gate and its server's config",
            (false, _) => "the gate takes no certificate, so give it a Brevet token and point its kubeconfig there",
        };
        Err(format!("with agentsViaGate, the agent of {} must pass the gate's guard: {why}", agent.cluster))
    }
}

impl Objection {
    pub fn forbidden(reason: impl Into<String>) -> Self {
        Self::Forbidden { reason: reason.into(), fields: Vec::new() }
    }
}
