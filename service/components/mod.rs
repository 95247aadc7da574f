//! The programs that run beside the server. None of them uses the server's code, or another's.

pub mod approver;
pub mod cert;
pub mod gate;
pub mod kms;
pub mod projector;
