//! What every command that talks to a Brevet server shares: the client, the company JWT's sources, and renewal.

mod api;
mod command;
mod error;
mod idp;
pub mod renewal;
pub mod schedule;
mod source;
pub mod token_file;

pub use api::{Client, Issued, ServerArgs};
pub use error::{Error, Kind};
pub use source::{Source, SourceArgs};
