//! Opening a connection to Postgres as libpq does, so that a connection string means to Brevet what it means to psql.
//!
//! sqlx runs the statements, but does not connect. It knows one host, ignores parameters that it does not know, adds
//! `sslrootcert` to the system's roots, and has no channel binding.

mod failure;
mod handover;
mod hosts;
mod login;
mod passfile;
mod scram;
mod settings;
mod tls;
mod url;
mod wire;

use std::{collections::VecDeque, fmt::Display, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;
use sqlx::postgres::PgConnectOptions;
use tokio::time::timeout;

pub use self::failure::{Failure, Kind};
use self::{
    hosts::{Address, Host},
    settings::{Settings, Wanted},
    tls::Mode,
    url::Parameters,
    wire::Wire,
};

/// Without `connect_timeout` libpq would wait for ever on a dead host, and never try the next.
const TIME_FOR_ONE_OF_SEVERAL: Duration = Duration::from_secs(2);
const MOST_REMEMBERED: usize = 64;

const IS_STANDBY: &str = "pg_catalog.pg_is_in_recovery()";
const IS_READ_ONLY: &str = "pg_catalog.current_setting('transaction_read_only') = 'on'";

pub struct Dialer {
    settings: Settings,
    /// The hosts and addresses that last ran out of time. They are tried last, or every new connection would wait.
    silent: Mutex<VecDeque<String>>,
}

/// Checks a connection string without reading any file, and returns the names of its parameters that have no effect.
pub fn check(text: &str) -> Result<Vec<String>> {
    let given = Parameters::parse(text)?;
    let without_effect = given.without_effect.clone();
    if given.service().is_none() {
        Settings::new(&given.with_defaults()?)?;
    }
    Ok(without_effect)
}

/// Whether a connection string leads to another machine, and nothing checks who answers there.
pub fn is_unverified(text: &str) -> bool {
    let is_open = |Dialer { settings, .. }| !settings.tls.verifies() && !settings.hosts.iter().all(Host::is_local);
    Dialer::new(text).is_ok_and(is_open)
}

impl Dialer {
    pub fn new(text: &str) -> Result<Self> {
        Ok(Self { settings: Settings::new(&Parameters::parse(text)?.with_defaults()?)?, silent: Mutex::default() })
    }

    /// A sidecar of 0.1.0 has the `application_name` `brevet`, and that is all that the servers' role can see of it. So
    /// a newer one must have another.
    pub fn for_verifier(mut self) -> Self {
        self.settings.login.call_itself_verifier();
        self
    }

    /// Finds a server and logs in. `open` makes sqlx connect with the options that it is given, and gets that session.
    pub async fn connect<T, F>(&self, open: impl FnOnce(PgConnectOptions) -> F) -> Result<T, Failure>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        let wire = match self.settings.wanted {
            Wanted::PreferStandby => match self.find(Wanted::Standby).await {
                Ok(wire) => wire,
                Err(_) => self.find(Wanted::Any).await?,
            },
            wanted => self.find(wanted).await?,
        };
        handover::hand_over(wire, open).await
    }

    /// An SQL condition that holds once a server that had to be writable no longer is. A switchover may fence the old
    /// primary in that way, and leave its connections open.
    pub fn is_fenced(&self) -> &'static str {
        if self.settings.wanted == Wanted::ReadWrite { IS_READ_ONLY } else { "FALSE" }
    }

    async fn find(&self, wanted: Wanted) -> Result<Wire, Failure> {
        let mut failures = Vec::new();
        let has_several_hosts = self.settings.hosts.len() > 1;
        for host in self.in_order(self.settings.hosts.iter().collect()) {
            let addresses = self.within(has_several_hosts, host.addresses()).await;
            let addresses = addresses.map_err(|failure| failures.push((host.to_string(), failure))).unwrap_or_default();
            let has_choice = has_several_hosts || addresses.len() > 1;
            // Brevet has no use for a standby, so where any server will do it passes over them.
            let wanted = if wanted == Wanted::Any && has_choice { Wanted::Primary } else { wanted };
            let mut is_silent = addresses.is_empty();
            for address in self.in_order(addresses) {
                let outcome = self.within(has_choice, self.try_address(host, &address, wanted)).await;
                let has_timed_out = outcome.as_ref().is_err_and(|failure| failure.kind == Kind::Silent);
                self.remember(&address, has_timed_out);
                is_silent |= has_timed_out;
                match outcome {
                    Ok(wire) => {
                        self.remember(host, false);
                        return Ok(wire);
                    }
                    Err(failure) => failures.push((address.to_string(), failure)),
                }
            }
            self.remember(host, is_silent);
        }
        Err(Failure::of_all(failures))
    }

    async fn try_address(&self, host: &Host, address: &Address, wanted: Wanted) -> Result<Wire, Failure> {
        let mut wire = self.log_in(host, address).await?;
        let unsuitable = match wanted {
            Wanted::Primary | Wanted::ReadWrite if wire.holds(IS_STANDBY).await? => "it is a standby",
            Wanted::ReadWrite if wire.holds(IS_READ_ONLY).await? => "it is read-only",
            Wanted::ReadOnly if !wire.holds(IS_READ_ONLY).await? => "it is not read-only",
            Wanted::Standby if !wire.holds(IS_STANDBY).await? => "it is not a standby",
            _ => return Ok(wire),
        };
        // Terminate, so that the server logs no lost connection.
        let _ = wire.send(b"X", b"").await;
        Err(Kind::Unsuitable.because(unsuitable))
    }

    /// With TLS or without, in the order that `sslmode` gives.
    async fn log_in(&self, host: &Host, address: &Address) -> Result<Wire, Failure> {
        let tls = &self.settings.tls;
        // libpq never uses TLS on a Unix socket.
        let mode = if matches!(address, Address::Unix(_)) { Mode::Disable } else { tls.mode };
        let first = match self.log_in_once(host, address, mode >= Mode::Prefer).await {
            Err(failure) if matches!(mode, Mode::Allow | Mode::Prefer) => failure,
            outcome => return outcome,
        };
        // Whoever names a CA or a certificate does not want a failed handshake to end in plain text.
        let may_go_plain = first.kind == Kind::Tls && mode == Mode::Prefer && !tls.names_files();
        if first.kind != Kind::NotAdmitted && !may_go_plain {
            return Err(first);
        }
        self.log_in_once(host, address, mode == Mode::Allow).await.map_err(|second| match second.kind {
            _ if second.why == first.why => first,
            kind => kind.max(first.kind).because(format!("{}; then {}", first.why, second.why)),
        })
    }

    async fn log_in_once(&self, host: &Host, address: &Address, tries_tls: bool) -> Result<Wire, Failure> {
        let Settings { keepalives, peer, tls, login, .. } = &self.settings;
        let wire = address.dial(keepalives, peer.as_deref()).await?;
        let (mut wire, session) = if tries_tls { tls.upgrade(wire, &host.name).await? } else { (wire, None) };
        tls.check_certificate_was_sent(session.as_ref())?;
        login.run(&mut wire, host, session.as_ref()).await?;
        Ok(wire)
    }

    async fn within<T>(&self, has_choice: bool, step: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let Some(limit) = self.settings.connect_timeout.or(has_choice.then_some(TIME_FOR_ONE_OF_SEVERAL)) else {
            return step.await;
        };
        let too_late = |_| Kind::Silent.because(format!("no answer within connect_timeout, {} s", limit.as_secs()));
        timeout(limit, step).await.map_err(too_late)?
    }

    fn in_order<T: Display>(&self, mut places: Vec<T>) -> Vec<T> {
        if self.settings.is_shuffled {
            fastrand::shuffle(&mut places);
        }
        let silent = self.silent.lock();
        places.sort_by_cached_key(|place| silent.contains(&place.to_string()));
        places
    }

    fn remember(&self, place: &impl Display, is_silent: bool) {
        let (place, mut silent) = (place.to_string(), self.silent.lock());
        silent.retain(|known| *known != place);
        if is_silent {
            silent.push_front(place);
            silent.truncate(MOST_REMEMBERED);
        }
    }
}
