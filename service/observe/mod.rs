//! What an operator sees: audit lines on standard output, logs on standard error, health and metrics over HTTP.

pub mod audit;
pub mod logs;
pub mod ops;
mod sink;
mod tally;

pub use self::tally::Tally;
