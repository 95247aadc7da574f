//! What authorization cannot see of an agent's `create`: the object's name, and what is in it.

use super::{
    Agent, AgentPolicy, GROUP, Request, Resource, USER_PREFIX,
    table::{CSR_GROUP, CSRS},
};
use crate::support::text::quoted;

const SIGNER: &str = "kubernetes.io/kube-apiserver-client";

/// What matters in a new object, beyond its name.
#[derive(Debug)]
pub enum Content {
    Secret {
        kind: String,
    },
    /// The error is why the request cannot be read beyond doubt.
    Csr(Result<Csr, String>),
    Other,
}

#[derive(Clone, Debug)]
pub struct Csr {
    pub signer: String,
    pub common_name: String,
    pub organizations: Vec<String>,
    pub has_alternative_names: bool,
}

pub fn is_secret(created: &Resource<'_>) -> bool {
    (created.group, created.resource, created.subresource) == ("", "secrets", "")
}

pub fn is_csr(created: &Resource<'_>) -> bool {
    (created.group, created.resource, created.subresource) == (CSR_GROUP, CSRS, "")
}

/// `created` has the object's own name, which is final by now even if it came from `generateName`.
pub fn admit(policy: &AgentPolicy, agent: Agent<'_>, created: Resource<'_>, content: &Content) -> Result<(), String> {
    let request = Request::Resource(created);
    policy.find(agent, &request, |grant| grant.has_name(agent.cluster, created.name))?;
    let why = match content {
        // The controller manager would fill a service-account-token Secret with a token that never expires.
        Content::Secret { kind } if !["", "Opaque"].contains(&kind.as_str()) => {
            Some(format!("its type must be Opaque, not {}", quoted(kind)))
        }
        Content::Csr(Err(why)) => Some(why.clone()),
        Content::Csr(Ok(csr)) => csr.flaw(agent),
        Content::Secret { .. } | Content::Other => None,
    };
    why.map_or(Ok(()), |why| Err(format!("the agent of {} may not {request}: {why}", agent.cluster)))
}

impl Csr {
    /// An agent may ask only for the identity that it has.
    fn flaw(&self, agent: Agent<'_>) -> Option<String> {
        let user = [USER_PREFIX, agent.cluster].concat();
        if self.common_name != user || self.organizations != [GROUP] {
            Some(format!("the subject must be exactly CN={user}, O={GROUP}"))
        } else if self.has_alternative_names {
            Some("it must have no alternative names".to_owned())
        } else {
            (self.signer != SIGNER).then(|| format!("its signer must be {SIGNER}"))
        }
    }
}
