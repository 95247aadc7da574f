//! What authorization cannot see of an agent's request: the name of a new object, and what is in an object.

use super::{
    Agent, AgentPolicy, GROUP, Request, Resource, USER_PREFIX,
    table::{CSR_GROUP, CSRS},
    work::Work,
};
use crate::domain::text::quoted;

const SIGNER: &str = "kubernetes.io/kube-apiserver-client";

/// What matters in a new object, beyond its name.
#[derive(Debug)]
pub enum Content {
    Secret {
        kind: String,
    },
    /// The error says why the CSR is malformed or ambiguous.
    Csr(Result<Csr, String>),
    Work(Box<Work>),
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

pub fn is_work(resource: &Resource<'_>) -> bool {
    (resource.group, resource.resource, resource.subresource) == ("work.karmada.io", "works", "")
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
        Content::Work(work) => work.flaw(None),
        Content::Secret { .. } | Content::Other => None,
    };
    why.map_or(Ok(()), |why| Err(format!("the agent of {} may not {request}: {why}", agent.cluster)))
}

/// A patch, too, reaches admission as the whole new object.
pub fn admit_work_update(agent: Agent<'_>, updated: Resource<'_>, new: &Work, old: &Work) -> Result<(), String> {
    let refusal = |why| format!("the agent of {} may not {}: {why}", agent.cluster, Request::Resource(updated));
    new.flaw(Some(old)).map(refusal).map_or(Ok(()), Err)
}

/// An agent deletes only the Works in which it reported EndpointSlices.
///
/// `karmadactl unregister` signs in as the agent, deletes every Work, and only then learns that it may not delete the
/// Cluster. This stops it before the member has lost its workloads.
pub fn admit_work_deletion(agent: Agent<'_>, work: &Work) -> Result<(), String> {
    if work.holds_only_slices() {
        return Ok(());
    }
    let member = agent.cluster;
    Err(format!(
        "the agent of {member} may not delete a Work of the control plane's: to remove it, run `brevet leave {member}`"
    ))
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
