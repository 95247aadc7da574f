//! What `join`, `leave` and `doctor --fleet` share: the clusters that they talk to, and what Karmada keeps in them.

pub mod access;
pub mod agent;
pub mod apiserver;
pub mod files;
pub mod karmada;
pub mod members;
pub mod objects;
pub mod permanent;
pub mod signing;
pub mod steps;
pub mod wait;
