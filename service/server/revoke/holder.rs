//! Revoking a token at the wish of whoever holds it, which needs no sign-in.

use super::{RevokeError, Revoker};
use crate::{
    domain::{
        revocation::{Effect, Selector},
        tokens::VERSION,
    },
    infra::clock,
    server::{Server, context::Context, store::NewEntry},
};

impl Server {
    /// Succeeds too for a token that never worked, as RFC 7009 asks.
    pub async fn revoke_held(&self, context: &Context, token: String) -> Result<(), RevokeError> {
        // 1. Could any replica still accept it?
        let Some(token) = self.identify(context, token).await? else { return Ok(()) };
        let (tenant, claims) = (token.tenant(), &token.claims);
        if self.is_dead_for_good(&token) {
            return Ok(());
        }

        // 2. Wait for the namespace's turn, in which its subjects alternate. Each caller then sees what the one before
        //    it wrote, so a token makes one entry however often it is sent.
        let mut ticket = self.tenant_writes.join(tenant).await?;
        if self.is_dead_for_good(&token) {
            return Ok(());
        }

        // 3. Keep the namespace's pace, wait among the other namespaces, and store it.
        let _writer = self.tenant_writes.proceed(&mut ticket, tenant.namespace, claims.exp - clock::now()).await?;
        let reason = Some("revoked by its holder".to_owned());
        let entry = NewEntry::new(Selector::Token(claims.jti.clone()), Effect::Kill, &claims.sub, reason);
        let by = Revoker::Holder { namespace: tenant.namespace };
        // Of a token of another version, the cluster is not known.
        let token_cluster = (claims.brevet.v == VERSION).then(|| claims.brevet.cluster.clone().unwrap_or_default());
        self.revoke(context, by, NewEntry { expires: Some(claims.exp), token_cluster, ..entry }).await.map(drop)
    }
}
