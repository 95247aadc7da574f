//! The signing keys: making them, sealing them, rotating them, and having them ready to use.

mod custodian;
mod data_key;
mod material;
mod ring;
mod schedule;

pub use self::{
    custodian::{Custodian, KeyError},
    ring::{Key, Ring},
    schedule::{Stage, Terms},
};
