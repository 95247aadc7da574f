//! The signing keys: making them, sealing them, rotating them, and having them ready to use.

mod data_key;
mod error;
mod manager;
mod material;
mod ring;
mod schedule;

pub use self::{
    error::KeyError,
    manager::KeyManager,
    ring::{Key, KeyRing},
    schedule::{RotationRules, Stage},
};
