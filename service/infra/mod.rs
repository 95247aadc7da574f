//! The outside world, as every command meets it: sockets, files, the clock, logs and the seal.

pub mod buckets;
pub mod clock;
pub mod container;
pub mod files;
pub mod kubernetes;
pub mod linking;
pub mod net;
pub mod observe;
pub mod postgres;
pub mod seal;
pub mod shares;
pub mod signals;
pub mod yaml;
