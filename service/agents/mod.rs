//! What a karmada-agent or a confined token may do. Part of the pure core: ownership follows from names alone.

pub mod admission;
mod confinement;
mod grant;
mod policy;
mod request;
mod table;
#[cfg(test)]
mod tests;

pub use self::{
    grant::Grant,
    policy::{Agent, AgentPolicy},
    request::{Request, Resource},
};
use crate::tokens::Facts;

/// An agent's user name is this and its cluster's name.
pub const USER_PREFIX: &str = "system:karmada:agent:";
pub const GROUP: &str = "system:karmada:agents";
/// Named like an agent, but it is `karmadactl register`.
pub const RBAC_GENERATOR: &str = "system:karmada:agent:rbac-generator";

#[derive(Debug, PartialEq)]
pub enum Verdict<'p> {
    Allow(&'p Grant),
    /// With the reason, for whoever made the request.
    Deny(String),
    /// The next authorizer decides.
    NoOpinion,
}

/// Decides for a user whose Brevet token, if there is one, is known to work. `agents` is `None` where they are off.
pub fn decide<'p>(
    agents: Option<&'p AgentPolicy>,
    username: &str,
    token: Option<&Facts<'_>>,
    request: &Request<'_>,
) -> Verdict<'p> {
    if let Some(token) = token.filter(|token| token.confined)
        && let Err(why) = confinement::check(token.namespace, request)
    {
        return Verdict::Deny(why);
    }
    match agents.zip(Agent::of(username, token.is_some())) {
        Some((policy, agent)) => policy.authorize(agent, request).map_or_else(Verdict::Deny, Verdict::Allow),
        None => Verdict::NoOpinion,
    }
}
