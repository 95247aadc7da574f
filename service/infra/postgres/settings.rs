//! What a connection string asks for, checked.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sqlx::postgres::PgConnectOptions;

use super::{
    hosts::{Host, Keepalives},
    login::Login,
    tls::TlsSettings,
    url::Parameters,
};

pub struct Settings {
    pub hosts: Vec<Host>,
    pub is_shuffled: bool,
    pub wanted: Wanted,
    pub connect_timeout: Option<Duration>,
    pub keepalives: Keepalives,
    /// The user that must own the other end of a Unix socket.
    pub peer: Option<String>,
    pub tls: TlsSettings,
    pub login: Login,
}

/// `target_session_attrs`.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl Settings {
    pub fn new(given: &Parameters) -> Result<Self> {
        refuse_what_is_missing(given)?;
        let wanted = [
            ("any", Wanted::Any),
            ("read-write", Wanted::ReadWrite),
            ("read-only", Wanted::ReadOnly),
            ("primary", Wanted::Primary),
            ("standby", Wanted::Standby),
            ("prefer-standby", Wanted::PreferStandby),
        ];
        let wanted = given.choice("target_session_attrs", &wanted)?.unwrap_or(Wanted::Any);
        ensure!(
            wanted != Wanted::Standby,
            "Brevet never uses a standby, whose revocations may lag: set target_session_attrs=primary"
        );
        // sqlx knows the name of the system's user.
        let user = given.text("user").unwrap_or_else(|| PgConnectOptions::new_without_pgpass().get_username().into());
        Ok(Self {
            hosts: Host::all(given)?,
            is_shuffled: given.choice("load_balance_hosts", &[("disable", false), ("random", true)])? == Some(true),
            wanted,
            connect_timeout: given.number("connect_timeout")?.map(|seconds| Duration::from_secs(seconds.into())),
            keepalives: Keepalives::new(given)?,
            peer: given.text("requirepeer"),
            tls: TlsSettings::new(given)?,
            login: Login::new(given, user)?,
        })
    }
}

/// What libpq can do and Brevet cannot. Going on without it would give the user less than they asked for.
fn refuse_what_is_missing(given: &Parameters) -> Result<()> {
    if given.choice("gssencmode", &[("disable", false), ("prefer", false), ("require", true)])? == Some(true) {
        bail!("Brevet has no GSSAPI encryption: remove gssencmode=require, and use sslmode=verify-full");
    }
    let versions = [("3.0", false), ("3.2", true), ("latest", true)];
    given.choice("max_protocol_version", &versions)?;
    if given.choice("min_protocol_version", &versions)? == Some(true) {
        bail!("Brevet speaks version 3.0 of the protocol, as every Postgres does: remove min_protocol_version");
    }
    let is_off = |value: &str| ["0", "off", "no", "false"].contains(&value.to_lowercase().as_str());
    ensure!(given.get("replication").is_none_or(is_off), "Brevet needs an ordinary connection: remove replication");
    for (name, fix) in [
        ("scram_client_key", "give a password instead"),
        ("scram_server_key", "give a password instead"),
        ("oauth_issuer", "log in with a password or a client certificate"),
        ("oauth_client_id", "log in with a password or a client certificate"),
        ("sslkeylogfile", "it never writes its TLS keys down, so remove the parameter"),
    ] {
        ensure!(given.get(name).is_none(), "Brevet does not support {name}: {fix}");
    }
    Ok(())
}
