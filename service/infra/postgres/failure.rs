//! Why a connection could not be opened.

use std::io;

use crate::infra::net::tls;

#[derive(Debug)]
pub struct Failure {
    pub kind: Kind,
    pub why: String,
}

/// When several hosts fail in different ways, the kind that is listed last here stands for them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Unreachable,
    Silent,
    /// Nothing listens on the port, as during a restart.
    Closed,
    /// The server is not what `target_session_attrs` asks for.
    Unsuitable,
    Starting,
    TooManyConnections,
    /// The server does not let this user in by this route, as `pg_hba.conf` may decide.
    NotAdmitted,
    Refused,
    Tls,
}

impl Kind {
    pub fn because(self, why: impl Into<String>) -> Failure {
        Failure { kind: self, why: why.into() }
    }
}

impl Failure {
    /// Whether trying again in a moment may help.
    pub fn may_pass(&self) -> bool {
        matches!(self.kind, Kind::Closed | Kind::Starting | Kind::TooManyConnections)
    }

    /// One failure for all the addresses that were tried.
    pub fn of_all(mut failures: Vec<(String, Self)>) -> Self {
        // The same failures must read the same in any order, or each attempt would be logged anew.
        failures.sort_by(|a, b| a.0.cmp(&b.0));
        let kind = failures.iter().map(|(_, failure)| failure.kind).max().unwrap_or(Kind::Unreachable);
        let is_named = failures.len() > 1 || kind <= Kind::Unsuitable;
        let line = |(address, Self { why, .. })| if is_named { format!("{address}: {why}") } else { why };
        kind.because(failures.into_iter().map(line).collect::<Vec<_>>().join("; "))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match (tls::describe(&error, "sslrootcert"), error.kind()) {
            (Some(why), _) => Kind::Tls.because(why),
            (_, io::ErrorKind::ConnectionRefused) => Kind::Closed.because(error.to_string()),
            (_, io::ErrorKind::UnexpectedEof) => Kind::Unreachable.because("it closed the connection"),
            _ => Kind::Unreachable.because(error.to_string()),
        }
    }
}
