//! Who is using the admin API, and what that role may do.
//!
//! Each function of the [`Server`] that an operator can reach takes an [`Operator`], checks its role and writes the
//! audit line of its success. Its caller passes a failure through [`Operator::refuse`].

mod error;
mod turns;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

pub(super) use self::turns::Readers;
pub use self::{error::AdminError, turns::Turn};
use super::{
    Server,
    config::Config,
    context::Context,
    fair_queue::Tenant,
    verify::{Rejection, VerifiedToken},
};
use crate::domain::{roles::AdminRole, targets::BREVET, text::quoted, time::rfc3339};

/// One request from the holder of a live token for one of the roles. Only [`Server::sign_in`] makes one.
pub struct Operator {
    pub context: Context,
    token: Arc<VerifiedToken>,
    role: AdminRole,
}

/// Whom a token signs in.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SignedIn {
    pub username: String,
    pub trust: String,
    pub subject: String,
    pub role: AdminRole,
    /// Only for a tenant: the namespaces that it looks after.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Vec<String>>,
    pub expires_at: String,
}

impl Server {
    /// Audits a refusal.
    pub async fn sign_in(&self, context: Context, bearer: &str) -> Result<Operator, AdminError> {
        const WANTED: &str = "the bearer must be a live token for brevet/admin, brevet/auditor or brevet/tenant";
        let (error, token) = match self.verify(&context, bearer).await {
            Ok(token) => match AdminRole::of(&token.facts()) {
                Some(role) => {
                    let operator = Operator { context, token, role };
                    // A tenant's many subjects must not get as many shares of the memory for connections.
                    let name = if role == AdminRole::Tenant { operator.share() } else { operator.name() };
                    operator.context.account.identify((role.name(), name));
                    return Ok(operator);
                }
                None => (
                    AdminError::Forbidden(format!("{WANTED}, and this one is for {}", token.facts().target())),
                    Some(token),
                ),
            },
            Err(Rejection::Foreign) => (AdminError::NotSignedIn(WANTED.to_owned()), None),
            Err(Rejection::Invalid(why)) => (AdminError::NotSignedIn(format!("{WANTED}, but {why}")), None),
            Err(unsure) => (AdminError::unavailable(unsure), None),
        };
        let (by, jti) = token.as_ref().map(|token| (&token.claims.sub, &token.claims.jti)).unzip();
        let line = json!({"by": by, "byJti": jti, "reason": error.to_string()});
        context.audit_refusal(by.map(String::as_str).as_slice(), "admin.refused", line);
        Err(error)
    }

    /// Starts a reading of something that is no one tenant's, such as the keys or the rules.
    pub async fn begin_reading_all(&self, operator: &Operator, what: &'static str) -> Result<Turn<'_>, AdminError> {
        operator.require(&[AdminRole::Admin, AdminRole::Auditor])?;
        self.begin_reading(operator, what).await
    }

    /// Starts a reading that the caller keeps within [`Operator::namespaces`].
    pub(super) async fn begin_reading(&self, operator: &Operator, what: &'static str) -> Result<Turn<'_>, AdminError> {
        let turn = self.wait_for_turn(operator).await?;
        operator.audit("admin.read", json!({ "what": what }));
        Ok(turn)
    }

    pub(super) async fn wait_for_turn(&self, operator: &Operator) -> Result<Turn<'_>, AdminError> {
        if operator.role == AdminRole::Admin {
            return Ok(Turn::default());
        }
        self.readers.wait(operator.as_tenant(operator.share())).await
    }
}

impl Operator {
    pub fn role(&self) -> AdminRole {
        self.role
    }

    pub fn token(&self) -> &VerifiedToken {
        &self.token
    }

    pub fn name(&self) -> &str {
        &self.token.claims.sub
    }

    pub fn config(&self) -> &Config {
        self.context.config()
    }

    /// A tenant's namespaces. `None` for the roles that see all.
    pub fn namespaces(&self) -> Option<&[String]> {
        (self.role == AdminRole::Tenant).then_some(&self.token.claims.brevet.namespaces)
    }

    pub fn sees(&self, namespace: &str) -> bool {
        self.namespaces().is_none_or(|own| own.iter().any(|own| own == namespace))
    }

    pub fn signed_in(&self) -> SignedIn {
        let claims = &self.token.claims;
        SignedIn {
            username: claims.sub.clone(),
            trust: claims.brevet.trust.clone(),
            subject: claims.brevet.subject.clone(),
            role: self.role,
            namespaces: self.namespaces().map(<[_]>::to_vec),
            expires_at: rfc3339(claims.exp),
        }
    }

    pub fn require(&self, roles: &[AdminRole]) -> Result<(), AdminError> {
        if roles.contains(&self.role) {
            return Ok(());
        }
        let wanted: Vec<_> = roles.iter().map(|role| role.target()).collect();
        let (wanted, held) = (wanted.join(" or "), self.role.target());
        Err(AdminError::Forbidden(format!("this takes a token for {wanted}, and this one is for {held}")))
    }

    /// The answer is the same whether the namespace has any token or not.
    pub fn require_namespace(&self, namespace: &str) -> Result<(), AdminError> {
        if self.sees(namespace) { Ok(()) } else { Err(AdminError::Forbidden(self.not_yours(namespace))) }
    }

    pub fn not_yours(&self, namespace: &str) -> String {
        let own = match self.namespaces().unwrap_or_default() {
            [] => "you have none".to_owned(),
            own if own.len() > 10 => format!("yours are {}, and {} more", own[..10].join(", "), own.len() - 10),
            own => format!("yours are {}", own.join(", ")),
        };
        format!("{} is not one of your namespaces: {own}", quoted(namespace))
    }

    /// `fields` must be a JSON object. Only an administrator's lines use the room that is kept for changes.
    pub fn audit(&self, event: &'static str, fields: Value) {
        match self.role {
            AdminRole::Admin => self.context.audit(event, self.signed(fields)),
            _ => self.context.audit_for(self.share(), event, self.signed(fields)),
        }
    }

    /// Audits a failure, and returns as much of it as this operator may know.
    pub fn refuse(&self, error: AdminError) -> AdminError {
        let line = json!({"reason": error.to_string()});
        match self.role {
            AdminRole::Admin => self.audit("admin.refused", line),
            _ => drop(self.context.audit_refusal(&[self.name()], "admin.refused", self.signed(line))),
        }
        match error {
            // The cause may name the database's hosts and roles.
            AdminError::Unavailable(_) if self.role == AdminRole::Tenant => {
                AdminError::unavailable("Brevet could not finish this, and its audit log says why: try again")
            }
            error => error,
        }
    }

    pub(super) fn as_tenant<'a>(&'a self, namespace: &'a str) -> Tenant<'a> {
        let origin = &self.token.claims.brevet;
        Tenant { trust: &origin.trust, subject: &origin.subject, namespace }
    }

    /// The namespace whose share of a queue or a buffer this operator uses.
    fn share(&self) -> &str {
        self.namespaces().map_or(BREVET, |own| own.first().map_or("-", String::as_str))
    }

    fn signed(&self, mut fields: Value) -> Value {
        (fields["by"], fields["byJti"]) = (self.name().into(), self.token.claims.jti.as_str().into());
        fields["byRole"] = self.role.name().into();
        fields
    }
}
