//! `brevet gate`, between real clients and a real apiserver that has no webhook.
//!
//! Each test starts its own apiserver. The tests count events, streams and audit lines, and some stop a server, so a
//! shared one would let one test fail another.

mod floods;
mod following;
mod guard;
mod impersonation;
mod kubelet;
mod operations;
mod requests;
mod rig;
mod streams;
mod upgrades;
mod wire;
