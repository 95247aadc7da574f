//! Brevet's source. It is a library only so that it can be tested; there is no public API.
//!
//! Each folder is a layer, and imports point down this list. `tests/layers` fails when one does not.
//!
//! | layer | may use |
//! | --- | --- |
//! | [`cli`] | everything below |
//! | `server`, `components` | `client`, `infra` and `domain`; never each other |
//! | [`client`] | `infra` and `domain` |
//! | [`infra`] | `domain` |
//! | [`domain`] | nothing |

// A fuzzing build leaves out the commands, and with them all the code that no fuzz target calls.
#![cfg_attr(fuzzing, allow(dead_code, unused_imports))]

#[cfg(not(fuzzing))]
pub mod cli;
pub mod client;
pub mod components;
pub mod domain;
#[cfg(any(test, fuzzing))]
#[path = "../fuzz/checks/mod.rs"]
pub mod fuzz;
pub mod infra;
mod server;
#[cfg(test)]
mod testing;
