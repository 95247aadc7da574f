//! Filing an entry again that the database has lost, as in a restore. Doing so twice changes nothing.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Revocation, RevokeError, Revoker, selection};
use crate::{
    domain::{
        revocation::{Effect, HORIZON, Selector},
        roles::AdminRole,
        targets,
        time::moment,
    },
    infra::clock,
    server::{
        Server,
        keys::KeyError,
        roles::{AdminError, Operator},
        store::{Cutoff, NewEntry},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Refiling {
    /// It was missing, and is in force again.
    Filed,
    /// Its block was in force again, and has been lifted.
    Lifted,
    /// The database has it.
    Present,
    /// It is missing, and could match nothing any more.
    Obsolete,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct RefileOptions {
    /// Store nothing, and say what would happen.
    pub dry_run: bool,
    /// File an entry although it stops a replica of 0.1.0, or is a block that may have been lifted long ago.
    pub force: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Refiled {
    pub outcome: Refiling,
}

impl Server {
    /// Run it to its end even if the caller hangs up. The entry kills what has been issued until now, and not only
    /// until it was first made: no stamp tells the two apart, and the rightful holders get new tokens.
    pub async fn refile(
        &self,
        operator: &Operator,
        lost: &Revocation,
        options: RefileOptions,
    ) -> Result<Refiling, AdminError> {
        operator.require(&[AdminRole::Admin])?;
        let entry = entry_of(lost, operator.name()).map_err(AdminError::Invalid)?;
        let is_lifted = lost.lifts.is_some() || lost.lifted_by.is_some();

        // 1. Does the database have it, or have the block that it ends?
        if let Some(found) = self.store.original_or_refiled(lost.lifts.or(lost.refiles).unwrap_or(lost.id)).await? {
            if found.entry.selector != entry.selector {
                let why = format!("the database has another revocation with the id {}", found.entry.position);
                return Err(AdminError::Conflict(format!("{why}: is this file from another installation?")));
            }
            if !is_lifted || found.entry.effect != (Effect::Block { lifted_by: None }) {
                return Ok(Refiling::Present);
            }
            if !options.dry_run {
                self.end_block(operator, found.entry.position, entry.reason, None).await?;
            }
            return Ok(Refiling::Lifted);
        }

        // 2. Could it still refuse anything?
        if lost.lifts.is_some() || self.is_obsolete(&entry, lost)? {
            return Ok(Refiling::Obsolete);
        }
        // A lifted block is swept with its lift, and then looks like one that was lost.
        let swept = self.mirror.peek(|index| index.swept().position);
        if entry.effect != Effect::Kill && lost.id <= swept && !options.force {
            let why = "this block is so old that it may have been lifted and forgotten: pass --force if it must hold";
            return Err(AdminError::Conflict(why.to_owned()));
        }
        self.spare_older_replicas(&entry, options.force).await?;
        if options.dry_run {
            return Ok(Refiling::Filed);
        }
        match self.revoke(&operator.context, Revoker::Operator(operator), entry).await {
            Err(RevokeError::Key(KeyError::Unknown(_))) => Ok(Refiling::Obsolete),
            outcome => Ok(outcome.map(|_| Refiling::Filed)?),
        }
    }

    fn is_obsolete(&self, entry: &NewEntry, lost: &Revocation) -> Result<bool, AdminError> {
        let now = clock::now();
        let is_old = moment(&lost.created_at, now).map_err(AdminError::Invalid)? + HORIZON < now;
        Ok(match (&entry.selector, entry.cutoff) {
            _ if entry.effect != Effect::Kill => false,
            // A key that is newer than the backup is not in the database, so none of its tokens works.
            (Selector::Key(key), _) => self.keys.ring().get(key).is_none(),
            (Selector::Subject { trust, subject }, Some(Cutoff::At(cutoff))) => {
                is_old && self.mirror.peek(|index| index.check_cutoff(trust, subject, Some(cutoff))).is_err()
            }
            _ => is_old,
        })
    }
}

/// A trust or a cluster that has left the config is no error here: a block must hold if it comes back.
fn entry_of(lost: &Revocation, actor: &str) -> Result<NewEntry, String> {
    let mut entry = selection::entry(&lost.selection, actor)?;
    if entry.selector.kind() != lost.kind {
        return Err("its kind does not fit its fields: is it from a newer Brevet?".to_owned());
    }
    if lost.lifted_by.is_some() {
        entry.effect = Effect::Kill;
    }
    if matches!(entry.selector, Selector::Subject { .. }) && lost.lifts.is_none() {
        let fresh_from = lost.fresh_from.as_deref().ok_or("the revocation of a subject must have its freshFrom")?;
        entry.cutoff = Some(Cutoff::At(moment(fresh_from, clock::now())? - 1));
    }
    lost.tenant.as_deref().map(targets::check_namespace).transpose().map_err(|error| error.to_string())?;
    Ok(NewEntry { tenant: lost.tenant.clone(), refiles: Some(lost.refiles.unwrap_or(lost.id)), ..entry })
}
