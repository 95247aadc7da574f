//! Kubernetes's KMS v2 protocol, which the `kmsPlugin` back end calls and `brevet kms` serves.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::infra::files::shown;

tonic::include_proto!("v2");

/// The socket that an endpoint names. It may be written as a path, or as an apiserver's `unix:///path`. An abstract
/// socket, `unix:///@name`, comes back as `@name`.
pub fn socket_path(endpoint: &Path) -> Result<PathBuf> {
    let Some(text) = endpoint.to_str() else { return Ok(endpoint.to_owned()) };
    let path = text.strip_prefix("unix://").unwrap_or(text);
    ensure!(
        !path.is_empty() && !path.contains("://"),
        "{} is not a Unix socket: write a path, like /run/kms/kms.sock",
        shown(endpoint)
    );
    let is_abstract = path.starts_with('@') || path.starts_with("/@");
    ensure!(cfg!(target_os = "linux") || !is_abstract, "only Linux has abstract sockets: write a path");
    Ok(if path.starts_with("/@") { &path[1..] } else { path }.into())
}

/// The name of an abstract socket, which is in no folder and has no permissions.
pub fn abstract_name(socket: &Path) -> Option<&str> {
    socket.to_str()?.strip_prefix('@')
}
