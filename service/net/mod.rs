//! Sockets and TLS, inbound and outbound, shared by every command.

pub mod kubernetes;
pub mod lean;
pub mod listener;
pub mod outbound;
pub mod tls;
