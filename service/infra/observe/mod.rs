//! What an operator sees: audit lines on standard output, logs on standard error, health and metrics over HTTP.

pub mod audit;
mod counter;
pub mod logs;
pub mod ops;
mod sink;

pub use self::counter::LabeledCounter;
