//! Introspection: whether a token works, asked by its holder or by a service that is no apiserver.

use serde_json::json;

use super::{
    Server,
    context::Context,
    verify::{Rejection, definite},
};
use crate::domain::tokens::Claims;

#[derive(Debug, thiserror::Error)]
pub enum IntrospectError {
    #[error(
        "the bearer must be a live token for brevet/introspect, brevet/auditor or brevet/admin, or the token itself"
    )]
    Unauthorized,
    #[error("too busy: try again")]
    Shed,
    #[error(transparent)]
    Unsure(#[from] Rejection),
}

impl Server {
    /// The token's claims if it works, and `None` if it does not.
    pub async fn introspect(
        &self,
        context: &Context,
        bearer: Option<&str>,
        token: &str,
    ) -> Result<Option<Claims>, IntrospectError> {
        let _place = match self.recall(token) {
            Some(_) => None,
            None => Some(self.exchanges_in_flight.enter(context).await.ok_or(IntrospectError::Shed)?),
        };
        if bearer != Some(token) {
            let asker = definite(self.verify(context, bearer.unwrap_or_default()).await)?;
            if !asker.is_some_and(|asker| {
                ["introspect", "admin", "auditor"].iter().any(|role| asker.facts().is_for_brevet(role))
            }) {
                let error = IntrospectError::Unauthorized;
                context.audit_refusal(
                    &[],
                    "caller.refused",
                    json!({"route": "introspect", "reason": error.to_string()}),
                );
                return Err(error);
            }
        }
        Ok(definite(self.verify(context, token).await)?.map(|token| token.claims.clone()))
    }
}
