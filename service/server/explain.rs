//! Explaining an exchange without making it: what the config says, and what only the database knows besides.

use super::{
    Server,
    config::explain::{self, Explanation, Grant, Question},
    roles::{AdminError, Operator},
    store::StoreError,
};
use crate::{
    domain::{
        targets::{Name, Wanted},
        tokens::TokenFacts,
    },
    infra::clock,
};

impl Server {
    pub async fn explain(&self, operator: &Operator, question: &Question) -> Result<Explanation, AdminError> {
        let (_turn, config) = (self.begin_reading_all(operator, "explain").await?, operator.config());
        let owner = match question.target.parse() {
            Ok(Wanted { name: Name::Flat(audience), .. }) => self.store.owner_of(&audience).await?,
            _ => None,
        };
        let mut answer = explain::explain(config, question, owner.as_ref()).map_err(AdminError::Invalid)?;
        if let Some(grant) = &answer.grant
            && let Some(obstacle) = obstacle(self, question, grant).await?
        {
            (answer.allowed, answer.reason) = (false, format!("{}, but {obstacle}", answer.reason));
        }
        Ok(answer)
    }
}

/// What would refuse an exchange that policy allows: a block, the subject's cutoff, or the audience's owner.
async fn obstacle(server: &Server, question: &Question, grant: &Grant) -> Result<Option<String>, StoreError> {
    let claim = |name: &str| question.claims.get(name);
    let (trust, subject) = (&question.trust, claim("sub").and_then(|sub| sub.as_str()).unwrap_or_default());
    let time = |name: &str| claim(name).and_then(|time| time.as_f64()).map(|time| time as i64);
    // As in an exchange, the time of a person's sign-in counts too.
    let has_login = server.live().config.trusts.named(trust).is_some_and(|trust| trust.login.is_some());
    let issued_at =
        time("iat").unwrap_or(clock::now()).min(time("auth_time").filter(|_| has_login).unwrap_or(i64::MAX));
    let token = TokenFacts {
        id: "",
        key: "",
        trust,
        subject,
        username: &grant.username,
        namespace: grant.target.namespace(),
        secret: grant.target.secret(),
        cluster: grant.cluster.as_deref(),
        rule: &grant.rule,
        position: i64::MAX,
        expires: i64::MAX,
        confined: grant.confined,
    };
    if let Err(refusal) = server.mirror.peek(|index| {
        server
            .live()
            .config
            .check_revocations(index, &token)
            .and_then(|()| index.check_cutoff(trust, subject, Some(issued_at)))
    }) {
        return Ok(Some(refusal.to_string()));
    }
    let owner = server.store.owner_of(&grant.audience).await?.filter(|owner| *owner != grant.target);
    Ok(owner.map(|owner| format!("the audience belongs to {owner}")))
}
