//! The parameters that a connection string may have, and what to say about any other.

use anyhow::{Result, anyhow, bail};

use crate::domain::text::nearest;

/// Every parameter of libpq 18, with the variable that it falls back on.
pub const LIBPQ: [(&str, Option<&str>); 50] = [
    ("service", Some("PGSERVICE")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("passfile", Some("PGPASSFILE")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("client_encoding", Some("PGCLIENTENCODING")),
    ("options", Some("PGOPTIONS")),
    ("application_name", Some("PGAPPNAME")),
    ("fallback_application_name", None),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_count", None),
    ("tcp_user_timeout", None),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslcompression", Some("PGSSLCOMPRESSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslsni", Some("PGSSLSNI")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("max_protocol_version", Some("PGMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("krbsrvname", Some("PGKRBSRVNAME")),
    ("gsslib", Some("PGGSSLIB")),
    ("gssdelegation", Some("PGGSSDELEGATION")),
    ("replication", None),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("scram_client_key", None),
    ("scram_server_key", None),
    ("oauth_issuer", None),
    ("oauth_client_id", None),
    ("oauth_client_secret", None),
    ("oauth_scope", None),
    ("sslkeylogfile", None),
];

/// These tune the pools and caches of sqlx, Prisma, pgx and JDBC. None bears on security or on where tables go.
const TUNING: [&str; 16] = [
    "statement-cache-capacity",
    "pgbouncer",
    "connection_limit",
    "pool_timeout",
    "socket_timeout",
    "statement_cache_size",
    "pool_max_conns",
    "pool_min_conns",
    "pool_max_conn_lifetime",
    "pool_max_conn_idle_time",
    "pool_health_check_period",
    "statement_cache_capacity",
    "default_query_exec_mode",
    "prepareThreshold",
    "reWriteBatchedInserts",
    "tcpKeepAlive",
];

pub enum Meaning {
    /// A parameter of libpq, and its value.
    Set(&'static str, String),
    NoEffect,
}

pub fn is_known(name: &str) -> bool {
    meaning(name, "true", false).is_ok()
}

/// What follows a password or comes before an `@` may be a part of the password, so its name is not shown.
pub fn meaning(name: &str, value: &str, follows_password: bool) -> Result<Meaning> {
    if let Some(setting) = name.strip_prefix("options[").and_then(|rest| rest.strip_suffix(']')) {
        let escaped = format!("{setting}={value}").replace('\\', "\\\\").replace(' ', "\\ ");
        return Ok(Meaning::Set("options", format!("-c {escaped}")));
    }
    let (name, value) = match (name, value) {
        // The spellings of sqlx, which 0.1.0 honoured.
        ("ssl-mode", _) => ("sslmode", value),
        ("ssl-root-cert" | "ssl-ca", _) => ("sslrootcert", value),
        ("ssl-cert", _) => ("sslcert", value),
        ("ssl-key", _) => ("sslkey", value),
        ("ssl", "true") => ("sslmode", "require"),
        ("requiressl", _) => ("sslmode", if value.starts_with('1') { "require" } else { "prefer" }),
        ("search_path" | "currentSchema" | "schema", "public") => return Ok(Meaning::NoEffect),
        ("search_path" | "currentSchema" | "schema", _) => bail!(
            "Postgres has no URL parameter {name}: choose a schema with options=-csearch_path%3DNAME. Brevet 0.1.0 \
             ignored {name}, so if it has run on this URL its tables are in the default schema, usually public. Remove \
             the parameter to go on using them there, or move them first as \"Schemas\" in the database manual says"
        ),
        _ if TUNING.contains(&name) => return Ok(Meaning::NoEffect),
        other => other,
    };
    match LIBPQ.iter().find(|(known, _)| *known == name) {
        Some((known, _)) => Ok(Meaning::Set(known, value.to_owned())),
        None => Err(unknown(name, follows_password || value.contains('@'))),
    }
}

fn unknown(name: &str, follows_password: bool) -> anyhow::Error {
    let is_word = name.len() <= 40 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    let lower = name.to_lowercase();
    let near = nearest(name, LIBPQ.map(|(known, _)| known)).filter(|near| strsim::jaro_winkler(near, &lower) > 0.9);
    let fix = match (lower.as_str(), near) {
        ("ssl" | "tls" | "usessl" | "sslaccept" | "sslfactory" | "sslverify", _) => {
            "choose the checks with sslmode, such as sslmode=verify-full".to_owned()
        }
        ("targetservertype", _) => "write target_session_attrs=read-write".to_owned(),
        ("database_url" | "brevet_database_url", _) => "give the URL alone, without the variable's name".to_owned(),
        ("database", _) => "did you mean dbname?".to_owned(),
        ("server", _) => "did you mean host?".to_owned(),
        (_, Some(near)) => format!("did you mean {near}?"),
        _ if follows_password || !is_word => {
            return anyhow!(
                "a parameter is not one that Postgres knows, and is not shown since it may be a part of the password: \
                 remove it, or percent-encode or quote the password"
            );
        }
        _ => format!("remove it, or if it is a setting of the server, write options=-c{name}%3DVALUE"),
    };
    anyhow!("Postgres has no connection parameter {}: {fix}", if is_word { name } else { "of that name" })
}
