//! Deciding an agent's request: first the denials that no grant can override, then the grants.

use super::{
    Grant, RBAC_GENERATOR, Request, Resource, USER_PREFIX,
    table::{self, CSR_GROUP, CSRS, Only},
};
use crate::domain::{
    karmada::{EXECUTION_PREFIX, IMPERSONATOR_SUFFIX},
    targets,
    text::quoted,
};

/// What the agents of one control plane may do.
#[derive(Debug)]
pub struct AgentPolicy {
    /// Whether an agent may create its own Cluster.
    pub register: bool,
    grants: Vec<(Only, Grant)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Agent<'a> {
    /// The cluster's name, taken from the user name and not yet validated.
    pub cluster: &'a str,
    /// It signed in with a Brevet token.
    pub by_token: bool,
}

impl<'a> Agent<'a> {
    /// Recognises an agent by its user name alone, as Karmada's own bindings do. If the group were required too, an
    /// agent without it would fall through to RBAC, and get those bindings' rights.
    pub fn of(username: &'a str, by_token: bool) -> Option<Self> {
        let cluster = username.strip_prefix(USER_PREFIX).filter(|_| username != RBAC_GENERATOR)?;
        Some(Self { cluster, by_token })
    }

    /// Refuses a cluster name that is invalid, or that would own another cluster's objects.
    pub fn check_name(self) -> Result<(), String> {
        let why = if targets::check_namespace(self.cluster).is_err() {
            "is not a Karmada cluster's name"
        } else if self.cluster.ends_with(IMPERSONATOR_SUFFIX) {
            "would own another cluster's impersonator Secret: rename the cluster"
        } else {
            return Ok(());
        };
        Err(format!("this agent may do nothing, since {} {why}", quoted(self.cluster)))
    }
}

impl AgentPolicy {
    /// `added` are the operator's grants.
    pub fn new(register: bool, added: &[Grant]) -> Result<Self, String> {
        let mut grants: Vec<_> = table::AGENT.into_iter().map(|row| (row.1, Grant::of_row(row))).collect();
        grants.push((Only::AnyAgent, Grant::discovery()));
        for (number, grant) in (1..).zip(added) {
            let purpose = format!("agentGrants entry {number}");
            grant.check().map_err(|why| format!("{purpose}: {why}"))?;
            grants.push((Only::AnyAgent, Grant { purpose, ..grant.clone() }));
        }
        Ok(Self { register, grants })
    }

    /// The grant that allows the request, or why none does.
    pub fn authorize(&self, agent: Agent<'_>, request: &Request<'_>) -> Result<&Grant, String> {
        self.find(agent, request, |_| true)
    }

    /// Those that [`Self::new`] was given.
    pub fn added(&self) -> Vec<Grant> {
        self.all_grants().skip(table::AGENT.len() + 1).cloned().collect()
    }

    pub fn all_grants(&self) -> impl Iterator<Item = &Grant> {
        self.grants.iter().map(|(_, grant)| grant)
    }

    /// The grants that this agent has.
    pub fn grants(&self, agent: Agent<'_>) -> impl Iterator<Item = &Grant> + use<'_> {
        let by_token = agent.by_token;
        self.grants.iter().filter_map(move |(only, grant)| match only {
            Only::AnyAgent => Some(grant),
            Only::Registering => self.register.then_some(grant),
            Only::ByCertificate => (!by_token).then_some(grant),
        })
    }

    /// Like [`AgentPolicy::authorize`], but only among the grants for which `fits` is true.
    pub(super) fn find(
        &self,
        agent: Agent<'_>,
        request: &Request<'_>,
        fits: impl Fn(&Grant) -> bool,
    ) -> Result<&Grant, String> {
        agent.check_name()?;
        let refusal = |why: &str| format!("the agent of {} may not {request}: {why}", agent.cluster);
        if let Some(why) = always_denied(agent, request) {
            return Err(refusal(why));
        }
        let found = self.grants(agent).find(|grant| grant.allows(agent.cluster, request) && fits(grant));
        found.ok_or_else(|| refusal(&self.advice(agent, request)))
    }

    /// What the agent may do with such objects, so that the reader sees which part of the request is wrong.
    fn advice(&self, agent: Agent<'_>, request: &Request<'_>) -> String {
        const ADD: &str = "if agents need this, add it to agentGrants in Brevet's config";
        let Request::Resource(asked) = request else { return ADD.to_owned() };
        let registers =
            |(only, grant): &(Only, Grant)| *only == Only::Registering && grant.allows(agent.cluster, request);
        if !self.register && self.grants.iter().any(registers) {
            return "create its Cluster for it, or set agentsRegister: true in Brevet's config".to_owned();
        }
        let near = self.grants(agent).filter(|grant| grant.is_about(asked)).map(|grant| {
            let Grant { verbs, resource_names, namespaces, .. } = grant.for_cluster(agent.cluster);
            let names = if resource_names.is_empty() { "any".to_owned() } else { resource_names.join(" or ") };
            let in_namespaces =
                if namespaces.is_empty() { String::new() } else { format!(" in {}", namespaces.join(" or ")) };
            format!("{} {names}{in_namespaces}", verbs.join("/"))
        });
        match near.collect::<Vec<_>>().join(", and ").as_str() {
            "" => ADD.to_owned(),
            near => format!("it may only {near}; {ADD}"),
        }
    }
}

/// What no grant can allow, however wide.
fn always_denied(agent: Agent<'_>, request: &Request<'_>) -> Option<&'static str> {
    let Request::Resource(asked @ Resource { namespace, .. }) = request else { return None };
    if request.impersonates() {
        Some("no agent may impersonate")
    } else if namespace.strip_prefix(EXECUTION_PREFIX).is_some_and(|owner| owner != agent.cluster) {
        Some("that namespace is another cluster's")
    } else if agent.by_token && asked.touches(CSR_GROUP, CSRS) && !["get", "list", "watch"].contains(&asked.verb) {
        Some(
            "it signed in with a token, and nothing could revoke the certificate; turn off its certRotation controller",
        )
    } else {
        None
    }
}
