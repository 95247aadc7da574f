//! Sockets and TLS, inbound and outbound, shared by every command.

pub mod listener;
pub mod outbound;
pub mod tls;
