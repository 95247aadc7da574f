//! What every command that talks to a Brevet server shares: the client, the company JWT's sources, and renewal.

mod api;
mod command;
mod error;
pub mod feed;
mod github;
mod idp;
mod idp_answer;
pub mod login;
pub mod renewal;
pub mod schedule;
pub mod source;
pub mod token_file;
mod upstream;

pub use api::{Client, ComponentServerArgs, Issued, NoServer, ServerArgs};
pub use error::{Error, Kind};
pub use source::{Source, SourceArgs};
pub use upstream::{CallerArgs, Upstream};
