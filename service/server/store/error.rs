//! Why the store failed, in words that name the cause and the fix.

use std::io;

use crate::{
    infra::postgres::{Failure, Kind},
    server::clocks::ClockFault,
};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database did not answer in time")]
    Timeout,
    #[error("no connection to the database could be made: is it running, and reachable? ({0})")]
    Unreachable(String),
    #[error("TLS with the database failed: {0}")]
    Tls(String),
    #[error("the database has too many connections: close some, or raise its limit ({0})")]
    TooManyConnections(String),
    /// For a wrong password, an unknown database, a server that is starting, and the like.
    #[error("the database refused the connection: {0}")]
    Refused(String),
    #[error("the connection to the database was lost: {0}")]
    Lost(String),
    #[error("too many requests are waiting for the database")]
    Busy,
    #[error("another session of the database holds a lock that Brevet needs: end that session ({0})")]
    Locked(String),
    #[error("the database is read-only ({0})")]
    ReadOnly(String),
    #[error("the database role lacks a privilege ({0})")]
    Denied(String),
    #[error("the database is a standby, whose revocations may lag: the URL must lead to the primary")]
    Standby,
    #[error(
        "no host of the database will do: the URL must lead to the primary, and target_session_attrs must allow it ({0})"
    )]
    Unsuitable(String),
    #[error("PgBouncer is in statement mode, and Brevet needs transactions: set pool_mode to transaction or session")]
    StatementPooling,
    #[error(transparent)]
    Clock(#[from] ClockFault),
    #[error("the database failed: {0}")]
    Sql(String),
    /// Waiting will not help.
    #[error("{0}")]
    Incompatible(String),
}

pub type Result<T> = std::result::Result<T, StoreError>;

impl StoreError {
    /// For an error that came before a SQLite file was open.
    pub(super) fn while_opening(error: sqlx::Error) -> Self {
        match Self::from(error) {
            Self::Lost(cause) => Self::Unreachable(cause),
            Self::Sql(cause) => Self::Refused(cause),
            known => known,
        }
    }

    /// Whether the database answered, but will not let Brevet write.
    pub fn forbids_writing(&self) -> bool {
        matches!(self, Self::ReadOnly(_) | Self::Denied(_))
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::Io(cause)
                if matches!(cause.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe) =>
            {
                Self::Lost("the other end closed it".to_owned())
            }
            sqlx::Error::Io(cause) => Self::Lost(cause.to_string()),
            sqlx::Error::Database(error) => {
                let (code, message) = (error.code().unwrap_or_default(), error.message().to_owned());
                let is_sqlite = error.try_downcast_ref::<sqlx::sqlite::SqliteError>().is_some();
                // The low byte of SQLite's extended code is the kind: 5 and 6 are BUSY and LOCKED, and 8 is READONLY.
                let sqlite_code = code.parse::<u32>().ok().filter(|_| is_sqlite).map(|code| code & 0xff);
                match (code.as_ref(), sqlite_code) {
                    ("55P03", _) | (_, Some(5 | 6)) => Self::Locked(message),
                    ("25006", _) | (_, Some(8)) => Self::ReadOnly(message),
                    ("42501", _) => Self::Denied(message),
                    ("53300", _) => Self::TooManyConnections(message),
                    ("08P01", _) if message.contains("statement pooling") => Self::StatementPooling,
                    ("3F000", _) => Self::Sql(format!(
                        "{message}: create the schema that search_path names, and let Brevet's role use it"
                    )),
                    _ => Self::Sql(message),
                }
            }
            other => Self::Sql(other.to_string()),
        }
    }
}

impl From<Failure> for StoreError {
    fn from(Failure { kind, why }: Failure) -> Self {
        match kind {
            Kind::Unreachable | Kind::Silent | Kind::Closed => Self::Unreachable(why),
            Kind::Unsuitable => Self::Unsuitable(why),
            Kind::TooManyConnections => Self::TooManyConnections(why),
            Kind::Starting | Kind::NotAdmitted | Kind::Refused => Self::Refused(why),
            Kind::Tls => Self::Tls(why),
        }
    }
}
