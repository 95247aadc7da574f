//! The pages for somebody who is signed in.

mod chart;
pub mod clusters;
pub mod explain;
mod followers;
pub mod overview;
pub mod revocations;
pub mod revoke;
pub mod search;
mod shared;
pub mod token;
pub mod tokens;

/// The rows of one page of a list.
const PAGE: usize = 50;
