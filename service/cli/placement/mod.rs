//! What `setup`, `join`, `leave` and `doctor` do about a member's `namespaces`.

pub mod control_plane;
pub mod rights;
pub mod webhooks;
