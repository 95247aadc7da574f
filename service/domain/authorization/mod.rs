//! What a karmada-agent or a confined token may do. Which agent owns an object is decided from names alone, so nothing
//! has to be looked up.

pub mod admission;
mod confinement;
mod grant;
pub mod guard;
mod policy;
mod request;
mod table;
#[cfg(test)]
mod tests;
pub mod work;

pub use self::{
    grant::Grant,
    policy::{Agent, AgentPolicy},
    request::{Request, Resource},
};
pub use crate::domain::karmada::{AGENTS as GROUP, RBAC_GENERATOR, USER_PREFIX};
use crate::domain::tokens::TokenFacts;

#[derive(Debug, PartialEq)]
pub enum Verdict<'p> {
    Allow(&'p Grant),
    /// With the reason, for whoever made the request.
    Deny(String),
    /// The next authorizer decides.
    NoOpinion,
}

/// Decides for a user whose Brevet token, if there is one, is known to work. `agents` is `None` for a cluster without
/// `agents: true`.
pub fn decide<'p>(
    agents: Option<&'p AgentPolicy>,
    username: &str,
    token: Option<&TokenFacts<'_>>,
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
