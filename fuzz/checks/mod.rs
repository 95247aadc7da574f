//! What must hold for any input to each of Brevet's own parsers. A `check` panics if it does not, and otherwise says
//! whether the parser accepted the input.
//!
//! This is a module of the library, compiled only for its tests and for fuzzing. `fuzz/run` feeds the checks generated
//! inputs, and `cargo test` feeds them the files in `fuzz/seeds`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod company_jwt;
pub mod csr;
pub mod database_url;
pub mod extras;
pub mod form;
pub mod gate_headers;
mod issuer;
pub mod jwks;
pub mod kms_ciphertext;
pub mod pattern;
#[cfg(test)]
mod replay;
pub mod target;

use crate::domain::text::is_unprintable;

/// Has the shape of a JWT. A fuzzer would never hit on one, so an input asks for it by writing `$T`.
const TOKEN: &str = "eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJhIn0.c2VjcmV0LXNpZ25hdHVyZQ";

/// The input with [`TOKEN`] in place of each `$T`.
fn with_token(mut input: &[u8]) -> Vec<u8> {
    let mut expanded = Vec::with_capacity(input.len());
    loop {
        match input {
            [] => return expanded,
            [b'$', b'T', rest @ ..] => {
                expanded.extend_from_slice(TOKEN.as_bytes());
                input = rest;
            }
            [byte, rest @ ..] => {
                expanded.push(*byte);
                input = rest;
            }
        }
    }
}

/// An error goes to logs and terminals, so it may hold neither a token nor a character that drives a terminal.
fn assert_safe_to_show(error: impl ToString) {
    let error = error.to_string();
    assert!(!error.is_empty() && !error.contains(is_unprintable) && !error.contains(TOKEN), "{error:?}");
}
