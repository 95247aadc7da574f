//! What every decision knows of the request that asked for it.

use std::{net::IpAddr, sync::Arc};

use serde::Serialize;

use super::{LiveConfig, config::Config};
use crate::infra::{
    net::listener::Account,
    observe::audit::{self, AuditStalled, Refused},
};

/// One request. It keeps the config that was in force when it came, so a reload never changes the rules halfway.
#[derive(Clone)]
pub struct Context {
    pub live: Arc<LiveConfig>,
    pub request_id: String,
    /// The caller's address, as far as the config's `trustedProxies` let it be known.
    pub address: IpAddr,
    /// What its connection holds of the memory for connections.
    pub account: Arc<Account>,
}

impl Context {
    pub fn config(&self) -> &Config {
        &self.live.config
    }

    /// Writes an audit line about an administrator's request. `fields` must serialize as a map.
    pub fn audit(&self, event: &'static str, fields: impl Serialize) {
        audit::note(event, &self.line(fields));
    }

    /// Writes an audit line about something that a tenant did, within its namespace's share of the buffer.
    pub fn audit_for(&self, namespace: &str, event: &'static str, fields: impl Serialize) {
        audit::note_for(namespace, event, &self.line(fields));
    }

    /// Like [`Self::audit_for`], for something that must not happen unless its line is written.
    pub fn require_audit(
        &self,
        namespace: &str,
        event: &'static str,
        fields: impl Serialize,
    ) -> Result<(), AuditStalled> {
        audit::require_for(namespace, event, &self.line(fields))
    }

    /// Writes the line of a refusal, unless the caller has had too many, and says whether it did. `name` tells the
    /// caller from others at its address, and is empty for a stranger.
    pub fn audit_refusal(&self, name: &[&str], event: &'static str, fields: impl Serialize) -> bool {
        audit::refusal(Refused { address: self.address, name }, event, &self.line(fields))
    }

    fn line<T: Serialize>(&self, fields: T) -> impl Serialize {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Line<'a, T> {
            request_id: &'a str,
            address: IpAddr,
            config: &'a str,
            #[serde(flatten)]
            fields: T,
        }
        Line { request_id: &self.request_id, address: self.address, config: &self.config().hash, fields }
    }
}
