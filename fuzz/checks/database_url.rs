//! A Postgres connection string: as the whole input, and with the input as its password.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{assert_safe_to_show, with_token};
use crate::infra::postgres;

pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(&with_token(input)).into_owned();
    // No password, once it is encoded or quoted, can make a string invalid or add a parameter to it.
    let password = text.replace('\0', "");
    let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
    let quoted = password.replace('\\', "\\\\").replace('\'', "\\'");
    for written in [format!("postgres://u:{encoded}@db/x?pgbouncer=1"), format!("password='{quoted}' pgbouncer=1")] {
        assert_eq!(postgres::check(&written).unwrap(), ["pgbouncer"]);
    }
    postgres::check(&text).map_err(|error| assert_safe_to_show(format!("{error:#}"))).is_ok()
}
